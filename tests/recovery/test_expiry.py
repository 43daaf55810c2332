"""Letting old events and deleted threads go."""

from functools import partial
from itertools import pairwise

from langgraph.config import get_stream_writer

from runwire.store import log
from runwire.store.opening import open_database
from tests.recovery.databases import connected, has_checkpoints, rows
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import turn
from tests.support.waiting import Gate, eventually

CHAT = {"chat": chat_graph(ScriptedModel("Hello."))}


async def _fill(state):
    for _ in range(30):
        get_stream_writer()({"filler": "x" * 70_000})


def _chunks(url):
    return rows(url, "SELECT count(*) FROM runwire_chunks")[0][0]


async def test_old_events_go_and_their_snapshot_stays(serve, database, open_wire):
    gate = Gate()
    graphs = {"fill": chain(_fill), "live": chat_graph(ScriptedModel(["Still ", gate, "here."]))}
    server = await serve(graphs)
    wire = await open_wire(server)
    old = await turn(wire, graph="fill")
    await server.restart(retention=0.01, poll_interval=0.05)
    await eventually(lambda: _chunks(database) == 0, "the events to expire")

    wire = await open_wire(server)
    joined = await wire.subscribe(old.id, after=3)
    assert (joined.events, joined.snapshot) == ([], old.snapshot)
    live = await wire.start(graph="live", message="Hi")
    await live.shows("Still ")
    brief = await turn(wire, graph="fill")
    expired = f"SELECT expired FROM runwire_runs WHERE id = '{brief.id}'"
    await eventually(lambda: rows(database, expired)[0].expired, "a later run to expire")
    assert (await wire.subscribe(live.id, after=0)).text == "Still "
    gate.open()


async def test_expiry_works_in_batches_and_its_space_is_used_again(serve, database, open_wire):
    def size():
        if database.startswith("sqlite"):
            return rows(database, "PRAGMA page_count")[0][0]
        with connected(database) as sql:  # As autovacuum would, in its own time.
            sql.connection.driver_connection.autocommit = True
            sql.exec_driver_sql("VACUUM (TRUNCATE false) runwire_chunks")
            return sql.exec_driver_sql("SELECT pg_total_relation_size('runwire_chunks')").scalar()

    async def fill():
        server = await serve({"fill": chain(_fill)})
        wire = await open_wire(server)
        for _ in range(5):
            await turn(wire)
        await server.stop()

    async with open_database(database):
        empty = size()
    await fill()
    full, left = size(), [_chunks(database)]
    async with open_database(database) as store:
        while await store.write(partial(log.expire_some, ended_before=float("inf"), budget=7)):
            left.append(_chunks(database))
    assert left[-1] == 0
    assert max(before - after for before, after in pairwise(left)) == 7
    size()
    await fill()
    assert size() - full < (full - empty) / 2


async def test_a_deletion_that_a_crash_cut_short_is_finished(serve, database, open_wire):
    server = await serve(CHAT, poll_interval=0.05)
    await turn(await open_wire(server), thread_id="half gone")
    await server.stop()
    rows(database, "UPDATE runwire_threads SET deleted_at = 1")
    await server.start()
    await eventually(lambda: not rows(database, "SELECT id FROM runwire_threads"), "the deletion")
    assert not has_checkpoints(database)
