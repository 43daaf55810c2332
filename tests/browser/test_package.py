"""The npm package, outside the console."""

import asyncio
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from playwright.async_api import expect

from runwire import User
from runwire.transports import console as console_routes
from tests.browser.agents import STORY, slowly
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.waiting import Gate


async def run(program, *arguments, cwd, **env):
    command = [shutil.which(program), *arguments]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=cwd, env=os.environ | env, capture_output=True, timeout=100
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout


async def test_the_packed_client_runs_a_turn_in_node_and_refreshes_its_token(
    static, serve, open_wire, tmp_path
):
    gate = Gate()

    async def auth(token):
        if token == "token-2":
            gate.open()
        return User("ada", expires_at=time.time() + (10 if token == "token-1" else 3600))

    server = await serve({"chat": chat_graph(ScriptedModel(["Hello", gate, " there"]))}, auth=auth)
    (tmp_path / "package.json").write_text("{}")
    shutil.copy(Path(__file__).with_name("turn.mjs"), tmp_path)
    await run("npm", "pack", "--pack-destination", tmp_path, cwd=static)
    await run("npm", "install", "--offline", *tmp_path.glob("*.tgz"), cwd=tmp_path)
    shutil.copytree(static / "node_modules/ws", tmp_path / "node_modules/ws")

    said = json.loads(await run("node", "turn.mjs", server.url, cwd=tmp_path))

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
        page.on("websocket", lambda socket: socket.on("framesent", lambda text: sent.append(text)))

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
