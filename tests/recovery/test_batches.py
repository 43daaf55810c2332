"""Work that grows with a thread never holds the event loop for long.

That is measured in the loop's own CPU time, which a busy machine does not stretch.
"""

import asyncio
import gc
import time
from contextlib import asynccontextmanager

import pytest

from tests.recovery.databases import has_checkpoints, rows
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import turn
from tests.support.waiting import Gate, eventually

pytestmark = pytest.mark.slow

QUEUED = 1000
_LONGEST_SECONDS = 0.1
_TABLES = ("runwire_threads", "runwire_run_bodies", "runwire_chunks", "runwire_checkpoints")


@asynccontextmanager
async def _never_holding_the_loop():
    longest = 0

    async def watch():
        nonlocal longest
        while True:
            began = time.thread_time()
            await asyncio.sleep(0.001)
            longest = max(longest, time.thread_time() - began)

    gc.disable()
    watching = asyncio.create_task(watch())
    began = time.thread_time()
    try:
        yield
        await asyncio.sleep(0.01)
    finally:
        watching.cancel()
        gc.enable()
    print(f"longest {longest:.3f} s, of {time.thread_time() - began:.3f} s")
    assert longest < _LONGEST_SECONDS


@pytest.fixture
async def long_queue(database, serve, open_wire):
    """A wire that follows nothing, to a server whose thread `t` has the runs `r0` and on."""
    gate = Gate()
    model = ScriptedModel(lambda history: "Fine" if history[-1].text == "Instead" else gate)
    wire = await open_wire(await serve({"chat": chat_graph(model)}), "sse")
    for number in range(QUEUED):
        await wire.ask("start", thread_id="t", run_id=f"r{number}", message="Hi", if_busy="enqueue")
    await gate.reached()
    return wire


def _statuses(database):
    return dict(rows(database, "SELECT status, count(*) FROM runwire_runs GROUP BY status"))


def _is_empty(database):
    left = [rows(database, f"SELECT 1 FROM {table} LIMIT 1") for table in _TABLES]
    return not any(left) and not has_checkpoints(database)


async def test_deleting_a_long_queue(long_queue, database):
    async with _never_holding_the_loop():
        await long_queue.ask("delete_thread", thread_id="t")
    assert _is_empty(database)


@pytest.mark.parametrize("if_busy", ["interrupt", "rollback"])
async def test_superseding_a_long_queue_which_a_refused_start_leaves_alone(
    long_queue, database, if_busy
):
    start = {"thread_id": "t", "message": "Instead", "if_busy": if_busy}
    assert (await long_queue.refused("start", **start, run_id="r5"))["code"] == "conflict"
    assert _statuses(database) == {"running": 1, "queued": QUEUED - 1}

    async with _never_holding_the_loop():
        run = await long_queue.start(**start, parent_run_id=f"r{QUEUED - 1}")
        snapshot = await run.completed()
    assert _statuses(database) == {"cancelled": QUEUED, "completed": 1}
    assert snapshot.get("parent_run_id") == ("r0" if if_busy == "interrupt" else None)


@pytest.fixture(params=["own", "stock"])
def checkpointer(request, stock):
    return stock[1] if request.param == "stock" else None


_COPY = "WITH RECURSIVE copy (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < {})"
_OWN_COPIES = """
    INSERT INTO runwire_state_parts {copy}
    SELECT 't', 'copy ' || n, NULL, zeroblob(200000) FROM copy
"""
_STOCK_COPIES = """
    INSERT INTO checkpoints {copy}
    SELECT thread_id, checkpoint_ns, checkpoint_id || n, parent_checkpoint_id, type,
        zeroblob(2 * length(checkpoint)), metadata
    FROM checkpoints, copy
"""


async def _long_thread(wire, database, checkpointer, copies=1000):
    """Each copy of its state is some 200 kB, so that making them is quick."""
    run = await turn(wire, "word " * 8000, thread_id="t")
    copying = (_STOCK_COPIES if checkpointer else _OWN_COPIES).format(copy=_COPY.format(copies))
    await asyncio.to_thread(rows, checkpointer or database, copying)
    return run


async def test_a_long_thread_is_hidden_at_once_and_deleted_beside_other_runs(
    serve, open_wire, sqlite_url, checkpointer
):
    server = await serve({"chat": chat_graph(ScriptedModel("Hello"))}, checkpointer=checkpointer)
    wire = await open_wire(server, "sse")
    run = await _long_thread(wire, sqlite_url, checkpointer)

    async def is_hidden():
        return (await wire.send("get_thread", thread_id="t"))["event"] == "nack"

    async with _never_holding_the_loop():
        deleting = asyncio.create_task(wire.ask("delete_thread", thread_id="t"))
        await eventually(is_hidden)
        assert (await wire.refused("get_run", run_id=run.id))["code"] == "not_found"
        assert (await wire.refused("start", thread_id="t", message="Hi"))["retryable"]
        other = await turn(wire)
        assert not deleting.done()
        await deleting
    await wire.ask("delete_thread", thread_id=other.thread_id)
    assert _is_empty(sqlite_url)


async def test_a_deletion_that_is_killed_half_way_is_finished_at_the_next_start(
    start_server, open_wire, sqlite_url, checkpointer
):
    server = await start_server(*(["--checkpointer", checkpointer] if checkpointer else ()))
    wire = await open_wire(server, "sse")
    await turn(wire, graph="chat", thread_id="t")
    await _long_thread(wire, sqlite_url, checkpointer, copies=500)

    def left():
        table = "checkpoints" if checkpointer else "runwire_state_parts"
        return rows(checkpointer or sqlite_url, f"SELECT count(*) FROM {table}")[0][0]

    before = left()
    deleting = asyncio.create_task(wire.ask("delete_thread", thread_id="t"))
    await eventually(lambda: left() < before)
    await server.kill()
    await asyncio.gather(deleting, return_exceptions=True)
    assert left() > 0
    await server.start()
    assert _is_empty(sqlite_url)


async def test_the_events_of_large_runs_expire(serve, open_wire, sqlite_url):
    server = await serve({"chat": chat_graph(ScriptedModel("Hello"))})
    await turn(await open_wire(server))
    await server.stop()
    rows(
        sqlite_url,
        """
        INSERT INTO runwire_chunks (run_key, first_seq, last_seq, public, body)
        WITH RECURSIVE copies (n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM copies WHERE n < 300)
        SELECT key, n, n, true, zeroblob(1000000) FROM runwire_runs, copies
        """,
    )
    await server.restart(retention=0.1, poll_interval=0.2)
    async with _never_holding_the_loop():
        await eventually(lambda: not rows(sqlite_url, "SELECT 1 FROM runwire_chunks LIMIT 1"))


async def test_reading_an_item_does_not_wait_for_all_that_has_expired(database, serve, http):
    url = f"{(await serve({'chat': chat_graph(ScriptedModel('Hello'))})).url}/langgraph/store/items"
    store = database.replace("runwire.db", "runwire.store.db")
    values = ", ".join(f"('notes', 'k{n}', '{{}}', '2020-01-01 00:00:00')" for n in range(250))
    rows(store, f"INSERT INTO store (prefix, key, value, expires_at) VALUES {values}")

    async with http.get(url, params={"namespace": "notes", "key": "k7"}) as response:
        assert response.status == 404 or await response.json() is None
    assert rows(store, "SELECT count(*) FROM store") == [(249,)]
    async with http.post(f"{url}/search", json={"namespace_prefix": []}) as response:
        assert (await response.json())["items"] == []
    assert rows(store, "SELECT count(*) FROM store") == [(0,)]
