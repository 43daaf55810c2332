"""What waits for SQLite's disk, and what does not. `test_power_cut.py` shows why."""

import asyncio
import errno
import threading

import pytest
from langgraph.types import interrupt

from runwire.store import sqlite_file
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import turn
from tests.support.waiting import Gate, eventually


class _Disk:
    """Counts syncs. It holds them at `gate`, or fails them with `error`."""

    def __init__(self, sync):
        self.gate = self.error = None
        self.threads = []
        self._sync = sync

    def sync(self, handle):
        self.threads.append(threading.current_thread())
        if self.gate:
            self.gate.block()
        if self.error:
            raise self.error
        self._sync(handle)


@pytest.fixture
def disk(monkeypatch):
    disk = _Disk(sqlite_file.sync)
    monkeypatch.setattr(sqlite_file, "sync", disk.sync)
    return disk


async def test_tokens_and_reads_go_on_while_an_ack_waits_for_the_disk(disk, serve, connect):
    first, second = Gate(), Gate()
    model = ScriptedModel(["One ", first, "two ", second], "Other")
    wire = await connect(await serve({"chat": chat_graph(model)}))
    run = await wire.start(message="Count")
    await run.shows("One ")

    disk.gate = Gate()
    starts = [asyncio.create_task(wire.ask("start", run_id="r", message="Hi")) for _ in range(2)]
    await disk.gate.reached()
    first.open()
    await run.shows("two ")
    await wire.ask("get_run", run_id=run.id)
    assert not any(each.done() for each in starts)

    disk.gate.open()
    assert [each["run_id"] for each in await asyncio.gather(*starts)] == ["r", "r"]
    assert threading.current_thread() not in disk.threads


async def test_a_node_gets_no_answer_until_the_disk_says_that_it_has(disk, serve, open_wire):
    answers = []

    async def ask(state):
        answers.append(interrupt("Shall I?"))

    server = await serve({"chat": chain(ask)})
    wire, other = await open_wire(server), await open_wire(server)
    run = await wire.start(message="Hi")
    [asked] = await run.waiting()

    disk.gate = Gate()
    answering = asyncio.create_task(other.ask("resume", answers={asked["approval_id"]: "yes"}))
    await run.until(lambda: len(run.all("status", status="running")) == 2)
    for _ in range(10):  # Time enough for the node to have run.
        await wire.ask("get_state", thread_id=run.thread_id)
    assert (answers, answering.done()) == ([], False)

    disk.gate.open()
    await answering
    await run.completed()
    assert answers == ["yes"]


async def test_requests_that_come_together_share_a_sync(disk, serve, http):
    server = await serve({"chat": chat_graph(ScriptedModel("Hello"))})

    async def post(path):
        async with http.post(f"{server.url}/langgraph/{path}", json={}) as response:
            return await response.json()

    async def all_are_committed():
        return await post("threads/count") == 30

    disk.gate = Gate()
    creating = [asyncio.create_task(post("threads")) for _ in range(30)]
    await eventually(all_are_committed)
    assert not any(each.done() for each in creating)
    disk.gate.open()
    await asyncio.gather(*creating)
    assert disk.gate.arrivals <= 2


async def test_nothing_is_acknowledged_after_a_sync_that_failed_until_it_is_written_anew(
    disk, wire_to
):
    wire = await wire_to(chat_graph(ScriptedModel("Hello")))
    disk.error = OSError(errno.EIO, "Input/output error")
    start = {"run_id": "r", "message": "Hi"}
    assert "disk is full or failing" in (await wire.refused("start", **start))["message"]
    disk.error = None

    async def is_accepted():
        return (await wire.send("start", **start))["event"] == "ack"

    await eventually(is_accepted)
    await (await wire.subscribe("r", after=0)).completed()
    await turn(wire)
