"""What `/ready` and the log say when a part of the server is unwell."""

import asyncio

from structlog.testing import capture_logs

from runwire.transports.requests import SERVER
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.waiting import Gate, eventually


def _graphs():
    return {"chat": chat_graph(ScriptedModel(["Hello"]))}


async def _trouble(http, server):
    """The reason that `/ready` gives, or "" if it passes."""
    async with http.get(f"{server.url}/ready") as response:
        assert response.status in (200, 503)
        return "" if response.ok else (await response.json())["error"]["message"]


async def _becomes_ready(http, server):
    async def is_ready():
        return not await _trouble(http, server)

    await eventually(is_ready, "the server to be ready")


async def test_a_part_that_says_it_is_unwell_fails_ready_and_is_logged_once(serve, http):
    server = await serve(_graphs())
    readiness = server.app[SERVER].readiness
    with capture_logs() as logged:
        for _ in range(2):
            readiness.report("threads", "No threads are left.")
            assert await _trouble(http, server) == "No threads are left."
        readiness.report("threads", None)
        assert not await _trouble(http, server)
    assert [each["event"] for each in logged] == ["not_ready", "ready_again"]


async def test_callers_share_one_check_and_do_not_hang_with_it(serve, http, monkeypatch):
    monkeypatch.setattr("runwire.monitoring.readiness._PATIENCE", 0.2)
    server = await serve(_graphs())
    gate = Gate()
    server.app[SERVER].readiness.watch("cache", gate.wait)
    for _ in range(2):
        troubles = await asyncio.gather(*(_trouble(http, server) for _ in range(10)))
        assert all("The cache does not answer" in each for each in troubles)
    assert gate.arrivals == 1
    gate.open()
    await _becomes_ready(http, server)
