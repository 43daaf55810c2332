"""Threads move out of LangGraph's stock checkpointer, where earlier releases kept them.

`--checkpointer` with the database's own URL writes exactly where those did.
"""

import asyncio
import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import psycopg
import pytest
from langchain_core.messages import HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command, Send, interrupt
from structlog.testing import capture_logs

from runwire import StartupError
from runwire.graphs.checkpoints.moving import copying, erasing, stock_tables
from runwire.store.earlier_servers import SERVER_LOCK
from runwire.transports.requests import SERVER
from tests.recovery.databases import rows
from tests.support.graphs import chain
from tests.support.services import pgbouncer
from tests.support.turns import answers, settled, turn
from tests.support.versions import DELTA_CHANNEL


@dataclass
class Ticket:
    number: int


class Plain:
    """Only pickle can hold it."""


class State(MessagesState):
    kept: object


def _extend(notes, batches):
    return [*notes, *(note for batch in batches for note in batch)]


class WithNotes(State):
    notes: Annotated[list, DeltaChannel(_extend, snapshot_frequency=2)]


class Memory(MessagesState):
    calls: int


def assistant(checkpointer=None, state=State, keeping=None):
    """It answers with how many messages it has, and how often its subgraph has been called."""
    failed = []

    async def note(_):
        update = {"kept": keeping or Ticket(7)} | ({"notes": ["n"]} if state is WithNotes else {})
        return Command(update=update, goto=Send("side", {"ticket": Ticket(1)}))

    async def side(_):
        return {}

    async def reply(memory: Memory):
        said, calls = memory["messages"][-1].text, memory.get("calls", 0) + 1
        if said == "ask":
            interrupt("Sure?")
        if said == "fail" and not failed:
            failed.append(True)
            raise ConnectionError
        return {"messages": [("ai", f"{len(memory['messages'])} {calls}")], "calls": calls}

    inner = chain(reply, state=Memory).compile(checkpointer=True)
    return chain(note, ("inner", inner), state=state).add_node(side).compile(checkpointer)


def encrypting(key):
    return InMemorySaver(serde=EncryptedSerializer.from_pycryptodome_aes(key=key * 16))


def old_place(database):
    return database.replace("runwire.db", "runwire.checkpoints.db")


def left_behind(database):
    """The threads that have any row in the stock tables."""
    tables = ("checkpoints", "checkpoint_writes", "checkpoint_blobs")
    if database.startswith("sqlite"):
        if not Path(old_place(database).removeprefix("sqlite:///")).exists():
            return set()
        tables = ("checkpoints", "writes")
    query = " UNION ".join(f"SELECT thread_id FROM {table}" for table in tables)
    return {row[0] for row in rows(old_place(database), query)}


async def every_checkpoint(server, thread_id="t"):
    saver = server.app[SERVER].persistence.graph_savers["chat"]
    found = [saved async for saved in saver.alist({"configurable": {"thread_id": thread_id}})]
    for saved in found:
        saved.metadata.pop("written_by_runwire", None)
        # Stock savers differ in how they order the tasks, by id or by path.
        saved.pending_writes.sort(key=lambda write: write[0])
    return {saved.checkpoint["id"]: saved for saved in found}


async def history(wire, thread_id="t"):
    return [
        await wire.ask("get_history", thread_id=thread_id, values=values)
        for values in (False, True)
    ]


@pytest.fixture
def earlier(serve, open_wire, database_url):
    """`await earlier(graph)` gives a server on the stock checkpointer, with a turn in `t`."""

    async def earlier(graph=None, **settings):
        graphs = {"chat": graph or assistant()}
        server = await serve(graphs, checkpointer=database_url, **settings)
        wire = await open_wire(server)
        await turn(wire, "private words", thread_id="t")
        return server, wire

    return earlier


@pytest.mark.parametrize(
    "state", [State, pytest.param(WithNotes, marks=DELTA_CHANNEL)], ids=["plain", "delta"]
)
async def test_threads_move_whole_and_go_on(earlier, open_wire, database, state):
    server, wire = await earlier(assistant(state=state))
    second = await turn(wire, thread_id="t")
    await settled(wire, await wire.start("fork", from_run_id=second.id, message="Other"))
    waiting = await wire.start(message="ask", thread_id="t")
    [asked] = await waiting.waiting()
    failed = await turn(wire, "fail", "failed", thread_id="failed")
    before = await every_checkpoint(server), await history(wire)

    with capture_logs() as logged:
        await server.restart(checkpointer=None)
    wire = await open_wire(server)
    assert (await every_checkpoint(server), await history(wire)) == before
    assert {"moving_checkpoints", "checkpoints_moved"} <= {each["event"] for each in logged}
    assert left_behind(database) == set()
    assert rows(database, "SELECT * FROM runwire_moves") == []

    waiting = await wire.subscribe(waiting.id, after=0)
    await wire.ask("resume", answers={asked["approval_id"]: True})
    assert (await settled(wire, waiting))["answer"] == "5 3"
    retry = await wire.start("retry", from_run_id=failed.id)
    assert (await settled(wire, retry))["answer"] == "1 1"
    values = (await wire.ask("get_state", thread_id="t"))["values"]
    assert values.get("notes") == (["n"] * 3 if state is WithNotes else None)


async def test_no_file_keeps_a_moved_thread_that_is_deleted(earlier, open_wire, tmp_path):
    server, _ = await earlier()
    await server.restart(checkpointer=None)
    assert not [*tmp_path.glob("*.checkpoints.*")]
    await (await open_wire(server)).ask("delete_thread", thread_id="t")
    await server.stop()
    assert not [file for file in tmp_path.iterdir() if b"private words" in file.read_bytes()]


async def test_a_file_that_another_application_has_open_stays(earlier, tmp_path):
    server, _ = await earlier()
    with closing(sqlite3.connect(tmp_path / "runwire.checkpoints.db")) as other:
        other.execute("SELECT 1 FROM checkpoints").fetchall()
        await server.restart(checkpointer=None)
        files = [*tmp_path.glob("*.checkpoints.*")]
        assert files
        assert not [file for file in files if b"private words" in file.read_bytes()]


async def test_a_class_that_is_gone_during_the_move_is_there_when_it_is_back(
    earlier, database, monkeypatch
):
    server, _ = await earlier()
    before = await every_checkpoint(server)
    with monkeypatch.context() as patch:
        patch.delitem(globals(), "Ticket")
        await server.restart(checkpointer=None)
    assert await every_checkpoint(server) == before


KINDS = {
    "clear": lambda: assistant(),
    "encrypted": lambda: assistant(encrypting(b"1")),
    "pickled": lambda: assistant(
        InMemorySaver(serde=JsonPlusSerializer(pickle_fallback=True)), keeping=Plain()
    ),
    "encrypted, with deltas": lambda: assistant(encrypting(b"1"), WithNotes),
}


@pytest.mark.parametrize(
    ("kind", "served"),
    [
        ("clear", "another"),
        ("encrypted", "chat"),
        ("encrypted", "another"),
        ("pickled", "chat"),
        pytest.param("encrypted, with deltas", "another", marks=DELTA_CHANNEL),
    ],
)
async def test_a_thread_moves_in_any_format_and_whether_or_not_its_graph_is_served(
    earlier, open_wire, database, kind, served
):
    graph = KINDS[kind]()
    server, wire = await earlier(graph)
    for _ in range(2):
        await turn(wire, thread_id="t")
    before = await wire.ask("get_history", thread_id="t")

    await server.restart({served: graph if served == "chat" else assistant()}, checkpointer=None)
    assert left_behind(database) == set()
    if "encrypted" in kind:
        for table in ("states", "state_writes", "state_parts"):
            assert "private" not in str(rows(database, f"SELECT body FROM runwire_{table}"))

    await server.restart({"chat": graph})
    wire = await open_wire(server)
    assert await wire.ask("get_history", thread_id="t") == before
    assert answers(await turn(wire, thread_id="t")) == ["7 4"]
    if "deltas" in kind:
        assert (await wire.ask("get_state", thread_id="t"))["values"]["notes"] == ["n"] * 4


async def test_another_applications_checkpoints_are_neither_copied_nor_deleted(
    earlier, open_wire, database
):
    server, wire = await earlier()
    await turn(wire, thread_id="ours")
    ours = await every_checkpoint(server)
    application = assistant(server.app[SERVER].persistence.saver)
    for thread_id in ("t", "theirs"):
        await application.ainvoke({"messages": ["Hi"]}, {"configurable": {"thread_id": thread_id}})
    shared = "SELECT * FROM checkpoints WHERE thread_id <> 'ours' ORDER BY checkpoint_id"
    before = rows(old_place(database), shared)

    await server.restart(checkpointer=None)
    assert await every_checkpoint(server) == ours
    assert left_behind(database) == {"t", "theirs"}

    wire = await open_wire(server)
    await wire.ask("delete_thread", thread_id="t")
    await turn(wire, thread_id="t")
    with capture_logs() as logged:
        await server.restart()
    assert "moving_checkpoints" not in str(logged)
    assert not ours.keys() & await every_checkpoint(server)
    assert rows(old_place(database), shared) == before


async def test_a_half_deleted_thread_goes_from_the_old_place_and_is_not_copied(earlier, database):
    server, _ = await earlier()
    await server.stop()
    rows(database, "UPDATE runwire_threads SET deleted_at = 1")
    await server.restart(checkpointer=None)
    assert left_behind(database) == set()
    assert rows(database, "SELECT id FROM runwire_states") == []


def stop_after(monkeypatch, transactions):
    """Fail the move after that many of its transactions, which are made as small as can be."""
    left = [transactions]
    monkeypatch.setattr(copying, "_SECONDS", 0)
    monkeypatch.setattr(stock_tables, "BATCH_ROWS", 2)

    def stopping(step):
        def some(self, sql):
            more = step(self, sql)
            left[0] -= 1
            if left[0] < 0:
                raise OSError("killed")
            return more

        return some

    for step in (copying.Copy, erasing._Erasing):
        monkeypatch.setattr(step, "some", stopping(step.some))


@pytest.mark.slow
async def test_a_move_that_is_cut_off_in_each_of_its_transactions_loses_nothing(
    earlier, database, monkeypatch
):
    server, _ = await earlier()
    before = await every_checkpoint(server)
    causes = []
    for transactions in (1, 1, 1, 1, 1, 1, 1, 1, 1, *range(2, 50)):
        with monkeypatch.context() as patch:
            stop_after(patch, transactions)
            try:
                await server.restart(checkpointer=None)
                break
            except StartupError as error:
                causes.append(str(error))
    assert len(causes) > 9
    assert all("thread 't' failed: killed" in cause for cause in causes)
    assert await every_checkpoint(server) == before
    assert left_behind(database) == set()


async def test_what_the_stock_checkpointer_adds_after_half_a_move_is_moved_too(
    earlier, open_wire, database, monkeypatch
):
    server, _ = await earlier()
    with monkeypatch.context() as patch, pytest.raises(StartupError):  # noqa: PT012
        patch.setattr(erasing._Erasing, "some", None)
        await server.restart(checkpointer=None)
    await server.restart(checkpointer=database)
    await turn(await open_wire(server), thread_id="t")
    await server.restart(checkpointer=None)
    assert answers(await turn(await open_wire(server), thread_id="t")) == ["5 3"]


async def test_a_copy_that_differs_stops_the_start_and_deletes_nothing(
    earlier, monkeypatch, database_url
):
    server, _ = await earlier()
    monkeypatch.setattr("runwire.graphs.checkpoints.own.parts.as_refs", lambda digests: None)
    with pytest.raises(StartupError, match="Nothing is lost"):
        await server.restart(checkpointer=None)
    assert left_behind(database_url) == {"t"}


@pytest.mark.slow
@pytest.mark.parametrize("database", ["postgres_url"], indirect=True)
@pytest.mark.parametrize("pooled", [False, True])
async def test_servers_that_start_at_once_each_find_every_thread_whole(
    earlier, serve, postgres, database, stack, monkeypatch, pooled
):
    server, wire = await earlier()
    ids = ["t", "a", "b", "c"]
    for thread_id in ids:
        await turn(wire, thread_id=thread_id)
    before = [await every_checkpoint(server, each) for each in ids]
    await server.stop()
    settings = {}
    if pooled:
        through = await stack.enter_async_context(pgbouncer(postgres, database))
        settings = {"database": through, "bus": database}
    monkeypatch.setattr(copying, "_SECONDS", 0)

    async def start_and_read():
        started = await serve({"chat": assistant()}, **settings)
        return [await every_checkpoint(started, each) for each in ids]

    assert await asyncio.gather(*(start_and_read() for _ in range(3))) == [before] * 3
    assert left_behind(database) == set()


@pytest.mark.slow
async def test_a_long_thread_shrinks_and_is_never_in_memory_whole(earlier, database):
    server, _ = await earlier()
    graph = assistant(server.app[SERVER].persistence.saver)
    config = {"configurable": {"thread_id": "t"}, "metadata": {"written_by_runwire": True}}
    for number in range(50):
        message = HumanMessage(f"{number} " + "word " * 8000, id=str(number))
        config = await graph.aupdate_state(config, {"messages": [message]}, as_node="inner")
        config["metadata"] = {"written_by_runwire": True}
    await server.stop()

    tracemalloc.start()
    try:
        await server.restart(checkpointer=None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    [[stored]] = rows(database, "SELECT sum(length(body)) FROM runwire_state_parts")
    assert 2e6 < stored < 2.3e6  # It was 50 MB.
    assert peak < 30e6


@pytest.mark.parametrize("moved", [False, True])
async def test_a_checkpointer_that_would_hide_the_threads_is_refused(
    earlier, open_wire, database, moved
):
    server, _ = await earlier()
    if moved:
        await server.restart(checkpointer=None)
    for url in ("memory://", database) if moved else ("memory://",):
        with pytest.raises(StartupError, match="would have none in that --checkpointer"):
            await server.restart(checkpointer=url)
    await server.restart(checkpointer=None)
    assert answers(await turn(await open_wire(server), thread_id="t")) == ["3 2"]


async def test_a_checkpointer_that_was_left_out_once_can_come_back(serve, open_wire, tmp_path):
    named = f"sqlite:///{tmp_path / 'named.db'}"
    server = await serve({"chat": assistant()}, checkpointer=named)
    await turn(await open_wire(server), thread_id="t")
    await server.restart(checkpointer=None)
    await turn(await open_wire(server), thread_id="meanwhile")
    with capture_logs() as logged:
        await server.restart(checkpointer=named)
    assert "threads_lack_their_state" in str(logged)
    assert answers(await turn(await open_wire(server), thread_id="t")) == ["3 2"]


async def test_nothing_is_migrated_while_an_earlier_server_is_connected(serve, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as earlier_server:
        earlier_server.execute(f"SELECT pg_advisory_lock_shared({SERVER_LOCK})")
        with pytest.raises(StartupError, match="Stop every earlier server"):
            await serve({"chat": assistant()}, database=postgres_url)
        assert rows(postgres_url, "SELECT to_regclass('runwire_version')") == [(None,)]
    await serve({"chat": assistant()}, database=postgres_url)
