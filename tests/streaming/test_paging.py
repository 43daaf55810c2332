"""Replies and watches are paged by bytes as well as by count, and the pages leave nothing out."""

import asyncio
import sqlite3
from contextlib import closing

import orjson
import pytest
from langgraph.types import interrupt

from runwire.client import Client
from runwire.delivery import watched_set
from runwire.delivery.watch import Watch
from runwire.store import snapshots
from runwire.store.paging import PAGE_BYTES
from runwire_protocol import Fold
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import turn
from tests.support.waiting import Gate

LARGE = "x" * (PAGE_BYTES * 6 // 10)
"""Two of these fill a page."""
LONG_AGO = "2000-01-01T00:00:00Z"


@pytest.fixture
async def server(serve):
    def ask(state):
        interrupt(state["messages"][-1].text)

    graphs = {"chat": chat_graph(ScriptedModel("Hello.")), "ask": chain(ask)}
    return await serve(graphs, default_graph="chat")


@pytest.fixture
async def wire(server, open_wire):
    return await open_wire(server)


@pytest.fixture
async def client(server, stack):
    return await stack.enter_async_context(Client(server.url))


async def pages(wire, command, key, cursor_field="cursor", **fields):
    found = []
    while True:
        page = await wire.ask(command, **fields)
        found.append(page[key])
        if "cursor" not in page:
            return found
        fields[cursor_field] = page["cursor"]


def ids(items, key="run_id"):
    return [item[key] for item in items]


async def waiting(wire, message="Hi"):
    run = await wire.start(graph="ask", message=message)
    await run.waiting()
    return run


async def enqueue(wire, behind, message):
    fields = {"thread_id": behind.thread_id, "message": message, "if_busy": "enqueue"}
    return (await wire.ask("start", **fields))["run_id"]


@pytest.mark.slow
async def test_twenty_queued_runs_of_two_megabytes_come_one_to_a_page(wire):
    first = await waiting(wire)
    queued = [await enqueue(wire, first, "x" * 2_000_000) for _ in range(20)]
    page = await wire.ask("get_thread", thread_id=first.thread_id, limit=1)
    assert len(orjson.dumps(page)) < 2_100_000
    found = await pages(wire, "get_thread", "runs", thread_id=first.thread_id)
    assert [ids(page) for page in found] == [[each] for each in [first.id, *queued][::-1]]


async def test_a_transcript_is_paged_through_its_queue_and_its_branch(database, wire, client):
    first = await waiting(wire, LARGE)
    queued = [await enqueue(wire, first, message) for message in ("Hi", LARGE, LARGE, "Hi")]
    by_size = await pages(wire, "get_thread", "runs", thread_id=first.thread_id)
    assert [ids(page) for page in by_size] == [queued[1:], [first.id, queued[0]]]
    by_count = await pages(wire, "get_thread", "runs", thread_id=first.thread_id, limit=1)
    assert [ids(page) for page in by_count] == [[each] for each in [first.id, *queued][::-1]]
    assert ids((await client.get_thread(first.thread_id))["runs"]) == [first.id, *queued]
    four = await client.get_thread(first.thread_id, limit=4)
    assert (ids(four["runs"]), four["cursor"]) == (queued, first.id)


async def test_a_cursor_in_the_queue_holds_while_the_queue_moves_on(wire):
    first = await waiting(wire)
    queued = [await enqueue(wire, first, "Hi") for _ in range(2)]
    page = await wire.ask("get_thread", thread_id=first.thread_id, limit=1)
    for run_id in (queued[0], first.id):
        await wire.ask("cancel", run_id=run_id)
    await (await wire.subscribe(queued[1])).waiting()
    earlier = await wire.ask("get_thread", thread_id=first.thread_id, cursor=page["cursor"])
    assert (ids(earlier["runs"]), ids(page["runs"])) == ([first.id], queued[1:])


async def test_lists_and_watches_are_paged_by_the_size_of_their_approvals(database, wire, client):
    newest_first = [(await waiting(wire, LARGE)).id for _ in range(3)][::-1]
    for command in ("list_runs", "list_approvals"):
        found = await pages(wire, command, "items")
        assert [ids(page) for page in found] == [newest_first[:2], newest_first[2:]]
        assert ids((await getattr(client, command)())["items"]) == newest_first

    watch = await wire.watch()
    await watch.next("runs_end")
    [first] = watch.all("runs")
    assert (len(first["runs"]), first["more"]) == (2, True)
    assert all(run["approvals"][0]["value"] == LARGE for run in watch.runs.values())
    assert set(watch.runs) == set((await client.watch()).runs) == set(newest_first)


@pytest.mark.parametrize("order", ["asc", "desc"])
async def test_history_is_paged_by_the_size_of_its_values(wire, client, order):
    run = await turn(wire, LARGE)
    await turn(wire, thread_id=run.thread_id)
    which = {"thread_id": run.thread_id, "order": order, "values": True}
    found = await pages(wire, "get_history", "checkpoints", "before", **which)
    assert max(len(orjson.dumps(page)) for page in found) < PAGE_BYTES + 2 * len(LARGE) + 5000
    every = ids([each for page in found for each in page], "checkpoint_id")
    assert every == sorted(set(every), reverse=order == "desc")
    whole = await client.get_history(**which)
    assert ids(whole["checkpoints"], "checkpoint_id") == every
    assert whole["total_checkpoints"] == len(every) > len(found) > 1


async def test_a_watch_with_an_old_since_comes_in_bounded_frames(server, wire, tmp_path, http):
    run = await turn(wire)
    with closing(sqlite3.connect(tmp_path / "runwire.db")) as sql, sql:
        names = [row[1] for row in sql.execute("PRAGMA table_info(runwire_runs)")][2:]
        copy = f"INSERT INTO runwire_runs SELECT NULL, ?, {', '.join(names)} FROM runwire_runs"
        sql.executemany(f"{copy} WHERE id = ?", [(f"r{n}", run.id) for n in range(9_999)])
    seen = []
    async with http.ws_connect(server.ws_url, max_msg_size=200_000) as socket:
        await socket.send_json({"command": "watch", "data": {"since": LONG_AGO}})
        while "runs_end" not in ids(seen[-1:], "event"):
            seen += await socket.receive_json()
    [first] = [each["data"] for each in seen if each["event"] == "runs"]
    further = [each["data"] for each in seen if each["event"] == "run"]
    every = ids([*first["runs"], *further])
    assert len(every) == len(set(every)) == 10_000


async def test_changes_between_a_watchs_pages_are_neither_missed_nor_undone(
    server, connect, database, wire, monkeypatch
):
    ended = [await turn(wire) for _ in range(3)]
    open_ones = [await waiting(wire) for _ in range(4)]
    monkeypatch.setattr(watched_set, "_PAGE_RUNS", 2)
    between_pages = Gate()
    catch_up = Watch.catch_up

    async def held(watch):
        if watch._unread:
            await between_pages.wait()
        await catch_up(watch)

    monkeypatch.setattr(Watch, "catch_up", held)
    watch = await (await connect(server)).watch(since=LONG_AGO)
    await between_pages.reached()
    for run in (open_ones[0], open_ones[2]):
        await wire.ask("cancel", run_id=run.id)
        await run.ended()
    for run in (open_ones[1], open_ones[3], ended[0]):
        await wire.ask("delete_thread", thread_id=run.thread_id)
    await turn(wire)
    between_pages.open()

    await watch.next("runs_end")
    now = {run["run_id"]: run for run in (await wire.ask("list_runs"))["items"]}
    await watch.until(lambda: watch.runs.keys() == now.keys())
    assert {id_: run["seq"] for id_, run in watch.runs.items()} == {
        id_: run["seq"] for id_, run in now.items()
    }
    assert len(watch.all("runs")) == 1
    for run_id in now:
        seqs = ids(watch.all("run", run_id=run_id), "seq")
        assert seqs == sorted(seqs)


async def test_a_long_log_is_folded_with_pauses(wire_to, monkeypatch):
    gate = Gate()

    async def work(state, runtime):
        for step in range(700):
            runtime.stream_writer({"step": step, "note": "x" * 1000})
        await gate.wait()

    wire = await wire_to(chain(work))
    run = await wire.start(message="Hi")
    await run.next("progress", step=699)
    monkeypatch.setattr(snapshots, "_SECONDS_AT_ONCE", 0)
    at_once = [0]
    apply = Fold.apply

    def counted(fold, envelope):
        if not at_once[-1]:
            asyncio.get_running_loop().call_soon(at_once.append, 0)
        at_once[-1] += 1
        return apply(fold, envelope)

    with monkeypatch.context() as patch:
        patch.setattr(Fold, "apply", counted)
        snapshot = await wire.ask("get_run", run_id=run.id)
    assert snapshot == run.snapshot
    assert 0 < max(at_once) < 400
