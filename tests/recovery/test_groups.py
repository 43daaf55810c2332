"""Starts, appends and endings are committed in groups. These are the races and faults of that."""

import asyncio
import gc
import json
import secrets
import time
from contextlib import suppress
from functools import partial

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from sqlalchemy import event, text
from sqlalchemy.util import await_only
from structlog.testing import capture_logs

from runwire.errors import StartupError
from runwire.graphs.checkpoints.branch_saver import BranchSaver
from runwire.runs.event_buffer import EventBuffer
from runwire.runs.journal import Journal
from runwire.store import append, legs, starts
from runwire.store.database import Unavailable
from runwire.store.opening import open_database
from runwire.transports.requests import SERVER
from tests.recovery.databases import rows
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import ScriptedModel
from tests.support.turns import answers, settled, turn
from tests.support.waiting import Gate, eventually

SOON = {"lease": 1, "poll_interval": 0.05}


def _chat(*reply):
    return {"chat": chat_graph(ScriptedModel([*reply] or "Hello"))}


@pytest.fixture
def hold_first(monkeypatch):
    """`hold_first(owner, name)` gives a gate, at which the first call of that method waits."""

    def hold_first(owner, name, when=lambda *_: True):
        gate, real = Gate(), getattr(owner, name)

        async def held(*arguments):
            if when(*arguments) and not gate.arrivals:
                await gate.wait()
            return await real(*arguments)

        monkeypatch.setattr(owner, name, held)
        return gate

    return hold_first


def _has_an_ending(_, batches):
    return any(batch.completed_at for batch in batches)


async def test_a_run_that_queues_behind_one_that_is_ending_gets_its_turn(
    serve, database, open_wire, hold_first
):
    ending = hold_first(Journal, "_append", _has_an_ending)
    wire = await open_wire(await serve(_chat()))
    first = await wire.start(thread_id="t", message="1")
    await ending.reached()
    second = await wire.start(thread_id="t", message="2", if_busy="enqueue")
    ending.open()
    await settled(wire, first)
    assert (await settled(wire, second))["parent_run_id"] == first.id


async def test_a_cancel_that_overtakes_an_ending_is_in_its_snapshot(
    serve, database, open_wire, hold_first
):
    ending = hold_first(Journal, "_append", _has_an_ending)
    wire = await open_wire(await serve(_chat()))
    run = await wire.start(message="Hi")
    await ending.reached()
    await wire.ask("cancel", run_id=run.id)
    ending.open()
    await settled(wire, run)
    assert run.all("status", status="cancelling")


@pytest.mark.parametrize("change", ["update_state", "delete_thread"])
async def test_a_start_that_was_drafted_before_its_thread_changed_sees_the_change(
    serve, database, open_wire, hold_first, change
):
    server = await serve(_chat())
    wire, other = await open_wire(server), await open_wire(server)
    await turn(wire, "Old", thread_id="t")
    storing = hold_first(Journal, "start")
    starting = asyncio.create_task(turn(wire, "New", thread_id="t"))
    await storing.reached()
    edit = {"values": {"messages": [{"role": "user", "content": "Edit"}]}}
    await other.ask(change, thread_id="t", **(edit if change == "update_state" else {}))
    storing.open()
    await starting
    messages = (await wire.ask("get_state", thread_id="t"))["values"]["messages"]
    before = ["Old", "Hello", "Edit"] if change == "update_state" else []
    assert [message["content"] for message in messages] == [*before, "New", "Hello"]


async def test_commits_that_are_stored_but_never_confirmed_count_once(
    serve, postgres_url, open_wire, monkeypatch
):
    def unconfirmed(real, sql, *arguments, **named):
        stored = real(sql, *arguments, **named)
        if stored:
            raise Unavailable
        return stored

    monkeypatch.setattr("runwire.runs.journal.RETRY_SECONDS", 0)
    wire = await open_wire(await serve(_chat(), database=postgres_url, **SOON))
    monkeypatch.setattr(append, "append", partial(unconfirmed, append.append))
    assert answers(await turn(wire)) == ["Hello"]
    monkeypatch.setattr(starts, "store", partial(unconfirmed, starts.store))
    assert answers(await turn(wire)) == ["Hello"]


async def _recovers_whole(wire, run):
    run = await wire.subscribe(run.id, after=0)
    await settled(wire, run)
    assert run.all("status", status="queued")
    messages = (await wire.ask("get_state", thread_id=run.snapshot["thread_id"]))["values"]
    assert [each["content"] for each in messages["messages"]][1:] == answers(run)


async def test_a_leg_stores_nothing_on_top_of_a_batch_that_a_failover_lost(
    serve, postgres_url, open_wire, monkeypatch
):
    real, lost = append.append, []

    def forgetful(sql, batches, notifications):
        if not lost and any(batch.state.parts and not batch.events for batch in batches):
            lost.append(True)
            return {batch.run.lease for batch in batches}
        return real(sql, batches, notifications)

    monkeypatch.setattr(append, "append", forgetful)
    wire = await open_wire(await serve(_chat(), database=postgres_url, **SOON))
    run = await wire.start(message="A long message. " * 200)
    await _recovers_whole(wire, run)
    assert lost


async def test_what_comes_after_a_buffer_is_closed_is_not_stored(serve, database, open_wire):
    server = await serve(_chat())
    journal = server.app[SERVER].journal
    close = journal.close

    async def with_a_straggler(buffer):
        last = await close(buffer)
        buffer.append("progress", {"node": "chat", "data": "Too late"})
        return last

    journal.close = with_a_straggler
    run = await turn(await open_wire(server))
    assert run.all("progress") == []


async def test_a_row_that_postgres_never_takes_fails_its_own_run_and_no_other(
    serve, postgres_url, open_wire
):
    """A subgraph's name is in a key, and this one is too long for an index."""
    inner = chat_graph(ScriptedModel("Inner"))
    graphs = _chat() | {"poison": chain((secrets.token_hex(3000), inner))}
    wire = await open_wire(await serve(graphs, database=postgres_url, max_attempts=1, **SOON))
    poisoned = await wire.start(graph="poison", message="Hi")
    await turn(wire, graph="chat")
    assert (await poisoned.ended())["status"] == "failed"
    await turn(wire, graph="chat")


async def test_a_group_that_is_too_large_for_one_statement_is_stored_in_several(
    serve, postgres_url, open_wire, monkeypatch, hold_first
):
    monkeypatch.setattr(append, "_STATEMENT_BYTES", 150_000)
    first_group = hold_first(Journal, "_append")
    wire = await open_wire(await serve(_chat(), database=postgres_url))
    runs = [await wire.start(message=secrets.token_hex(5000)) for _ in range(12)]
    first_group.open()
    for run in runs:
        await settled(wire, run)
        assert run.all("status", status="queued") == []


async def test_a_large_request_stays_out_of_a_group_though_it_logs_little(
    serve, postgres_url, open_wire, monkeypatch
):
    grouped, store = [], starts.store

    def recording(sql, group, *arguments):
        grouped.extend(start.run.id for start in group)
        return store(sql, group, *arguments)

    monkeypatch.setattr(starts, "store", recording)
    wire = await open_wire(await serve(_chat(), database=postgres_url))
    small = await turn(wire)
    await turn(wire, context={"manual": "x" * 300_000})
    assert grouped == [small.id]


async def test_a_large_commit_is_counted_against_its_owner(serve, database, open_wire):
    server = await serve({"chat": chain(("listen", lambda state: None))})
    charged = []
    server.app[SERVER].journal.on_large_commit = lambda owner, seconds: charged.append(owner)
    wire = await open_wire(server)
    await turn(wire)
    assert charged == []
    await turn(wire, secrets.token_hex(150_000))
    assert set(charged) == {"local"}


async def test_a_place_that_comes_free_goes_to_the_queue_and_not_to_a_newer_start(serve, open_wire):
    gate, order = Gate(), []

    async def note(state):
        order.append(state["messages"][-1].text)
        await gate.wait()

    server = await serve({"chat": chain(note)}, max_legs=1, poll_interval=600)
    starter, wire = server.app[SERVER].starter, await open_wire(server)
    scheduler = starter._scheduler
    await wire.start(message="first")
    await wire.start(message="second")
    await gate.reached()
    async with scheduler.claiming:
        third = asyncio.create_task(turn(wire, "third"))
        await eventually(lambda: scheduler.claiming._waiters)
        gate.open()
        await eventually(lambda: not scheduler.executors)
    await third
    assert order == ["first", "second", "third"]


async def test_a_retry_does_not_break_up_its_group(wire_to):
    failures = [RuntimeError("Once")]

    async def fails_once(state):
        if failures:
            raise failures.pop()

    wire = await wire_to(chain(fails_once))
    failed = await turn(wire, status="failed")
    with capture_logs() as logged:
        await settled(wire, await wire.start("retry", from_run_id=failed.id))
    assert "starts_not_grouped" not in [each["event"] for each in logged]


async def test_the_log_in_memory_outlasts_a_chunk_that_the_poll_brings_again(serve, open_wire):
    gate = Gate()
    server = await serve(_chat("Hel", gate, "lo"))
    wire = await open_wire(server)
    run = await wire.start(message="Hi")
    await run.until(lambda: run.text == "Hel")
    hub = server.app[SERVER].source.hub
    so_far = [*hub.young[run.id].chunks]
    hub.publish(run.id, so_far[-1:])
    assert hub.young[run.id].chunks == so_far
    gate.open()
    assert (await settled(wire, run))["answer"] == "Hello"


async def test_the_log_in_memory_does_not_outlive_a_redaction(serve, open_wire):
    gate = Gate()

    async def redact(state):
        return {"messages": [HumanMessage("Redacted", id=state["messages"][-1].id)]}

    server = await serve({"chat": chain(redact, ("chat", chat_node(ScriptedModel([gate, "Ok"]))))})
    wire = await open_wire(server)
    run = await wire.start(message="Secret")
    await gate.reached()
    await run.until(lambda: "Redacted" in json.dumps(run.snapshot["messages"]))
    assert server.app[SERVER].source.hub.young == {}
    gate.open()
    await settled(wire, run)


async def test_an_ending_is_announced_with_the_metadata_that_its_thread_has_by_then(
    serve, open_wire, http
):
    """An auth handler's filter on that metadata decides whose watch hears of it."""
    gate, notices = Gate(), []
    server = await serve(_chat(gate, "Hello"))
    hub = server.app[SERVER].source.hub
    hub.wants_metadata = True
    announce = hub.announce
    hub.announce = lambda notice: (notices.append(notice), announce(notice))
    run = await (await open_wire(server)).start(thread_id="t", message="Hi")
    url = f"{server.url}/langgraph/threads/t"
    await http.patch(url, json={"metadata": {"team": "new"}}, raise_for_status=True)
    gate.open()
    await run.completed()
    [ending] = await eventually(lambda: [each for each in notices if each.run.ended_at])
    assert ending.metadata["team"] == "new"


@pytest.mark.slow
async def test_a_lease_and_a_sync_tool_get_past_the_locks_of_a_blocked_loop(
    serve, postgres_url, open_wire
):
    """The loop has a transaction open on the run and its leg, and a node holds that loop."""
    lease, began, locked, margins = 2, Gate(), Gate(), []
    left = "SELECT expires_at - extract(epoch FROM clock_timestamp()) FROM runwire_legs"

    @tool
    def slow() -> str:
        """Take longer than a lease."""
        for _ in range(15):
            time.sleep(lease / 10)
            margins.append(rows(postgres_url, left)[0][0])
        return "Done"

    async def block(state):
        await began.wait()
        slow.invoke({})

    def lock(sql):
        sql.execute(text("SELECT FROM runwire_runs, runwire_legs FOR UPDATE"))
        began.open()
        await_only(locked.wait())

    server = await serve({"chat": chain(block)}, database=postgres_url, lease=lease)
    wire = await open_wire(server)
    run = await wire.start(message="Hi")
    await began.reached()
    locking = asyncio.create_task(server.app[SERVER].database.write(lock))
    await settled(wire, run)
    locked.open()
    with pytest.raises(Unavailable):
        await locking
    assert min(margins) > 0


async def test_a_query_that_fails_after_its_caller_has_left_is_not_logged(postgres_url):
    gate, faults = Gate(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, fault: faults.append(fault))

    def refuse(sql):
        await_only(gate.wait())
        raise Unavailable

    async with open_database(postgres_url) as database:
        caller = asyncio.create_task(database.read(refuse))
        await gate.reached()
        caller.cancel()
        await asyncio.wait([caller])
        gate.open()
        await eventually(lambda: not database._queries)
        del caller
        gc.collect()
    assert faults == []


async def test_connections_to_a_former_primary_are_given_up(postgres_url):
    def write(sql):
        sql.exec_driver_sql("DELETE FROM runwire_tickets")

    def demote(sql):
        sql.exec_driver_sql("SET default_transaction_read_only = on")

    async with open_database(postgres_url) as database:
        await database.read(demote)
        with pytest.raises(Unavailable):
            await database.write(write)
        await database.write(write)


async def test_a_connection_that_is_cut_as_it_replaces_a_cut_one_is_an_outage(postgres_url):
    def cut_all(*_):
        others = "datname = current_database() AND pid != pg_backend_pid()"
        cutting = f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE {others}"
        rows(postgres_url, cutting)

    def query(sql):
        return sql.exec_driver_sql("SELECT 1").scalar()

    async with open_database(postgres_url) as database:
        await database.read(query)
        cut_all()
        event.listen(database._engine.sync_engine, "connect", cut_all, once=True)
        with pytest.raises(Unavailable):
            await database.read(query)
        assert await database.read(query) == 1


async def test_a_cancellation_that_the_driver_drops_still_takes_effect(postgres_url):
    def dropping(sql):
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await_only(asyncio.sleep(0))

    async with open_database(postgres_url) as database:
        task = asyncio.create_task(database.write_group(dropping))
        await asyncio.wait([task])
        assert task.cancelled()


async def test_a_server_goes_on_claiming_after_an_unforeseen_error(serve, open_wire, monkeypatch):
    gate = Gate()
    wire = await open_wire(await serve(_chat(gate, "Hello"), **SOON))
    first = await wire.start(message="Hi", thread_id="t")
    queued = await wire.start(message="Hi", thread_id="t", if_busy="enqueue")

    def fail_once(*_, **__):
        monkeypatch.undo()
        gate.open()
        raise RuntimeError("unforeseen")

    monkeypatch.setattr(legs, "lock_queued", fail_once)
    for run in (first, queued):
        await settled(wire, run)


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_subgraphs_message_is_logged_before_a_checkpoint_has_it(
    wire_to, monkeypatch, depth
):
    order = []
    append_event, put = EventBuffer.append, BranchSaver.put_as_it_is

    def note_event(buffer, name, data):
        if name == "message":
            order.append("event")
        append_event(buffer, name, data)

    async def note_checkpoint(saver, address, checkpoint, *rest):
        if len(checkpoint["channel_values"].get("messages", ())) > 1:
            order.append("checkpoint")
        return await put(saver, address, checkpoint, *rest)

    async def canned(state):
        return {"messages": [AIMessage("Canned.")]}

    monkeypatch.setattr(EventBuffer, "append", note_event)
    monkeypatch.setattr(BranchSaver, "put_as_it_is", note_checkpoint)
    graph = chain(canned)
    for _ in range(depth):
        graph = chain(("inner", graph.compile()))

    await turn(await wire_to(graph), "Hi")

    assert order == ["event", *["checkpoint"] * (depth + 1)]


async def test_a_database_that_goes_away_late_in_start_up_is_named(serve, monkeypatch):
    async def away(*_):
        raise Unavailable

    monkeypatch.setattr("runwire.app.require_keys", away)
    with pytest.raises(StartupError, match="database is unavailable"):
        await serve(_chat())


async def test_a_query_whose_caller_has_left_gives_up_its_place_in_line(postgres_url):
    """Or clients that time out and ask again would keep an overloaded server overloaded."""
    gate, ran = Gate(), []
    async with open_database(postgres_url) as database:
        ahead = [
            asyncio.create_task(database.read(lambda _: await_only(gate.wait()))) for _ in range(8)
        ]
        await gate.reached(8)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(database.read(ran.append), 0.01)
        gate.open()
        await asyncio.gather(*ahead)
    assert ran == []
