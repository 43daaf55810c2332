"""The manifest's `checkpointer` key, and `store.path`, through the command's own assembly."""

import os
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import ormsgpack
import pytest
from aiohttp.test_utils import TestServer
from langgraph.checkpoint.serde.jsonplus import EXT_CONSTRUCTOR_SINGLE_ARG
from pymongo import MongoClient
from structlog.testing import capture_logs

from runwire.cli.assembly import assemble
from runwire.errors import StartupError
from runwire.monitoring import logs
from runwire.transports.requests import SERVER
from tests.loading.projects import write
from tests.support.services import mongodb
from tests.support.turns import answers, settled, turn
from tests.support.waiting import eventually
from tests.support.wire import WebSocketWire

AGENT = """
    from dataclasses import dataclass
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import interrupt

    @dataclass
    class Ticket:
        number: int

    class Plain:
        pass

    class State(MessagesState):
        kept: object

    async def reply(state, runtime):
        said, kept = state["messages"][-1].text, state.get("kept")
        text = str(len(state["messages"]))
        if said == "ask":
            interrupt("Sure?")
        elif said == "note":
            await runtime.store.aput(("notes",), "key", {"text": "pizza"})
        elif said == "search":
            text = str([item.score for item in await runtime.store.asearch(("notes",), query="a")])
        elif said == "type":
            text = type(kept).__name__
        kept = {"ticket": Ticket(1), "plain": Plain()}.get(said, kept)
        return {"messages": [("assistant", text)], "kept": kept}

    graph = StateGraph(State).add_node(reply).add_edge(START, "reply").compile()
    """
OWN = """
    import sqlite3
    from contextlib import asynccontextmanager, contextmanager
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.store.memory import InMemoryStore

    left = []
    memory = InMemorySaver()
    notes = InMemoryStore()

    @asynccontextmanager
    async def entered_async(config=None):
        async with AsyncSqliteSaver.from_conn_string("own.db") as saver:
            yield saver
        left.append(True)

    @contextmanager
    def entered_sync():
        with SqliteSaver.from_conn_string("own.db") as saver:
            yield saver
        left.append(True)

    def function():
        return memory

    async def coroutine():
        return memory

    def broken():
        raise OSError("no such host")

    @asynccontextmanager
    async def store():
        yield notes

    def embed(texts):
        return [[1, 0]] * len(texts)
    """


@pytest.fixture
def serving(folder, monkeypatch):
    """`async with serving(flags, **keys) as server` serves the project with those keys."""
    write(folder, {"agent.py": AGENT, "own.py": OWN})
    monkeypatch.setattr(logs, "configure", lambda: None)  # It would take over the tests' log.

    @asynccontextmanager
    async def serving(flags=None, **keys):
        write(folder, {"langgraph.json": {"graphs": {"agent": "agent.py:graph"}} | keys})
        with capture_logs() as logged:
            app, _ = assemble([], False, flags or {})
            async with TestServer(app) as server, WebSocketWire(str(server.make_url(""))) as wire:
                database, saver = app[SERVER].database, app[SERVER].persistence.saver
                yield SimpleNamespace(wire=wire, logged=logged, database=database, saver=saver)

    return serving


async def say(server, text="Hi", thread_id="t"):
    [answer] = answers(await turn(server.wire, text, thread_id=thread_id))
    return answer


AS_EARLIER = {"checkpointer": "sqlite:///.runwire/runwire.db"}
"""Keeps checkpoints where earlier releases did."""


def threads_in(file):
    with closing(sqlite3.connect(file)) as database:
        return {row[0] for row in database.execute("SELECT thread_id FROM checkpoints")}


def threads_in_default():
    with closing(sqlite3.connect(".runwire/runwire.db")) as database:
        return {row[0] for row in database.execute("SELECT thread_id FROM runwire_states")}


@pytest.mark.parametrize("name", ["entered_async", "entered_sync"])
async def test_a_projects_checkpointer_holds_its_threads_across_a_restart(serving, name):
    own = {"path": f"./own.py:{name}"}
    async with serving(checkpointer=own) as server:
        assert await say(server) == "1"
        await say(server, thread_id="gone")
        await server.wire.ask("delete_thread", thread_id="gone")
        run = await server.wire.start(message="ask", thread_id="t")
        [asked] = await run.waiting()
    assert sys.modules["own"].left == [True]
    async with serving(checkpointer=own) as server:
        run = await server.wire.subscribe(run.id, after=0)
        await server.wire.ask("resume", answers={asked["approval_id"]: True})
        assert (await settled(server.wire, run))["answer"] == "3"
    assert (threads_in("own.db"), threads_in_default()) == ({"t"}, set())


@pytest.mark.parametrize("name", ["memory", "function", "coroutine"])
async def test_a_checkpointer_in_memory_is_used_and_is_known_not_to_last(serving, name):
    own = {"path": f"own:{name}"}
    async with serving(checkpointer=own) as server:
        run = await server.wire.start(message="ask", thread_id="t")
        await run.waiting()
        assert "checkpointer_is_in_memory" in str(server.logged)
    assert sys.modules["own"].memory.get({"configurable": {"thread_id": "t"}})
    async with serving(checkpointer=own) as server:
        assert (await server.wire.ask("get_run", run_id=run.id))["status"] == "failed"


async def test_the_operators_checkpointer_wins_and_the_projects_is_not_even_imported(serving):
    flags = {"checkpointer": "sqlite:///chosen.db"}
    async with serving(flags, checkpointer={"path": "absent.py:saver"}) as server:
        await say(server)
    assert threads_in("chosen.db") == {"t"}


async def test_a_projects_checkpointer_on_the_stock_tables_keeps_its_threads_there(serving, folder):
    write(folder, {"own.py": OWN.replace("own.db", ".runwire/runwire.checkpoints.db")})
    async with serving(AS_EARLIER) as server:
        await say(server)
    async with serving(checkpointer={"path": "own:entered_async"}) as server:
        assert await say(server) == "3"
    assert threads_in_default() == set()


@pytest.mark.parametrize("flags", [{}, AS_EARLIER], ids=["own", "not yet moved"])
async def test_threads_from_before_the_projects_checkpointer_keep_their_state(serving, flags):
    async with serving(flags) as server:
        await say(server)
    for count in ("3", "5"):
        async with serving(checkpointer={"path": "own:entered_async"}) as server:
            assert await say(server) == count
            assert '"checkpointer" of langgraph.json is not used' in str(server.logged)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"checkpointer": {"path": "own:broken"}}, "own:broken gave no checkpointer.*no such host"),
        ({"checkpointer": {"path": "own:notes"}}, "InMemoryStore is no BaseCheckpointSaver"),
        ({"store": {"path": "own:function"}}, "InMemorySaver is no BaseStore"),
        ({"checkpointer": {"backend": "mongo"}}, "Set MONGODB_URI"),
    ],
)
async def test_a_checkpointer_or_store_that_cannot_be_had_stops_the_start(serving, keys, message):
    for name in ("MONGODB_URI", "LS_MONGODB_URI"):
        os.environ.pop(name, None)
    with pytest.raises(StartupError, match=message):
        async with serving(**keys):
            pass


@pytest.mark.parametrize(
    "keys", [{"checkpointer": {"path": "own:entered_sync"}}, {"store": {"path": "own:store"}}]
)
async def test_what_only_one_process_can_read_keeps_others_out(serving, postgres_url, keys):
    flags = {"database": postgres_url}
    with pytest.raises(StartupError, match="other processes"):
        async with serving(flags | {"role": "worker"}, **keys):
            pass
    async with serving(flags, **keys):
        with pytest.raises(StartupError, match="cannot be shared"):
            async with serving(flags, **keys):
                pass


async def test_the_mongo_backend_takes_the_checkpoints_and_leaves_the_store(serving, stack):
    url = await stack.enter_async_context(mongodb())
    keys = {"checkpointer": {"backend": "mongo"}, "store": {"index": {"embed": "own:embed"}}}
    async with serving(env={"MONGODB_URI": url}, **keys) as server:
        await say(server, "note")
        assert await say(server, "search") == "[1.0]"
    with MongoClient(url) as client:
        assert client.get_default_database("runwire").checkpoints.distinct("thread_id") == ["t"]
    assert threads_in_default() == set()


async def test_graphs_get_the_projects_store_and_items_left_behind_are_reported(serving):
    async with serving() as server:
        await say(server, "note")
    async with serving(store={"path": "own.py:store"}) as server:
        assert await say(server, "search") == "[]"
        await say(server, "note")
        assert "store_items_hidden" in str(server.logged)
    assert sys.modules["own"].notes.get(("notes",), "key").value == {"text": "pizza"}


@pytest.mark.parametrize(
    ("serde", "kept", "revived"),
    [
        ({}, "ticket", "Ticket"),
        ({"allowed_msgpack_modules": None}, "ticket", "dict"),
        ({"allowed_msgpack_modules": [["agent", "Ticket"]]}, "ticket", "Ticket"),
        ({"allowed_msgpack_modules": [["agent", "Other"]]}, "ticket", "dict"),
        ({"pickle_fallback": True}, "plain", "Plain"),
    ],
)
async def test_serde_decides_which_classes_come_back(serving, database, serde, kept, revived):
    async with serving({"database": database}, checkpointer={"serde": serde}) as server:
        await say(server, kept)
        assert await say(server, "type") == revived


async def test_a_manifest_that_allows_every_module_has_its_way(serving):
    call = ormsgpack.Ext(EXT_CONSTRUCTOR_SINGLE_ARG, ormsgpack.packb(["builtins", "len", "abc"]))
    async with serving(checkpointer={"serde": {"allowed_msgpack_modules": True}}) as server:
        assert server.saver.serde.loads_typed(("msgpack", ormsgpack.packb(call))) == 3


ENCRYPTING = """
    import sqlite3
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
    from langgraph.checkpoint.sqlite import SqliteSaver

    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"1" * 16)
    saver = SqliteSaver(sqlite3.connect("own.db", check_same_thread=False), serde=serde)
    """
WITH_A_KEY = {
    "in .env": {"env": ".env"},
    "in .env, for its checkpointer": {"env": ".env", "checkpointer": {"path": "own:entered_async"}},
    "in .env, with a format": {"env": ".env", "checkpointer": {"serde": {"pickle_fallback": True}}},
    "in its checkpointer": {"checkpointer": {"path": "encrypting.py:saver"}},
}


@pytest.mark.parametrize("keys", WITH_A_KEY.values(), ids=WITH_A_KEY)
async def test_a_projects_key_covers_every_file(serving, folder, keys):
    write(folder, {".env": f"LANGGRAPH_AES_KEY={'1' * 16}", "encrypting.py": ENCRYPTING})
    for count in ("1", "3"):
        async with serving(**keys) as server:
            assert await say(server, "confidential") == count
    files = list(folder.rglob("*.db*"))
    assert len(files) >= 3
    assert [file.name for file in files if b"confidential" in file.read_bytes()] == []
    if "encrypting" in sys.modules:
        sys.modules["encrypting"].saver.conn.close()


async def test_nothing_is_pickled_unless_the_manifest_asks(serving):
    async with serving(checkpointer={"serde": {}}) as server:
        await turn(server.wire, "plain", status="failed")


async def execute(server, statement):
    def run(sql):
        result = sql.exec_driver_sql(statement)
        return set(result.scalars()) if result.returns_rows else None

    return await server.database.write(run)


async def age_threads(server):
    await execute(server, "UPDATE runwire_threads SET updated_at = updated_at - 7200")
    await execute(server, "UPDATE runwire_runs SET ended_at = ended_at - 7200")


AN_HOUR = {"ttl": {"default_ttl": 60, "sweep_interval_minutes": 0.001}}


async def test_an_idle_thread_is_deleted_whole_and_one_in_use_is_kept(serving, database):
    async with serving({"database": database}, checkpointer=AN_HOUR) as server:
        for thread_id in ("idle", "used", "ended"):
            await say(server, thread_id=thread_id)
        await (await server.wire.start(message="ask", thread_id="waiting")).waiting()
        late = await server.wire.start(message="ask", thread_id="ended")
        [asked] = await late.waiting()
        await age_threads(server)
        await say(server, thread_id="used")
        await server.wire.ask("resume", answers={asked["approval_id"]: True})
        await late.ended()
        await execute(server, "UPDATE runwire_thread_ttl SET since = since - 7200")

        async def is_gone():
            return "idle" not in await execute(server, "SELECT id FROM runwire_threads")

        await eventually(is_gone)
        listed = (await server.wire.ask("list_threads"))["items"]
        assert {thread["thread_id"] for thread in listed} == {"used", "ended", "waiting"}
        assert await server.saver.aget({"configurable": {"thread_id": "idle"}}) is None


async def test_the_first_start_with_a_time_to_live_deletes_nothing(serving):
    async with serving() as server:
        await say(server)
        await age_threads(server)
    async with serving(checkpointer=AN_HOUR) as server:
        await eventually(lambda: execute(server, "SELECT since FROM runwire_thread_ttl"))
        assert await say(server) == "3"


@pytest.mark.parametrize("ttl", [{"strategy": "keep_latest", "default_ttl": 1}, {}])
async def test_no_thread_expires_unless_the_manifest_asks_for_deletion(serving, ttl):
    async with serving(checkpointer={"ttl": ttl}) as server:
        await say(server)
        assert await execute(server, "SELECT since FROM runwire_thread_ttl") == set()
