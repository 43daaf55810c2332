"""The back end of `docs/webhooks.md`, with a real server, whose event loop is not the tests'."""

import asyncio
import os
import sys
from subprocess import PIPE

import pytest

from benchmarks.ports import free_port
from tests.docs.pages import block
from tests.support.receiver import SECRET
from tests.support.sse import ACCEPT
from tests.support.waiting import PATIENCE


@pytest.mark.slow
async def test_the_back_end_wakes_only_an_owner_who_is_away(spawn, http, open_wire, stack):
    port = free_port()
    env = {
        "RUNWIRE_WEBHOOK_URL": f"http://127.0.0.1:{port}/runwire",
        "RUNWIRE_WEBHOOK_SECRET": SECRET,
    }
    source = block("docs/webhooks.md", "# back_end.py").replace("9000", str(port))
    back_end = await asyncio.create_subprocess_exec(
        sys.executable, "-uc", source, env=os.environ | env, stdout=PIPE
    )
    stack.push_async_callback(back_end.communicate)
    stack.callback(back_end.kill)
    await asyncio.wait_for(back_end.stdout.readuntil(b"to quit)\n"), PATIENCE)
    server = await spawn("--demo", env=env, forked=True)
    refund = {"message": "Refund order A1001"}

    async with http.post(f"{server.url}/chat", json=refund, headers=ACCEPT) as watched:
        assert "event: interrupt" in await watched.text()
    away = await (await open_wire(server, "sse")).ask("start", **refund)

    printed = await asyncio.wait_for(back_end.stdout.readline(), PATIENCE)
    assert printed.decode() == f"Wake local for thread {away['thread_id']}\n"
