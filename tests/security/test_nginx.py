"""Behind a real nginx on loopback, configured as docs/operations.md says."""

import asyncio
import io
import os
import re
import shutil
from types import SimpleNamespace

import aiohttp
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from benchmarks.ports import free_port
from runwire.client import Client
from tests.security.test_long_lines import chats_at_length
from tests.security.tokens import mint
from tests.support.graphs import chat_graph
from tests.support.model import Call, ScriptedModel
from tests.support.process import ROOT
from tests.support.sse import ACCEPT, sse_messages
from tests.support.waiting import Gate, eventually

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
READ_TIMEOUT = 2
HEARTBEAT = 0.2

pytestmark = pytest.mark.skipif(not NGINX, reason="nginx is not installed")


def configuration(folder, port, upstream):
    """The documented block, with this test's ports, its folder and a shorter time-out."""
    page = (ROOT / "docs/operations.md").read_text(encoding="utf-8")
    [block] = re.findall(r"```nginx\n(.*?)```", page, re.DOTALL)
    for documented, here in {
        "listen 80;": f"listen 127.0.0.1:{port};",
        "127.0.0.1:8080;": f"127.0.0.1:{upstream};",
        "/var/log/nginx/": f"{folder}/",
        "proxy_read_timeout 60s;": f"proxy_read_timeout {READ_TIMEOUT}s;",
    }.items():
        assert block.count(documented) == 1
        block = block.replace(documented, here)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    return (
        f"daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{block}}}"
    )


@pytest.fixture
def nginx(tmp_path, stack, http):
    async def nginx(server):
        port, path = free_port(), tmp_path / "nginx.conf"
        path.write_text(configuration(tmp_path, port, server.port))
        process = await asyncio.create_subprocess_exec(NGINX, "-e", "stderr", "-c", path)
        stack.push_async_callback(process.wait)
        stack.callback(lambda: process.returncode is None and process.terminate())
        url = f"http://127.0.0.1:{port}"

        async def answers():
            assert process.returncode is None, "nginx refused the configuration"
            try:
                async with http.get(f"{url}/health") as response:
                    return response.status < 500
            except aiohttp.ClientConnectionError:
                return False

        await eventually(answers, "nginx to answer")
        return SimpleNamespace(url=url, log=tmp_path / "runwire.log")

    return nginx


async def test_tokens_come_as_they_are_made_and_streams_outlast_a_silent_tool(
    serve_with_auth, nginx, open_wire
):
    speaking, working = Gate(), Gate()

    @tool
    async def slow() -> str:
        """Take a long time."""
        await working.wait()
        return "ready"

    agent = create_agent(
        ScriptedModel(["Let me ", speaking, "see. ", Call("slow")], "Done"), [slow]
    )
    front = await nginx(await serve_with_auth({"agent": agent}, heartbeat=HEARTBEAT))
    own_page = {"token": mint(), "headers": {"Origin": front.url}}
    socket, sse = [await open_wire(front, way, **own_page) for way in ("websocket", "sse")]
    run = await socket.start(message="Hi")
    views = [run, await sse.subscribe(run.id, 0)]
    async with sse.http.get(f"{front.url}/runs/{run.id}/events", headers=ACCEPT) as response:
        named = sse_messages(response)
        while (await anext(named)).event != "token":
            pass
        for view in views:
            await view.shows("Let me ")
        speaking.open()

        await run.next("tool", status="running")
        since = len(socket.received)
        await socket.until(lambda: len(socket.received) - since > 1.5 * READ_TIMEOUT / HEARTBEAT)
        assert {envelope["event"] for envelope in socket.received[-10:]} == {"ping"}
        working.open()
        assert [message.event async for message in named][-1] == "done"
    for view in views:
        assert (await view.completed())["answer"] == "Done"


async def test_without_a_heartbeat_this_nginx_does_cut_a_silent_socket(
    serve_with_auth, nginx, open_wire
):
    server = await serve_with_auth({"chat": chat_graph(ScriptedModel("Hi"))}, heartbeat=600)
    wire = await open_wire(await nginx(server), token=mint())
    assert await wire.closed() == aiohttp.WSCloseCode.ABNORMAL_CLOSURE


async def test_a_large_command_passes_and_the_access_log_has_no_query(
    serve_with_auth, nginx, open_wire
):
    front = await nginx(await serve_with_auth({"chat": chat_graph(ScriptedModel("Hi"))}))
    wire = await open_wire(front, "sse", token=mint())
    ping = io.BytesIO(b'{"id": 1, "command": "ping"}'.ljust(8 << 20))
    assert (await wire.send_raw(ping))["event"] == "ack"
    async with wire.http.get(f"{front.url}/chat?message=PRIVATE", headers=ACCEPT) as response:
        assert "event: done" in await response.text()
    await eventually(lambda: "GET /chat 200" in front.log.read_text())
    assert "PRIVATE" not in front.log.read_text()


async def test_a_long_url_and_a_large_token_pass(serve_with_auth, nginx, http):
    front = await nginx(await serve_with_auth({"chat": chat_graph(ScriptedModel("Hi"))}))
    assert await chats_at_length(http, front.url)


async def test_a_server_with_no_auth_is_not_published_by_putting_nginx_in_front(serve, nginx, http):
    server = await serve({"chat": chat_graph(ScriptedModel("Hi"))})
    front = await nginx(server)
    async with http.get(f"{front.url}/events?watch=1", headers=ACCEPT) as response:
        assert response.status == 403
        assert "forwarded" in (await response.json())["error"]["message"]


async def test_an_upload_may_be_larger_than_a_command(serve_with_auth, nginx):
    proxy = await nginx(await serve_with_auth({"chat": chat_graph(ScriptedModel("Hello"))}))
    photo = os.urandom(9 << 20)

    async with Client(proxy.url, token=mint()) as client:
        assert await client.download((await client.upload(photo))["upload_id"]) == photo
