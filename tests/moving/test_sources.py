"""Each kind of source is only read, and one that will not do is refused by name."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import ormsgpack
import psycopg
import pytest
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph_sdk import Auth, get_client

from benchmarks.ports import free_port
from runwire.errors import StartupError
from runwire.moving.importing.importer import Importer
from tests.moving.graphs import APPROVE, Old, answer, shop, transcript
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.services import mongodb
from tests.support.turns import answers, turn
from tests.support.waiting import Gate
from tests.support.wire import WebSocketWire

KEY = "0123456789abcdef"


def _files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


async def _change(old, statement, *values):
    await old.saver.conn.execute(statement, values)
    await old.saver.conn.commit()


async def _goes_on(wire, done):
    await answer(wire, APPROVE)
    assert done == ["refund A1"]
    assert answers(await turn(wire, "More", thread_id="t")) == ["Heard Hello, Refund, More"]


async def test_an_older_sqlite_file_keeps_every_byte(old, bring, wire_to, tmp_path):
    done = []
    await old.say(shop(done), "Hello", "Refund")
    with suppress(sqlite3.OperationalError):  # An older checkpointer has not made it.
        await _change(old, "ALTER TABLE writes DROP COLUMN task_path")
    await old.saver.conn.close()
    before = _files(tmp_path / "old")
    await bring(old.url, shop(done))
    assert _files(tmp_path / "old") == before
    await _goes_on(await wire_to(shop(done)), done)


@pytest.mark.slow
async def test_postgres_is_read_by_a_role_that_may_only_read(postgres_url, bring, wire_to):
    done = []
    role = f"reader_{free_port()}"
    async with AsyncPostgresSaver.from_conn_string(postgres_url) as saver:
        await saver.setup()
        await Old(saver, postgres_url).say(shop(done), "Hello", "Refund")
        await saver.conn.execute(f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data")
    imported = await bring(postgres_url.replace("postgres@", f"{role}:hunter2@"), shop(done))
    assert "hunter2" not in imported.said
    await _goes_on(await wire_to(shop(done)), done)


@pytest.mark.slow
async def test_a_source_in_runwires_own_database_outlives_a_start_and_a_deletion(
    postgres_url, bring, wire_to
):
    def count():
        with psycopg.connect(postgres_url) as sql:
            return sql.execute("SELECT count(*) FROM checkpoints").fetchone()

    done = []
    async with AsyncPostgresSaver.from_conn_string(postgres_url) as saver:
        await saver.setup()
        await Old(saver, postgres_url).say(shop(done), "Hello", "Refund")
    before = count()
    await bring(postgres_url, shop(done), settings={"database": postgres_url})
    wire = await wire_to(shop(done), database=postgres_url)
    await _goes_on(wire, done)
    await wire.ask("delete_thread", thread_id="t")
    assert count() == before


@pytest.mark.slow
async def test_mongodb_gains_no_index(bring, wire_to):
    from langgraph.checkpoint.mongodb import MongoDBSaver

    done = []
    async with mongodb() as url:
        with MongoDBSaver.from_conn_string(url) as saver:
            await Old(saver, url).say(shop(done), "Hello", "Refund")
            saver.checkpoint_collection.drop_indexes()
            await bring(url, shop(done))
            assert [*saver.checkpoint_collection.index_information()] == ["_id_"]
    await _goes_on(await wire_to(shop(done)), done)


async def test_threads_can_go_to_a_stock_checkpointer(old, bring, wire_to, tmp_path):
    done = []
    await old.say(shop(done), "Hello", "Refund")
    with pytest.raises(StartupError, match="The source is also Runwire's --checkpointer"):
        await bring(old.url, shop(done), settings={"checkpointer": old.url})
    checkpointer = f"sqlite:///{tmp_path}/new.db"
    await bring(old.url, shop(done), settings={"checkpointer": checkpointer})
    await _goes_on(await wire_to(shop(done), checkpointer=checkpointer), done)


async def test_an_encrypted_source_needs_its_key_and_stays_encrypted(
    old, bring, wire_to, monkeypatch, tmp_path
):
    done = []
    old.saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=KEY.encode())
    await old.say(shop(done), "Hello", "Refund")
    assert "It is encrypted. Give the graph its" in (await bring(old.url, shop(done))).said
    monkeypatch.setenv("LANGGRAPH_AES_KEY", KEY[::-1])
    assert "has another key" in (await bring(old.url, shop(done))).said
    monkeypatch.setenv("LANGGRAPH_AES_KEY", KEY)
    assert (await bring(old.url, shop(done))).threads == {"imported": 1}
    assert b"Hello" not in (tmp_path / "runwire.db").read_bytes()
    await _goes_on(await wire_to(shop(done)), done)


@pytest.mark.parametrize("kind", ["damaged", "msgpack", "pickle", "json"])
async def test_a_bad_thread_runs_no_code_and_holds_up_no_other(kind, old, bring, wire_to, tmp_path):
    made = str(tmp_path / "made")
    stored = {
        "damaged": ("msgpack", b"\xc1"),
        "msgpack": (
            "msgpack",
            ormsgpack.packb(ormsgpack.Ext(0, ormsgpack.packb(["os", "mkdir", made]))),
        ),
        "pickle": ("pickle", f"cos\nmkdir\n(V{made}\ntR.".encode()),
        "json": ("json", b"{}"),
    }
    graph = chat_graph(ScriptedModel(echo))
    for thread_id in "abc":
        await old.say(graph, "Hi", thread_id=thread_id)
    last = "checkpoint_id = (SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = 'b')"
    await _change(
        old, f"UPDATE checkpoints SET type = ?, checkpoint = ? WHERE {last}", *stored[kind]
    )

    imported = await bring(old.url, graph)
    assert imported.threads == {"imported": 2, "left": 1}
    assert "Thread 'b': Not imported." in imported.said
    assert not Path(made).exists()  # noqa: ASYNC240
    with closing(sqlite3.connect(tmp_path / "runwire.db")) as sql:
        assert sql.execute("SELECT DISTINCT thread_id FROM runwire_states").fetchall() == [
            ("a",),
            ("c",),
        ]
    assert answers(await turn(await wire_to(graph), "New", thread_id="b")) == ["You said: New"]


async def test_another_graphs_thread_is_left_unless_the_graph_has_changed(old, bring, wire_to):
    await old.say(shop([]), "Hello", "Refund")
    other = chat_graph(ScriptedModel(echo))
    assert "which this graph lacks. Name another --graph" in (await bring(old.url, other)).said
    with pytest.raises(StartupError, match=r"There is no graph 'shop'\. The graphs are: chat"):
        await bring(old.url, other, graph="shop")
    imported = await bring(old.url, other, graph_changed=True)
    assert "no node now asks it" in imported.said
    wire = await wire_to(other)
    assert await transcript(wire) == [["Hello", "Heard Hello"], ["Refund", "I will ask."]]
    state = await wire.ask("get_state", thread_id="t")
    assert state["values"]["messages"][-1]["type"] == "tool"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("{folder}/old.db", "Write sqlite:///path/to/file.db"),
        ("sqlite:///{folder}/none.db", "There is no file"),
        ("sqlite:///{folder}/old.db", "before 0.2"),
        ("sqlite:///{folder}/notes.txt", "file is not a database"),
        ("sqlite:///{folder}/runwire.db", "It is a database of Runwire's"),
        ("postgresql://ann:hunter2@127.0.0.1:{port}/x", "Cannot read postgresql://127.0.0.1"),
        ("http://ann:hunter2@127.0.0.1:{port}", "in RUNWIRE_IMPORT_TOKEN, and not in its URL"),
    ],
)
async def test_a_source_that_will_not_do_is_refused_by_name(url, message, bring, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with closing(sqlite3.connect(tmp_path / "old.db")) as sql:
        sql.execute("CREATE TABLE checkpoints (thread_id, thread_ts, checkpoint)")
    with pytest.raises(StartupError, match=message) as refusal:
        await bring(url.format(folder=tmp_path, port=free_port()), shop([]))
    assert "hunter2" not in str(refusal.value)
    assert not (tmp_path / "none.db").exists()


def _handlers():
    auth = Auth()

    @auth.authenticate
    async def authenticate(authorization):
        if not authorization:
            raise Auth.exceptions.HTTPException(401)
        name = authorization.removeprefix("Bearer ")
        return {"identity": name, "permissions": ["runwire:admin"] if name == "admin" else []}

    @auth.on
    async def own(ctx, value):
        if ctx.user.identity == "admin":
            return None
        value.setdefault("metadata", {})["owner"] = ctx.user.identity
        return {"owner": ctx.user.identity}

    return auth


async def test_a_servers_threads_keep_their_owners_and_metadata(
    serve, bring, open_wire, stack, monkeypatch, tmp_path
):
    gate = Gate()
    graph = chat_graph(ScriptedModel(lambda history: gate if history[-1].text == "Wait" else "Hi"))
    graphs = {"chat": graph, "other": graph}
    theirs = await serve(graphs, _handlers(), database=f"sqlite:///{tmp_path}/other.db")
    url = f"{theirs.url}/langgraph"
    for name in ("ann", "bob"):
        sdk = get_client(url=url, api_key=None, headers={"Authorization": f"Bearer {name}"})
        await stack.enter_async_context(sdk)
        await sdk.threads.create(thread_id=name, metadata={"title": f"Of {name}", "team": [1]})
        await sdk.runs.wait(name, "chat", input={"messages": [{"role": "user", "content": name}]})
    await sdk.threads.create(thread_id="empty")
    bob = await open_wire(theirs, token="bob")
    await turn(bob, thread_id="elsewhere", graph="other")
    await bob.start(thread_id="busy", graph="chat", message="Wait")

    with pytest.raises(StartupError, match=r"answered 401\. Set RUNWIRE_IMPORT_TOKEN"):
        await bring(url, graph)
    monkeypatch.setenv("RUNWIRE_IMPORT_TOKEN", "admin\n")
    imported = await bring(url, graph, owner="fallback", auth="handlers")
    assert imported.threads == {"imported": 3, "other graph": 1, "left": 1}, imported.said
    assert "'busy': Not imported. It has a run under way" in imported.said
    assert (await bring(url, graph)).threads["unchanged"] == 3
    renamed = await bring(url, graph, from_graph="other", thread_ids=["elsewhere"])
    assert renamed.threads == {"imported": 1}

    ann = await open_wire(await serve({"chat": graph}, _handlers()), token="ann")
    [listed] = (await ann.ask("list_threads"))["items"]
    assert (listed["thread_id"], listed["owner"], listed["title"]) == ("ann", "ann", "Of ann")
    assert (await ann.ask("get_thread", thread_id="ann"))["metadata"]["team"] == [1]
    assert await transcript(ann, "ann") == [["ann", "Hi"]]
    await turn(ann, thread_id="ann")


@pytest.mark.slow
async def test_an_import_stops_when_its_server_goes_away(serve, bring, monkeypatch, tmp_path):
    async def bring_and_stop(*arguments):
        outcome = await bring_one(*arguments)
        await theirs.stop()
        return outcome

    graph = chat_graph(ScriptedModel(echo))
    theirs = await serve({"chat": graph}, database=f"sqlite:///{tmp_path}/other.db")
    async with WebSocketWire(theirs.url) as wire:
        for _ in range(3):
            await turn(wire)
    bring_one = Importer.bring
    monkeypatch.setattr(Importer, "bring", bring_and_stop)
    with pytest.raises(StartupError, match="The source went away after"):
        await bring(f"{theirs.url}/langgraph", graph)


async def test_a_checkpoints_metadata_can_name_the_owner(old, bring, serve, open_wire):
    graph = chat_graph(ScriptedModel(echo))
    await old.say(graph, "Hi", configurable={"user_id": 7, "plan": "gold", "api_key": "private"})
    await old.say(graph, "Hi", thread_id="nobodys")
    options = {"owner": None, "owner_key": "user_id", "keep": ["plan"]}
    assert (
        "'nobodys': Not imported. It names no owner"
        in (await bring(old.url, graph, **options)).said
    )
    wire = await open_wire(await serve({"chat": graph}))
    thread = await wire.ask("get_thread", thread_id="t")
    assert thread["metadata"] == {"plan": "gold"}
    assert (await wire.ask("list_runs", owner="7"))["items"][0]["thread_id"] == "t"
