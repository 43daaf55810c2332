"""Deleted text leaves SQLite's files while the server goes on running."""

import asyncio
import random
import sqlite3
import sys
from contextlib import closing
from functools import partial

import pytest

from runwire import NodePolicy, Policy
from runwire.store.sqlite_file import open_sqlite_file
from tests.support.graphs import chat_graph
from tests.support.inbox import asking
from tests.support.model import ScriptedModel
from tests.support.turns import turn
from tests.support.waiting import eventually
from tests.threads.searching import found, indexed

SECRET = "zebra crossing"
_FIND = """
import pathlib, sys
files = pathlib.Path(sys.argv[1]).glob("*.db*")
print(*(file.name for file in files if sys.argv[2].encode() in file.read_bytes()))
"""


@pytest.fixture(autouse=True)
def _as_most_builds_of_sqlite(monkeypatch):
    """Debian's overwrites what is deleted even if it is not asked to."""
    connect = sqlite3.connect

    def without_overwriting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA secure_delete=OFF")
        return connection

    monkeypatch.setattr(sqlite3, "connect", without_overwriting)
    monkeypatch.setattr(sqlite3.dbapi2, "connect", without_overwriting)
    monkeypatch.setattr("runwire.store.sqlite_file._LOOK_SECONDS", 0.05)


@pytest.fixture
def holding(tmp_path):
    """`await holding()` names the files with the text. Reading here would drop SQLite's locks."""

    async def holding(text=SECRET):
        finder = await asyncio.create_subprocess_exec(
            sys.executable, "-SIc", _FIND, tmp_path, text, stdout=asyncio.subprocess.PIPE
        )
        return set((await finder.communicate())[0].decode().split())

    return holding


async def _goes(holding, text=SECRET):
    async def is_gone():
        return not await holding(text)

    await eventually(is_gone, "the text to leave the files")


def _graphs():
    return {"chat": chat_graph(ScriptedModel(lambda history: f"So, {history[-1].text[:50]}"))}


async def _talk(wire):
    for text in (SECRET, f"{SECRET} " * 2000):  # Within a page, and over many.
        await turn(wire, "Something else", thread_id="kept")
        await turn(wire, text, thread_id="doomed", metadata={"about": SECRET})


@pytest.mark.parametrize(
    "files", [{"runwire.db"}, {"runwire.db", "stock.db"}], ids=["own", "stock"]
)
async def test_a_deleted_thread_leaves_the_files(serve, open_wire, holding, stock, files):
    checkpointer = stock[1] if "stock.db" in files else None
    wire = await open_wire(await serve(_graphs(), checkpointer=checkpointer))
    await _talk(wire)
    assert {name.removesuffix("-wal") for name in await holding()} == files
    await wire.ask("delete_thread", thread_id="doomed")
    await _goes(holding)
    assert len((await wire.ask("get_thread", thread_id="kept"))["runs"]) == 2


@pytest.mark.parametrize("command", ["delete_thread", "update_thread"])
async def test_so_do_its_words_or_its_old_title_in_the_full_text_index(
    serve, open_wire, holding, monkeypatch, command
):
    monkeypatch.setattr("runwire.store.search.volumes._ROWS", 4)
    monkeypatch.setattr("runwire.store.search.matching._STRETCH_THREADS", 1)
    monkeypatch.setattr("runwire.search.indexer._GATHER_SECONDS", 0.01)
    server = await serve(_graphs())
    wire = await open_wire(server)
    for thread_id in ("doomed", "kept"):
        await turn(wire, thread_id, thread_id=thread_id)
    await wire.ask("update_thread", thread_id="doomed", title="QUAGGA")
    for _ in range(4):
        await turn(wire)
    await indexed(server)
    assert await holding("quagga")  # Only the index has it in lower case.

    await wire.ask(command, thread_id="doomed", **{"title": "New"} if "update" in command else {})

    await _goes(holding, "quagga")
    await indexed(server)
    assert await found(wire, "kept") == ["kept"]


async def test_a_backup_only_puts_that_off_and_holds_up_no_run(
    serve, open_wire, holding, stock, tmp_path
):
    wire = await open_wire(await serve(_graphs(), checkpointer=stock[1]))
    await _talk(wire)
    log = sqlite3.connect(tmp_path / "runwire.db")
    checkpoints = sqlite3.connect(tmp_path / "stock.db")
    with closing(log), closing(checkpoints):
        for reader in (log, checkpoints):
            reader.executescript("BEGIN; SELECT count(*) FROM sqlite_master;")
        await wire.ask("delete_thread", thread_id="doomed")
        for _ in range(3):
            await turn(wire, thread_id="kept")
            assert await holding()
    await _goes(holding)


async def test_so_does_a_thread_that_has_expired(serve, open_wire, holding):
    wire = await open_wire(await serve(_graphs(), thread_ttl=0.5, poll_interval=0.05))
    await (await wire.start(message=SECRET)).completed()
    await _goes(holding)


async def test_so_do_events_past_their_retention(serve, open_wire, holding):
    wire = await open_wire(await serve(_graphs(), retention=0.5, poll_interval=0.05))
    await turn(wire)
    await _goes(holding, '"event":"token"')


@pytest.mark.parametrize("how", ["deleted", "replaced"])
async def test_so_does_an_item_of_the_store(serve, http, holding, how):
    url = f"{(await serve(_graphs())).url}/langgraph/store/items"
    item = {"namespace": ["notes"], "key": "last"}
    await http.put(url, json=item | {"value": {"text": SECRET * 2000}}, raise_for_status=True)
    assert await holding()
    if how == "deleted":
        await http.delete(url, json=item, raise_for_status=True)
    else:
        await http.put(url, json=item | {"value": {"text": "Milk"}}, raise_for_status=True)
    await _goes(holding)


@pytest.mark.parametrize("seed", range(3))
async def test_so_do_the_copies_that_sqlite_leaves_when_it_moves_rows(tmp_path, holding, seed):
    """Rows of many sizes grow and go, as runs' do. Those that stay must not change."""
    chance = random.Random(seed)
    kept = {}

    def shuffle():
        with file.connection as sql:
            for _ in range(2000):
                key = chance.randrange(1500)
                kept[key] = (SECRET if key % 3 else "kept text") * chance.choice([2, 9, 40, 500])
                sql.execute("REPLACE INTO notes VALUES (?, ?)", (key, kept[key]))

    async with open_sqlite_file(tmp_path / "notes.db", "store") as file:
        await file.run(
            lambda: file.connection.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, text)")
        )
        await file.run(shuffle)
        await file.run(lambda: file.connection.executescript("DELETE FROM notes WHERE id % 3"))
        file.erased()
        await _goes(holding)

    with closing(sqlite3.connect(tmp_path / "notes.db")) as sql:
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert dict(sql.execute("SELECT * FROM notes")) == {
            key: text for key, text in kept.items() if key % 3 == 0
        }


async def test_the_wal_stays_short_and_shrinks_after_a_backup(tmp_path, monkeypatch):
    monkeypatch.setattr("runwire.store.sqlite_file._WAL_BYTES", 100_000)
    path, wal = tmp_path / "notes.db", tmp_path / "notes.db-wal"

    async def write(times):
        for _ in range(times):
            adding = "INSERT INTO notes VALUES (randomblob(20000))"
            await file.run(partial(file.connection.executescript, adding))
            await file.flush()

    async with open_sqlite_file(path, "store") as file:
        await file.run(partial(file.connection.execute, "CREATE TABLE notes (text)"))
        await write(30)
        assert wal.stat().st_size < 300_000
        with closing(sqlite3.connect(path)) as backup:
            backup.executescript("BEGIN; SELECT count(*) FROM notes;")
            await write(30)
            assert wal.stat().st_size > 600_000
        await write(30)
        await eventually(lambda: wal.stat().st_size < 300_000)

    with closing(sqlite3.connect(path)) as sql:
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert sql.execute("SELECT count(*) FROM notes").fetchall() == [(90,)]


async def test_what_worded_a_card_goes_with_its_thread(serve, open_wire, holding):
    graph, _ = asking({"account": "Ada", "note": SECRET})
    policy = Policy(nodes={"ask": NodePolicy(target="{account}")})
    wire = await open_wire(await serve({"ask": graph}, policy={"ask": policy}))
    await (await wire.start(message="Hi", thread_id="doomed")).waiting()
    assert await holding()

    await wire.ask("delete_thread", thread_id="doomed")

    await _goes(holding)
