"""What `/ready` and the log say when a part of the server is unwell."""

import asyncio
import resource
from urllib.parse import urlsplit

import pytest
from structlog.testing import capture_logs

from runwire.transports.requests import SERVER
from tests.recovery.databases import connected, rows
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.services import mongodb
from tests.support.turns import turn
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


async def _fails_ready(http, server, reason):
    async def is_given():
        return reason in await _trouble(http, server)

    await eventually(is_given, f"/ready to say {reason!r}")


async def _stays_unready(http, server, reason):
    """For longer than one failed write is remembered."""
    await _fails_ready(http, server, reason)
    until = asyncio.get_running_loop().time() + 3
    while asyncio.get_running_loop().time() < until:
        assert reason in await _trouble(http, server)
        await asyncio.sleep(0.1)


async def test_a_part_that_says_it_is_unwell_fails_ready_and_is_logged_once(serve, http):
    server = await serve(_graphs())
    readiness = server.app[SERVER].readiness
    with capture_logs() as logged:
        for _ in range(2):
            readiness.report("cache", "The cache is cold.")
            assert await _trouble(http, server) == "The cache is cold."
        readiness.report("cache", None)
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


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_full_disk_shows_and_clears_with_no_traffic(start_server, stock, http):
    server = await start_server(*stock)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (16384, resource.RLIM_INFINITY))
    await server.logged("not_ready")
    for part in ("database", "checkpointer", "store"):
        await _fails_ready(http, server, f"The {part}'s disk is full")
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await _becomes_ready(http, server)
    await server.logged("ready_again")


def _limit(connection, *, full):
    """SQLite fails a write beyond this as it does on a full disk. It never goes below the size."""
    connection.execute(f"PRAGMA max_page_count={1 if full else 2**30}")


@pytest.mark.slow
async def test_a_run_whose_checkpoints_cannot_grow_says_so_and_then_goes_on(
    serve, stock, open_wire, http
):
    server = await serve(_graphs(), checkpointer=stock[1])
    wire = await open_wire(server)
    connection = server.app[SERVER].persistence.saver.conn
    _limit(connection, full=True)
    with capture_logs() as logged:
        run = await wire.start(message="word " * 5000)
        await _stays_unready(http, server, "The checkpointer's disk is full")
    causes = {each["event"]: each.get("cause") for each in logged}
    assert causes["run_waits_for_checkpointer"] == "database or disk is full"
    assert "not_ready" in causes
    _limit(connection, full=False)
    await run.completed()
    await _becomes_ready(http, server)


@pytest.mark.slow
async def test_so_does_a_store_that_cannot_grow_but_not_one_that_is_asked_wrongly(serve, http):
    server = await serve(_graphs())
    url = f"{server.url}/langgraph/store/items"
    await http.post(f"{url}/search", json={"namespace_prefix": [], "filter": {"a[": {"$gt": []}}})
    assert not await _trouble(http, server)

    connection = server.app[SERVER].persistence.store.tables._store.conn
    _limit(connection, full=True)
    item = {"namespace": ["notes"], "key": "last", "value": {"text": "word " * 5000}}
    assert (await http.put(url, json=item)).status == 503
    await _fails_ready(http, server, "The store's disk is full")
    _limit(connection, full=False)
    await _becomes_ready(http, server)
    assert (await http.put(url, json=item)).ok


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "part"),
    [
        ("runwire_chunks", "database"),
        ("runwire_states", "database"),
        ("checkpoints", "checkpointer"),
    ],
)
async def test_a_full_disk_under_postgres_shows_until_there_is_room(
    serve, open_wire, http, postgres_url, table, part
):
    """Triggers give the error that PostgreSQL does when it cannot extend a table, or make one."""
    checkpointer = postgres_url if part == "checkpointer" else None
    server = await serve(_graphs(), database=postgres_url, checkpointer=checkpointer)
    wire = await open_wire(server)
    fill = f"""
        CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE FUNCTION no_table() RETURNS event_trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER no_room BEFORE INSERT ON {table} EXECUTE FUNCTION no_room();
        CREATE EVENT TRIGGER no_table ON ddl_command_start WHEN TAG IN ('CREATE TABLE AS')
            EXECUTE FUNCTION no_table();
    """
    await asyncio.to_thread(rows, postgres_url, fill)
    await wire.send("start", message="Hi")
    await _stays_unready(http, server, f"The {part}'s disk is full")
    await asyncio.to_thread(rows, postgres_url, "DROP FUNCTION no_room, no_table CASCADE")
    await _becomes_ready(http, server)
    await turn(wire)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "part"), [("runwire_approvals", "database"), ("checkpoints", "checkpointer")]
)
async def test_an_exhausted_pool_shows(serve, open_wire, http, postgres_url, table, part):
    checkpointer = postgres_url if part == "checkpointer" else None
    server = await serve(_graphs(), database=postgres_url, checkpointer=checkpointer)
    wire = await open_wire(server, "sse")
    run = await turn(wire)
    command = {
        "database": ("list_approvals", {}),
        "checkpointer": ("get_state", {"thread_id": run.thread_id}),
    }[part]
    with connected(postgres_url) as sql, capture_logs() as logged:
        sql.exec_driver_sql(f"LOCK TABLE {table}")
        stuck = [asyncio.create_task(wire.send(command[0], **command[1])) for _ in range(12)]
        await _fails_ready(http, server, f"The {part} does not answer, or has no free connection")
    assert [each["part"] for each in logged if each["event"] == "not_ready"] == [part]
    await asyncio.gather(*stuck)
    await _becomes_ready(http, server)


@pytest.mark.slow
async def test_a_database_that_has_become_read_only_shows(serve, http, own_postgres):
    url = own_postgres.create_database()
    server = await serve(_graphs(), database=url, checkpointer=url)
    with connected(url, isolation_level="AUTOCOMMIT") as sql:
        sql.exec_driver_sql("ALTER SYSTEM SET default_transaction_read_only = on")
        sql.exec_driver_sql("SELECT pg_reload_conf()")
    for part in ("database", "checkpointer"):
        await _fails_ready(http, server, f"The {part} is unavailable")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgresql", "mongodb"])
async def test_a_checkpointer_that_cannot_be_reached_shows(
    serve, http, stack, proxy, request, kind
):
    if kind == "mongodb":
        address = urlsplit(await stack.enter_async_context(mongodb()))
    else:
        address = urlsplit(request.getfixturevalue("postgres_url"))
    link = await proxy(address)
    url = address.geturl().replace(f":{address.port}", f":{link.port}")
    server = await serve(_graphs(), checkpointer=url)
    assert not await _trouble(http, server)
    link.refusing = True
    link.cut()
    await _fails_ready(http, server, "The checkpointer")
    link.refusing = False
    await _becomes_ready(http, server)


async def test_a_server_whose_journal_has_died_asks_to_be_restarted(serve, open_wire, monkeypatch):
    server = await serve(_graphs(), drain_timeout=0.1)
    wire = await open_wire(server)
    monkeypatch.setattr(server.app[SERVER].journal, "_next_group", None)
    await wire.start(message="Hi")
    await _fails_ready(wire.http, server, "Restart it.")
    async with wire.http.get(f"{server.url}/health") as response:
        assert response.status == 503
