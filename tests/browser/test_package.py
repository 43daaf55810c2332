"""The npm package, outside the console."""

import asyncio
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from aiohttp import web
from playwright.async_api import expect

from runwire import User
from runwire.transports import console as console_routes
from tests.browser.agents import STORY, slowly
from tests.browser.traffic import on_command_sent
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.waiting import Gate, eventually


async def run(program, *arguments, cwd, **env):
    command = [shutil.which(program), *arguments]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=cwd, env=os.environ | env, capture_output=True, timeout=100
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout


@pytest.fixture
async def app(static, npm_lock, tmp_path):
    """A project that has installed the packed package, and none of its optional peers."""
    (tmp_path / "package.json").write_text('{"type": "module"}')
    with npm_lock:
        await run("npm", "pack", "--pack-destination", tmp_path, cwd=static)
    await run("npm", "install", "--offline", *tmp_path.glob("*.tgz"), cwd=tmp_path)
    assert [path.name for path in tmp_path.glob("node_modules/[!.]*")] == ["runwire"]
    shutil.copytree(static / "node_modules/ws", tmp_path / "node_modules/ws")
    return tmp_path


async def test_the_packed_client_runs_a_turn_in_node_and_refreshes_its_token(app, serve, open_wire):
    gate = Gate()

    async def auth(token):
        if token == "token-2":
            gate.open()
        return User("ada", expires_at=time.time() + (10 if token == "token-1" else 3600))

    server = await serve({"chat": chat_graph(ScriptedModel(["Hello", gate, " there"]))}, auth=auth)
    shutil.copy(Path(__file__).with_name("turn.mjs"), app)

    said = json.loads(await run("node", "turn.mjs", server.url, cwd=app))

    wire = await open_wire(server, token="other")
    stored = await wire.ask("get_run", run_id=said["snapshot"]["run_id"])
    assert stored["answer"] == "Hello there"
    assert said["snapshot"] == stored
    assert said["phases"][-2:] == ["running", "completed"]
    assert (said["sockets"], said["hasDom"]) == (1, False)
    assert said["downloaded"] == "A note"


async def test_the_hooks_hold_under_strict_mode(static, serve, open_console, tmp_path, monkeypatch):
    # Only React's development build mounts everything twice, and warns.
    arguments = ("run", "build:console", "--", "--outDir", tmp_path / "built")
    await run("npm", *arguments, cwd=static, NODE_ENV="development")
    monkeypatch.setattr(console_routes, "_BUILT", tmp_path / "built")
    gate = Gate()
    server = await serve({"chat": chat_graph(ScriptedModel([*slowly(STORY), gate]))})
    sent, logged = [], []

    async def before(page):
        page.on("console", lambda message: logged.append((message.type, message.text)))
        await on_command_sent(page, sent.append)

    console = await open_console(server.url, before=before)
    await console.say("Hi")
    for view in ("Dashboard", "Hi", "History", "Chat"):
        await console.go(view)
    await expect(console.answers).to_have_text(STORY)
    assert [json.loads(text)["command"] for text in sent].count("start") == 1

    sent.clear()
    await console.page.reload()
    await expect(console.answers).to_have_text(STORY)
    gate.open()
    await console.reaches("completed")

    commands = [json.loads(text)["command"] for text in sent]
    assert commands.count("subscribe") == 1
    assert any("React DevTools" in text for _, text in logged)
    assert [text for kind, text in logged if kind in ("warning", "error")] == []


@pytest.mark.parametrize("framework", ["vue", "svelte"])
async def test_a_binding_renders_on_a_server_follows_its_arguments_and_lets_go(
    framework, app, static, serve, open_page, aiohttp_server
):
    files = web.Application()
    files.router.add_static("/", app)
    origin = (await aiohttp_server(files)).make_url("/").origin()
    model = ScriptedModel(["Hello", Gate()], "Again")
    server = await serve({"chat": chat_graph(model)}, allowed_origins=[str(origin)])
    shutil.copytree(Path(__file__).with_name("bindings"), app, dirs_exist_ok=True)
    for package in ("vite", "vue", "svelte"):
        (app / "node_modules" / package).symlink_to(static / "node_modules" / package)
    html = (await run("node", "build.mjs", framework, server.url, cwd=app)).decode()
    assert ">loading<" in html
    assert ">its value<" in html
    head = '<link rel="icon" href="data:,"><script type="module" src="start.js"></script>'
    (app / "index.html").write_text(f'<!doctype html>{head}<div id="app">{html}</div>')

    page = await open_page()
    commands, logged = [], []

    def note_command(text):
        commands.append(json.loads(text)["command"])

    page.on("console", lambda message: logged.append((message.type, message.text)))
    await on_command_sent(page, note_command)
    await page.goto(f"{origin}/index.html?server={server.url}")

    async def shows(**texts):
        for name, text in texts.items():
            await expect(page.locator(f"#{name}")).to_have_text(text)

    await shows(connection="open", thread="[]", watched="0", other="its value")
    await page.get_by_text("Send").click()
    await shows(thread="[Hi|Hello]", watched="1", run="running")

    # The same id in a new object is the same thread, and is not read again.
    drawn_next = """async thread => {
        choose({ id: "first" });
        await new Promise(done => setTimeout(done));
        return thread.textContent;
    }"""
    assert await page.locator("#thread").evaluate(drawn_next) == "[Hi|Hello]"

    await page.evaluate("choose({ id: 'second' })")
    await shows(thread="[]", watched="0")
    await page.get_by_text("Send").click()
    await shows(thread="[Hi|Again]", run="completed")

    await page.evaluate("choose({ id: 'first' })")
    await shows(thread="[Hi|Hello]", run="running")
    assert await page.evaluate("listeners") == 1
    commands.clear()
    await page.evaluate("choose(null)")
    await eventually(lambda: {"unsubscribe", "unwatch"} <= set(commands), "the page to let go")
    assert await page.evaluate("listeners") == 0
    assert [text for kind, text in logged if kind in ("warning", "error")] == []
