"""Several processes on one PostgreSQL database."""

import asyncio
import json
import signal
from functools import partial

import pytest

from runwire.delivery.topics import QUEUE
from runwire.store.notifications import channel_of
from tests.recovery.databases import connected, rows
from tests.recovery.fault_cases import APPROVE, LEASE, REJECT, STORY, Cases, cards
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.services import pgbouncer, redis
from tests.support.turns import answers, settled, turn
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

anywhere = Cases()
taken_over = Cases()


async def _together(*launching):
    servers = [await launch for launch in launching]
    await asyncio.gather(*(server.healthy() for server in servers))
    return servers


@pytest.mark.parametrize("route", ["direct", "pooled", "pooled, with Redis"])
async def test_any_server_takes_any_command(
    start_server, postgres, postgres_url, route, stack, play, open_wire, http
):
    """The poll is too slow to help, so it all comes by notification. The database starts empty."""
    url, bus = postgres_url, ()
    if "pooled" in route:
        url, bus = await stack.enter_async_context(pgbouncer(postgres, url)), ("--bus", url)
    if "Redis" in route:
        bus += ("--bus", await stack.enter_async_context(redis()))
    launch = partial(start_server, *bus, database=url, wait=False, poll_interval=600, lease=15)
    here, there, worker = await _together(*(launch("--role", r) for r in ("web", "web", "worker")))

    async def from_both(case, thread):
        await case(thread, await open_wire(there), await open_wire(there, "sse"))

    await play({name: partial(from_both, case) for name, case in anywhere.items()}, here, None)

    assert ["leg_ended" in each.log for each in (here, there, worker)] == [False, False, True]
    for path, status in (("/ready", 200), ("/ws", 404)):
        async with http.get(worker.url + path) as response:
            assert response.status == status
    if "pooled" in route:
        assert rows(url, "SHOW idle_in_transaction_session_timeout") == [("0",)]


@anywhere
async def a_run_is_followed_from_another_server(thread, socket, stream):
    run = await thread.start("story", until="middle")
    others = [await wire.subscribe(run.id, after=0) for wire in (socket, stream)]
    for other in others:
        await other.shows("Then came ")
    thread.release("middle")
    await thread.settled(run)
    for other in others:
        await other.completed()
        assert other.events == run.events


@anywhere
async def a_watch_hears_of_runs_on_other_servers(thread, socket, stream):
    watches = [await wire.watch(thread_id=thread.thread_id) for wire in (socket, stream)]
    run = await thread.start("careful", "pay")
    [asked] = await run.waiting()
    for watch in watches:
        [card] = (await watch.sees(run.id, "waiting"))["approvals"]
        assert card["approval_id"] == asked["approval_id"]
    await thread.answer(asked, APPROVE)
    for watch in watches:
        assert (await watch.sees(run.id, "completed"))["approvals"] == []


@anywhere
async def opposite_answers_to_two_servers_make_one_decision(thread, socket, _):
    payments = 0
    for number in range(6):
        run = await thread.start("careful", "pay")
        [asked] = await run.waiting()
        wires = (thread.wire, socket) if number % 2 else (socket, thread.wire)
        approval, rejection = await asyncio.gather(
            wires[0].send("resume", answers={asked["approval_id"]: APPROVE}),
            wires[1].send("resume", answers={asked["approval_id"]: REJECT}),
        )
        approved = approval["event"] == "ack"
        assert (rejection if approved else approval)["data"]["code"] == "already_decided"
        await thread.settled(run)
        [decision] = run.all("decision")
        assert decision["verdicts"] == ["approved" if approved else "rejected"]
        payments += approved
        assert thread.count("paid") == payments


@anywhere
async def one_start_sent_to_two_servers_makes_one_run(thread, socket, _):
    run, same = await asyncio.gather(
        thread.start("chat", run_id="once"),
        socket.start(graph="chat", thread_id=thread.thread_id, message="Hi", run_id="once"),
    )
    assert await thread.settled(run) == await settled(socket, same)
    assert thread.count("opening") == 1


@anywhere
async def a_cancel_reaches_the_server_that_executes(thread, _, stream):
    run = await thread.start("chat", until="opening")
    await run.shows("Once upon ")
    await stream.ask("cancel", run_id=run.id)
    await thread.settled(run, "cancelled")
    assert await thread.history() == ["Hi", "Once upon "]


@anywhere
async def a_thread_is_deleted_from_another_server(thread, socket, _):
    run = await thread.start("chat", until="opening")
    await socket.ask("delete_thread", thread_id=thread.thread_id)
    assert (await thread.wire.refused("get_run", run_id=run.id))["code"] == "not_found"


@anywhere
async def a_notification_that_cannot_be_read_is_passed_over(thread, socket, _):
    for payload in ("not JSON", "{}", '["node", true, [[], 7]]'):
        rows(thread.server.database, f"NOTIFY {channel_of(QUEUE)}, '{payload}'")
    await thread.settled(await thread.start("chat"))


async def test_without_notifications_everything_only_comes_later(
    start_server, postgres, postgres_url, play, open_wire
):
    """Each server listens in another database, where nothing is ever said."""
    launch = partial(
        start_server, "--bus", postgres.create_database(), database=postgres_url, wait=False
    )
    web, _ = await _together(launch("--role", "web"), launch("--role", "worker"))

    async def from_both(case, thread):
        await case(thread, await open_wire(web), await open_wire(web, "sse"))

    await play({name: partial(from_both, case) for name, case in anywhere.items()}, web, None)


async def test_a_leg_that_a_claim_found_locked_does_not_wait_for_the_poll(
    start_server, postgres_url, open_wire
):
    """A refused command holds its thread's lock for a moment, and then notifies nobody."""
    launch = partial(start_server, database=postgres_url, poll_interval=600)
    wire = await open_wire(await launch("--role", "web"))
    run = await wire.start(graph="chat", thread_id="locked", message="Hi")
    with connected(postgres_url) as sql:
        sql.exec_driver_sql("SELECT FROM runwire_threads FOR UPDATE")
        await launch("--role", "worker")
        await turn(wire, graph="chat")
        assert run.names == ["created"]
    await settled(wire, run)


async def test_a_server_claims_only_the_graphs_that_it_serves(
    start_server, serve, postgres_url, open_wire
):
    wire = await open_wire(await start_server("--role", "web", database=postgres_url))
    await serve({"chat": chat_graph(ScriptedModel("Hello."))}, database=postgres_url)
    run = await wire.start(graph="story", message="Hi")
    await turn(wire, graph="chat")
    assert run.names == ["created"]
    await start_server("--role", "worker", database=postgres_url)
    await settled(wire, run)


async def test_a_server_frozen_past_its_lease_is_replaced_and_changes_nothing_when_it_thaws(
    start_server, postgres_url, play
):
    frozen = await start_server(database=postgres_url)

    async def freeze():
        other = await start_server(database=postgres_url)
        frozen.signal(signal.SIGSTOP)
        play.points.release_all()
        return other

    async def thaw():
        frozen.signal(signal.SIGCONT)
        await eventually(lambda: frozen.log.count("lease_lost") == len(taken_over), "it to notice")
        return frozen

    interludes = iter([freeze, thaw])
    await play(taken_over, frozen, lambda: next(interludes)())


async def _unchanged_by_the_thaw(thread, run):
    history = await thread.history()
    assert (await thread.interlude(run)).events == run.events
    assert await thread.history() == history
    await thread.takes_another_turn()


@taken_over
async def an_answer(thread):
    run = await thread.interlude(await thread.start("story", until="middle"))
    await thread.settled(run)
    assert answers(run) == STORY
    await _unchanged_by_the_thaw(thread, run)


@taken_over
async def a_tool(thread):
    run = await thread.interlude(await thread.start("agent", "pay", until="paid"))
    await thread.lost(run)
    await _unchanged_by_the_thaw(thread, run)
    assert (cards(run), thread.count("paid")) == ([("pay", "unknown")], 1)


@taken_over
async def a_checkpoint_that_was_about_to_be_written(thread):
    run = await thread.interlude(await thread.start("agent", "pay", until="before write 5"))
    await run.ended()
    await _unchanged_by_the_thaw(thread, run)
    assert thread.count("paid") <= 1


@taken_over
async def a_cancel_that_the_frozen_server_never_hears(thread):
    run = await thread.interlude(await thread.start("agent", "pay", until="calling"))
    await thread.wire.ask("cancel", run_id=run.id)
    await thread.settled(run, (await run.ended())["status"])
    payments = thread.count("paid")
    await _unchanged_by_the_thaw(thread, run)
    assert thread.count("paid") == payments


async def test_a_server_that_is_slow_or_blocks_the_loop_keeps_its_lease(
    start_server, postgres_url, open_wire, points
):
    launch = partial(start_server, database=postgres_url, wait=False)
    web, worker = await _together(launch("--role", "web"), launch("--role", "worker"))
    wire = await open_wire(web)
    points.hold("slow", "opening")
    slow = await wire.start(graph="chat", thread_id="slow", message="Hi")
    await slow.shows("Once upon ")
    blocking = await wire.start(graph="blocks", thread_id="blocking", message=str(2.5 * LEASE))
    await settled(wire, blocking)
    points.release_all()
    await settled(wire, slow)

    assert (points.count("slow", "opening"), points.count("blocking", "blocking")) == (1, 1)
    assert "leg_recovered" not in web.log + worker.log
    reports = [json.loads(line) for line in worker.log.splitlines() if "loop_blocked" in line]
    assert ("block", blocking.id) in [(each.get("node"), each.get("run_id")) for each in reports]
