import asyncio
import sys
from contextlib import AsyncExitStack

import psycopg
import pytest
from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.ports import free_port
from runwire.errors import StartupError
from runwire.graphs.checkpoints import open_persistence
from runwire.settings import Settings
from runwire.store.opening import open_database
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.postgres import Postgres
from tests.support.services import mongodb, pgbouncer
from tests.support.turns import turn as served_turn
from tests.support.waiting import eventually


def remember(state, runtime):
    """Sync, so that it reaches the store from a thread, as most tutorials' nodes do."""
    runtime.store.put(("people",), "name", {"said": state["messages"][-1].text})
    return {"messages": [("assistant", "Noted")]}


async def turn(persistence, thread_id="t", text="Ada"):
    """Run one turn, and return how many messages the thread then has."""
    builder = StateGraph(MessagesState).add_node(remember).add_edge(START, "remember")
    graph = builder.compile(persistence.saver, store=persistence.store)
    config = {"configurable": {"thread_id": thread_id}}
    result = await graph.ainvoke({"messages": [("user", text)]}, config, durability="sync")
    return len(result["messages"])


async def open_and_close(**settings):
    async with open_persistence(Settings(**settings)):
        pass


@pytest.fixture(params=["sqlite", "postgres", "mongodb"])
async def url(request, stack):
    if request.param == "mongodb":
        return await stack.enter_async_context(mongodb())
    return request.getfixturevalue(f"{request.param}_url")


async def test_checkpoints_and_memories_outlive_the_process(url):
    async with open_persistence(Settings(checkpointer=url)) as persistence:
        assert await turn(persistence) == 2
    async with open_persistence(Settings(checkpointer=url)) as persistence:
        assert persistence.durable
        assert (await persistence.store.aget(("people",), "name")).value == {"said": "Ada"}
        assert await turn(persistence) == 4
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_memory_works_and_says_that_it_is_not_durable():
    async with open_persistence(Settings(checkpointer="memory://")) as persistence:
        assert await turn(persistence) == 2
        assert not persistence.durable


async def test_sqlite_checkpoints_get_files_of_their_own_beside_the_database(folder):
    async with open_persistence(Settings()) as persistence:
        for pragma, value in [("PRAGMA journal_mode", "wal"), ("PRAGMA synchronous", 1)]:
            assert persistence.saver.conn.execute(pragma).fetchall() == [(value,)]
            assert await persistence.store.tables.execute(pragma) == [(value,)]
    made = {path.name for path in (folder / ".runwire").iterdir()}
    assert made == {"runwire.checkpoints.db", "runwire.store.db"}


async def test_a_tilde_is_the_home_folder_for_checkpoints_too(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    await open_and_close(database="sqlite:///~/r.db")
    assert (tmp_path / "r.checkpoints.db").exists()


async def test_a_file_that_is_no_database_is_named_and_left_alone(folder):
    (folder / "notes.db").write_text("my notes " * 100)
    with pytest.raises(StartupError, match=r"notes\.db: file is not a database"):
        await open_and_close(checkpointer="sqlite:///notes.db")
    assert (folder / "notes.db").read_text() == "my notes " * 100


@pytest.mark.parametrize("role", ["web", "worker"])
@pytest.mark.parametrize("checkpointer", ["memory://", "sqlite:///checkpoints.db"])
async def test_checkpoints_that_others_cannot_read_are_refused_for_a_role(checkpointer, role):
    with pytest.raises(StartupError, match="other processes"):
        await open_and_close(checkpointer=checkpointer, role=role)


@pytest.mark.parametrize(
    ("scheme", "extra", "driver"),
    [("postgres", "postgres", "psycopg"), ("mongodb", "mongodb", "pymongo")],
)
async def test_a_missing_extra_gives_the_install_command(monkeypatch, scheme, extra, driver):
    monkeypatch.delitem(sys.modules, f"runwire.graphs.checkpoints.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(StartupError, match=rf"pip install '\.\[{extra}\]'"):
        await open_and_close(checkpointer=f"{scheme}://127.0.0.1/app")


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("postgres://ada:s3cret@127.0.0.1:{port}/app", "refused"),
        ("postgresql+psycopg://127.0.0.1:{port}/app?password=s3cret", "refused"),
        ("postgresql://ada:s3cret%zz@127.0.0.1:{port}/app", "percent-encoded"),
        # An older libpq takes the space, and tries to connect.
        ("postgresql://ada:my s3cret@127.0.0.1:{port}/app", "spaces|refused"),
        ("mongodb://ada:s3cret@127.0.0.1:{port}/?serverSelectionTimeoutMS=50", "refused"),
        ("mongodb://ada:my@s3cret@127.0.0.1:{port}", "escaped"),
        ("mysql://ada:s3cret@127.0.0.1:{port}/app", "no known kind"),
        ("sqlite://", "names no file"),
    ],
)
async def test_a_bad_address_is_explained_without_its_password(address, cause):
    with pytest.raises(StartupError, match=cause) as raised:
        await open_and_close(checkpointer=address.format(port=free_port()))
    assert "s3cret" not in str(raised.value)
    assert raised.value.__suppress_context__ or raised.value.__context__ is None


@pytest.mark.parametrize("pooled", [False, True])
async def test_nodes_that_start_at_once_all_set_up_and_run(postgres, postgres_url, stack, pooled):
    settings = Settings(database=postgres_url)
    if pooled:
        through = await stack.enter_async_context(pgbouncer(postgres, postgres_url))
        settings = Settings(database=through, bus=postgres_url)

    async def server(number):
        async with open_persistence(settings) as persistence:
            return await asyncio.gather(*(turn(persistence, f"{number}-{n}") for n in range(5)))

    assert await asyncio.gather(*map(server, range(4))) == [[2] * 5] * 4


async def test_a_write_that_waits_in_postgres_holds_up_no_other_leg(postgres_url):
    async with AsyncExitStack() as stack:
        persistence = await stack.enter_async_context(
            open_persistence(Settings(database=postgres_url))
        )
        await turn(persistence, "held")
        other = await stack.enter_async_context(await psycopg.AsyncConnection.connect(postgres_url))
        await other.execute("SELECT 1 FROM checkpoints WHERE thread_id = 'held' FOR UPDATE")
        deleting = asyncio.create_task(persistence.saver.adelete_thread("held"))

        async def is_waiting():
            return await (
                await other.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
            ).fetchone()

        await eventually(is_waiting)
        assert await turn(persistence, "free") == 2
        await other.rollback()
        await deleting


async def test_the_pool_survives_a_restart_and_an_outage_is_transient():
    with Postgres() as server:
        async with open_persistence(Settings(database=server.create_database())) as persistence:
            await asyncio.gather(*(turn(persistence, str(n)) for n in range(10)))
            await asyncio.to_thread(server.stop)
            await asyncio.to_thread(server.start)
            assert await turn(persistence, "0") == 4

            await asyncio.to_thread(server.stop, "immediate")
            with pytest.raises(persistence.transient):
                await turn(persistence, "0")
            await asyncio.to_thread(server.start)
            assert await turn(persistence, "0") == 6


@pytest.mark.parametrize("settings", [["database"], ["database", "bus", "checkpointer"]])
async def test_a_url_with_several_hosts_reaches_the_one_that_answers(
    postgres_url, serve, open_wire, settings
):
    url = postgres_url.replace("@", f"@127.0.0.1:{free_port()},") + "?application_name=a%20b"
    server = await serve({"chat": chat_graph(ScriptedModel("Hi"))}, **dict.fromkeys(settings, url))
    await served_turn(await open_wire(server))
    with psycopg.connect(postgres_url) as sql:
        table = "checkpoints" if "checkpointer" in settings else "runwire_states"
        assert sql.execute(f"SELECT 1 FROM {table}").fetchone()
        assert sql.execute("SELECT 1 FROM runwire_runs").fetchone()


async def test_of_several_hosts_one_that_is_read_only_is_passed_over(postgres, serve, open_wire):
    with Postgres() as standby:
        with psycopg.connect(standby.url("postgres"), autocommit=True) as sql:
            sql.execute("CREATE DATABASE failover")
            sql.execute("ALTER DATABASE failover SET default_transaction_read_only = on")
        with psycopg.connect(postgres.url("postgres"), autocommit=True) as sql:
            sql.execute("CREATE DATABASE failover")
        url = postgres.url("failover").replace("@", f"@127.0.0.1:{standby.port},")
        server = await serve({"chat": chat_graph(ScriptedModel("Hi"))}, database=url)
        await served_turn(await open_wire(server))


@pytest.mark.parametrize(
    ("hosts", "cause"),
    [
        ("127.0.0.1:{port},[::1]:{port}", r"host=127\.0\.0\.1,::1.*cannot be opened"),
        ("127.0.0.1:{port},127.0.0.1:five", "cannot be read"),
    ],
)
async def test_several_hosts_that_fail_are_explained_without_the_password(hosts, cause):
    url = f"postgresql://ada:s3,cret@{hosts.format(port=free_port())}/app"
    with pytest.raises(StartupError, match=cause) as raised:
        async with open_database(url):
            pass
    assert "cret" not in str(raised.value)
