"""`runwire copy` takes everything from SQLite to PostgreSQL, or nothing."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import psycopg
import pytest
from langgraph.store.postgres import PostgresStore
from langgraph_sdk import get_client
from sqlalchemy import Boolean, Double, Integer, Text

from benchmarks.ports import free_port
from runwire import Settings
from runwire.errors import StartupError
from runwire.graphs.checkpoints import open_storage
from runwire.graphs.memory_store.embedding import embedder_of
from runwire.graphs.storage import Storage
from runwire.moving.copying import job
from runwire.moving.copying.job import copy_database
from runwire.moving.copying.tables import Transfer, of_runwire
from runwire.store.tables import metadata
from tests.moving.graphs import APPROVE, answer, shop, transcript
from tests.recovery.stored.make import read_whole, restore, server_in
from tests.recovery.test_stored import STORED, _as_known
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel, Usage
from tests.support.postgres import Postgres
from tests.support.process import RUNWIRE
from tests.support.receiver import Receiver
from tests.support.turns import answers, turn
from tests.uploads.conftest import PHOTO, download, upload

slow = pytest.mark.slow


async def copy(source, target, **options):
    return await copy_database(source, target, print, **options)


def _rows(url, query):
    with psycopg.connect(url) as sql:
        return sql.execute(query).fetchall()


@pytest.fixture
def said(serve, open_wire):
    """`await said("Hi", **settings)` serves one turn of the thread `t`, and stops."""

    async def said(message, **settings):
        server = await serve({"chat": shop([])}, **settings)
        run = await turn(await open_wire(server), message, thread_id="t")
        await server.stop()
        return answers(run)

    return said


def test_every_table_that_the_migrations_make_is_copied(sqlite_template):
    with closing(sqlite3.connect(sqlite_template)) as sql:
        made = {
            name for (name,) in sql.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        }
    assert made - {"runwire_version"} == {each.name for each in of_runwire()}


@slow
async def test_every_column_of_every_table_arrives(
    sqlite_template, sqlite_url, postgres_url, tmp_path
):
    kinds = {Boolean: True, Integer: 7, Double: 0.1 + 0.2, Text: "tab\t\\N \N{SNOWMAN}"}
    rows = {
        name: tuple(
            next((v for kind, v in kinds.items() if isinstance(c.type, kind)), b"\0\xff\\")
            for c in table.columns
        )
        for name, table in metadata.tables.items()
    }
    columns = {name: ", ".join(table.c.keys()) for name, table in metadata.tables.items()}
    with closing(sqlite3.connect(shutil.copy(sqlite_template, tmp_path))) as sql, sql:
        for (trigger,) in sql.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        ).fetchall():
            sql.execute(f"DROP TRIGGER {trigger}")
        for name, row in rows.items():
            sql.execute(
                f"INSERT INTO {name} ({columns[name]}) VALUES ({','.join('?' * len(row))})", row
            )
    await copy(sqlite_url, postgres_url)
    for name, row in rows.items():
        assert _rows(postgres_url, f"SELECT {columns[name]} FROM {name}") == [row]
    assert {value for (value,) in _rows(postgres_url, "SELECT last_value FROM pg_sequences")} == {7}


@slow
async def test_an_encrypted_application_goes_on_where_it_was(
    serve, open_wire, stack, sqlite_url, migrated_postgres_url, monkeypatch, tmp_path
):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "0123456789abcdef")
    done = []
    graphs = {"chat": shop(done), "billed": chat_graph(ScriptedModel(["Hi", Usage(3, 5)]))}
    receiver = await stack.enter_async_context(Receiver(otherwise=500))
    server = await serve(graphs, default_graph="chat", **receiver.settings)
    wire = await open_wire(server)
    sdk = await stack.enter_async_context(get_client(url=f"{server.url}/langgraph", api_key=None))
    photo = await upload(wire)
    message = [
        {"type": "text", "text": "Zebra"},
        {"type": "image", "upload_id": photo["upload_id"]},
    ]
    billed = await turn(wire, message, thread_id="photo", graph="billed")
    await (await wire.start(message="Refund", thread_id="t")).waiting()
    assistant = await sdk.assistants.create("chat", name="Mine")
    await sdk.assistants.update(assistant["assistant_id"], name="Renamed")
    await sdk.crons.create(assistant["assistant_id"], schedule="0 0 29 2 *", input={"messages": []})
    await sdk.store.put_item(["notes"], "tea", {"strong": True, "cups": 1.0})

    async def everything(wire):
        return [
            *[await wire.ask(name) for name in ("list_threads", "list_approvals", "get_usage")],
            await wire.ask("list_threads", query="zebra"),
            await wire.ask("get_thread", thread_id="photo"),
            await sdk.crons.search(),
            await sdk.assistants.get_versions(assistant["assistant_id"]),
            await sdk.store.get_item(["notes"], "tea"),
        ]

    before = await everything(wire)
    assert before[3]["items"]
    with pytest.raises(StartupError, match="A Runwire process is using"):
        await copy(sqlite_url, migrated_postgres_url)
    await server.stop()
    files = {path: path.read_bytes() for path in tmp_path.glob("*.db*") if path.suffix != ".lock"}
    assert "Copied and checked. threads: 2, runs: 2" in await copy(
        sqlite_url, migrated_postgres_url
    )
    assert {path: path.read_bytes() for path in files} == files

    receiver.otherwise, receiver.deliveries = 204, []
    await server.restart(database=migrated_postgres_url)
    wire = await open_wire(server)
    after = await everything(wire)
    assert after[:-1] == before[:-1]
    assert after[-1]["value"] == before[-1]["value"]
    assert (await download(wire, photo))[1] == PHOTO
    await receiver.told("run.completed", run_id=billed.id)
    await answer(wire, APPROVE)
    assert done == ["refund A1"]
    assert answers(await turn(wire, "Giraffe", thread_id="t")) == ["Heard Refund, Giraffe"]
    assert len((await wire.ask("list_threads", query="giraffe"))["items"]) == 1


@slow
@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
async def test_an_earlier_format_is_copied_and_left_as_it_is(
    stored, tmp_path, sqlite_url, migrated_postgres_url, stack, open_wire
):
    restore(stored, tmp_path)
    before = (tmp_path / "runwire.db").read_bytes()
    await copy(sqlite_url, migrated_postgres_url)
    assert (tmp_path / "runwire.db").read_bytes() == before
    assert "already copied, and checked again" in await copy(sqlite_url, migrated_postgres_url)

    server = server_in(tmp_path)
    stack.push_async_callback(server.stop)
    await server.restart(database=migrated_postgres_url)
    wire = await open_wire(server)
    read_then = json.loads((stored / "read.json").read_text())
    assert _as_known(await read_whole(wire), read_then) == read_then
    assert (await answer(wire, APPROVE, "waiting"))["answer"] == "You said: refunded A1"
    assert len((await wire.ask("list_threads", query="coffee"))["items"]) == 1


@slow
@pytest.mark.parametrize("key", ["", "0123456789abcdef"], ids=["clear", "encrypted"])
async def test_a_stock_checkpointer_comes_along_if_it_is_named(
    key, said, sqlite_url, migrated_postgres_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("LANGGRAPH_AES_KEY", key)
    checkpointer = f"sqlite:///{tmp_path}/stock.db"
    await said("One", checkpointer=checkpointer)
    with pytest.raises(StartupError, match="name it with --checkpointer"):
        await copy(sqlite_url, migrated_postgres_url)
    await copy(sqlite_url, migrated_postgres_url, checkpointer=checkpointer)
    assert await said("Two", database=migrated_postgres_url) == ["Heard One, Two"]


@slow
async def test_a_thread_that_was_imported_into_a_stock_checkpointer_keeps_its_state(
    old, bring, said, sqlite_url, migrated_postgres_url, tmp_path
):
    checkpointer = f"sqlite:///{tmp_path}/stock.db"
    await old.say(shop([]), "One")
    await bring(old.url, shop([]), settings={"checkpointer": checkpointer})
    await copy(sqlite_url, migrated_postgres_url, checkpointer=checkpointer)
    assert await said("Two", database=migrated_postgres_url) == ["Heard One, Two"]
    again = await bring(old.url, shop([]), settings={"database": migrated_postgres_url})
    assert again.threads == {"unchanged": 1}


@slow
@pytest.mark.filterwarnings("ignore:The default datetime adapter")
async def test_the_store_keeps_its_vectors_and_its_expiry(sqlite_url):
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return [[text.count("a") + 0.1, text.count("b")] for text in texts]

    async def found(url):
        storage = Storage(embedder=embedder_of({"embed": embed, "dims": 2, "fields": ["text"]}))
        async with open_storage(Settings(database=url), storage, []) as (_, persistence):
            if url == sqlite_url:
                await persistence.store.aput(("notes",), "kept", {"text": "aaa"})
                await persistence.store.aput(("notes",), "brief", {"text": "bbb"}, ttl=90.5)
            items = await persistence.store.asearch(("notes",), query="b", refresh_ttl=False)
            return [(item.key, round(item.score, 4)) for item in items]

    before = await found(sqlite_url)
    with Postgres(pgvector=True) as postgres:
        target = postgres.create_database()
        await copy(sqlite_url, target)
        embedded.clear()
        assert (await found(target), embedded) == (before, ["b"])
        left = "round(extract(epoch FROM expires_at - now()) / 600)::int, ttl_minutes::float"
        assert _rows(target, f"SELECT {left} FROM store ORDER BY key") == [(9, 90.5), (None, None)]


@slow
async def test_a_copy_replaces_only_an_unused_copy_of_the_same_source(
    said, sqlite_url, migrated_postgres_url, tmp_path, serve, open_wire
):
    target = migrated_postgres_url
    server = await serve({"chat": shop([])}, database=target)
    await said("One")
    with pytest.raises(StartupError, match="A Runwire process is using the target"):
        await copy(sqlite_url, target)
    await server.stop()
    await copy(sqlite_url, target)

    other = f"sqlite:///{tmp_path}/other.db"
    await said("Other", database=other)
    with pytest.raises(StartupError, match="already has Runwire's data"):
        await copy(other, target)
    await said("Two")
    await copy(sqlite_url, target)
    assert await said("Three", database=target) == ["Heard One, Two, Three"]
    assert "has changed in the target since" in await copy(sqlite_url, target)
    await said("Lost")
    with pytest.raises(StartupError, match="already has Runwire's data"):
        await copy(sqlite_url, target)
    await server.start()
    assert [texts[0] for texts in await transcript(await open_wire(server))] == [
        "One",
        "Two",
        "Three",
    ]


@slow
async def test_a_target_with_threads_or_another_applications_store_is_refused(
    said, sqlite_url, postgres_url, migrated_postgres_url
):
    await said("Theirs", database=migrated_postgres_url)
    async with open_storage(Settings(database=sqlite_url), Storage(), []) as (_, persistence):
        await persistence.store.aput(("notes",), "mine", {})
    with pytest.raises(StartupError, match="already has Runwire's data"):
        await copy(sqlite_url, migrated_postgres_url)
    with PostgresStore.from_conn_string(postgres_url) as store:
        store.setup()
        store.put(("notes",), "theirs", {})
    with pytest.raises(StartupError, match='Another application made the table "store"'):
        await copy(sqlite_url, postgres_url)
    assert _rows(postgres_url, "SELECT key FROM store") == [("theirs",)]


@slow
@pytest.mark.parametrize("fault", ["a lost row", "a lost connection"])
async def test_a_copy_that_goes_wrong_leaves_nothing_and_can_be_run_again(
    fault, said, sqlite_url, migrated_postgres_url, monkeypatch
):
    def write_but_one(transfer, rows, postgres):
        write(transfer, [*rows][transfer.name == "runwire_states" :], postgres)

    def hang_up(sql):
        sql.exec_driver_sql("SELECT pg_terminate_backend(pg_backend_pid())")

    write = Transfer.write
    await said("One")
    with monkeypatch.context() as patch:
        if fault == "a lost row":
            patch.setattr(Transfer, "write", write_but_one)
        else:
            patch.setattr(job, "continue_sequences", hang_up)
        with pytest.raises(StartupError, match="Nothing was copied"):
            await copy(sqlite_url, migrated_postgres_url)
    assert _rows(migrated_postgres_url, "SELECT id FROM runwire_runs") == []
    await copy(sqlite_url, migrated_postgres_url)
    assert await said("Two", database=migrated_postgres_url) == ["Heard One, Two"]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("{folder}/runwire.db", "{away}", "--from must be a SQLite URL"),
        ("sqlite:///{folder}/none.db", "{away}", "There is no file"),
        ("sqlite:///{folder}/empty.db", "{away}", "is not a database of Runwire's"),
        ("sqlite:///{folder}/newer.db", "{away}", "written by a newer Runwire"),
        ("sqlite:///{folder}/runwire.db", "sqlite:///x.db", "--to must be a PostgreSQL URL"),
        ("sqlite:///{folder}/runwire.db", "{away}", "Nothing was copied to postgresql://127.0.0.1"),
        ("sqlite:///{folder}/runwire.db", "{bad}", "Nothing was copied to postgresql://127.0.0.1"),
    ],
)
async def test_what_cannot_be_copied_is_refused_by_name(
    source, target, message, sqlite_template, tmp_path
):
    shutil.copy(sqlite_template, tmp_path)
    (tmp_path / "empty.db").touch()
    with closing(sqlite3.connect(shutil.copy(sqlite_template, tmp_path / "newer.db"))) as sql, sql:
        sql.execute("UPDATE runwire_version SET version_num = '9999'")
    away = f"postgresql://ann:hunter2@127.0.0.1:{free_port()}/x"
    target = target.format(away=away, bad=f"{away}?hunter2=1")
    with pytest.raises(StartupError, match=message) as refusal:
        await copy(source.format(folder=tmp_path), target)
    assert "hunter2" not in str(refusal.value)


@slow
async def test_the_command_copies_and_says_so(said, sqlite_url, postgres_url):
    await said("One")
    command = [RUNWIRE, "copy", "--from", sqlite_url, "--to", postgres_url]
    result = subprocess.run(command, capture_output=True, text=True, check=True)  # noqa: ASYNC221
    assert "runwire_runs: 1 rows" in result.stderr
    assert "Copied and checked. threads: 1, runs: 1" in result.stdout
    assert await said("Two", database=postgres_url) == ["Heard One, Two"]
