"""Opening a database, refusing one, and letting its old events go."""

import asyncio
from functools import partial
from itertools import pairwise

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from langgraph.config import get_stream_writer

from runwire.startup import StartupError
from runwire.store import log, tables
from runwire.store.database import Unavailable, open_database
from runwire.store.migrations import VERSION_TABLE
from tests.recovery.databases import connected, jammed_log, rows
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import settled, turn
from tests.support.waiting import Gate, eventually

CHAT = {"chat": chat_graph(ScriptedModel("Hello."))}


async def _migrate(url):
    async with open_database(url):
        pass


def _indexes(sql):
    """As the database states them, since Alembic does not compare a partial index's condition."""
    source = (
        "sql FROM sqlite_master" if sql.dialect.name == "sqlite" else "indexdef FROM pg_indexes"
    )
    found = sql.exec_driver_sql(f"SELECT {source}").scalars()
    return {text for text in found if text and "INDEX runwire_" in text and "version" not in text}


async def test_the_migrations_give_the_declared_schema(database):
    await _migrate(database)
    with connected(database) as sql:
        options = {"version_table": VERSION_TABLE, "compare_server_default": True}
        assert (
            compare_metadata(MigrationContext.configure(sql, opts=options), tables.metadata) == []
        )
        migrated = _indexes(sql)
        tables.metadata.drop_all(sql)
        tables.metadata.create_all(sql)
        assert migrated == _indexes(sql) != set()


async def test_a_database_written_by_a_newer_runwire_is_refused_untouched(serve, database):
    await _migrate(database)
    rows(database, f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(StartupError, match=r"newer Runwire.*Upgrade"):
        await serve(CHAT)
    assert rows(database, f"SELECT * FROM {VERSION_TABLE}") == [("9999",)]


async def test_a_second_process_on_sqlite_is_refused(serve):
    await serve(CHAT)
    with pytest.raises(StartupError, match="Another Runwire process"):
        await serve(CHAT)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"role": "web"}, "other processes"),
        ({"role": "worker", "checkpointer": "memory://"}, "other processes"),
        ({"bus": "postgresql://127.0.0.1/direct"}, "--bus is the direct address"),
        ({"bus": "the direct one"}, "bus's URL cannot be read"),
        ({"database": "mysql://127.0.0.1/shop"}, "cannot keep its log in 'mysql'"),
    ],
)
async def test_a_combination_that_cannot_work_is_refused(serve, settings, cause):
    with pytest.raises(StartupError, match=cause):
        await serve(CHAT, **settings)


async def test_roles_need_the_log_in_postgres_too(serve, postgres_url):
    with pytest.raises(StartupError, match="needs a postgresql:// --database"):
        await serve(CHAT, role="web", checkpointer=postgres_url)


async def test_a_bus_that_cannot_be_opened_is_named(serve, postgres, postgres_url):
    with pytest.raises(StartupError, match="/absent cannot be opened"):
        await serve(CHAT, database=postgres_url, bus=postgres.url("absent"))


@pytest.mark.parametrize(
    ("first", "second"), [("memory://", None), (None, "memory://"), ("sqlite", "sqlite")]
)
async def test_private_checkpoints_allow_no_second_node(
    serve, postgres_url, sqlite_url, first, second
):
    def start(checkpointer):
        checkpointer = sqlite_url if checkpointer == "sqlite" else checkpointer
        return serve(CHAT, database=postgres_url, checkpointer=checkpointer)

    await start(first)
    with pytest.raises(StartupError, match="Another node"):
        await start(second)


async def test_not_even_after_the_first_has_lost_its_connections(serve, postgres_url):
    def holders():
        here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        return rows(
            postgres_url, f"SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND {here}"
        )

    await serve(CHAT, database=postgres_url, checkpointer="memory://")
    before = holders()
    rows(postgres_url, f"SELECT pg_terminate_backend({before[0].pid})")
    await eventually(lambda: holders() not in ([], before), "the lock to be taken again")
    with pytest.raises(StartupError, match="Another node"):
        await serve(CHAT, database=postgres_url)


async def test_queries_do_not_each_wait_for_a_database_that_is_unreachable(
    proxy, postgres, postgres_url
):
    link = await proxy(postgres)
    url = postgres_url.replace(f":{postgres.port}/", f":{link.port}/")
    async with open_database(f"{url}?sslmode=disable&gssencmode=disable") as database:
        link.refusing = True
        link.cut()
        queries = (database.read(lambda sql: sql.exec_driver_sql("SELECT 1")) for _ in range(400))
        outcomes = await asyncio.gather(*queries, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {Unavailable}
    assert link.connections < len(outcomes) / 2


async def test_a_graph_gets_no_further_than_its_step_while_the_log_takes_nothing(
    serve, database, open_wire
):
    """That is what bounds memory in an outage."""
    gate, steps = Gate(), []

    async def step(state):
        await gate.wait()
        steps.append(get_stream_writer()("x" * 1000))

    server = await serve({"long": chain(*((f"step {number}", step) for number in range(50)))})
    wire = await open_wire(server)
    run = await wire.start(message="Go")
    await gate.reached()
    with jammed_log(database):
        gate.open()
        await eventually(lambda: steps)
        for _ in range(50):
            await wire.ask("ping")
        assert (len(steps), run.all("progress")) == (1, [])
    await settled(wire, run)
    assert len(run.all("progress")) == 50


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

    await _migrate(database)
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
    checkpoints = database.replace("runwire.db", "runwire.checkpoints.db")
    assert rows(checkpoints, "SELECT thread_id FROM checkpoints") == []
