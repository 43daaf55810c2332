"""Following runs."""

import asyncio
import tracemalloc
from contextlib import aclosing

import pytest
from langgraph.config import get_stream_writer
from langgraph.graph.ui import push_ui_message

from runwire.client import Client, Refusal
from runwire_protocol import fold
from tests.client.graphs import asking, echoing, is_gapless, read, saying, text_of
from tests.support.graphs import chain
from tests.support.waiting import Gate, eventually

MIB = 1 << 20


def reporting(times, size, gate=None):
    async def report(state):
        for step in range(times):
            get_stream_writer()({"step": step, "filler": "x" * size})
            await asyncio.sleep(0)
        if gate:
            await gate.wait()

    return chain(report).compile()


def steps_of(envelopes):
    return [e["data"]["step"] for e in envelopes if e["event"] == "progress"]


async def test_a_run_gives_its_events_in_order_and_folds_them(serve, client_of):
    client = await client_of(await serve({"chat": echoing()}))

    run = await client.start("Hello")
    envelopes = await read(run)

    assert is_gapless(envelopes)
    assert (envelopes[0]["event"], envelopes[-1]["event"]) == ("created", "done")
    assert text_of(envelopes) == "You said: Hello"
    assert run.snapshot == fold(envelopes) == await client.get_run(run.run_id)
    assert repr(run) == f"<Run {run.run_id} completed>"


async def test_fifty_runs_share_one_socket(serve, proxy, client_of):
    relay = await proxy(await serve({"chat": echoing()}))
    client = await client_of(relay)

    runs = await asyncio.gather(*(client.start(f"number {n}") for n in range(50)))
    streams = await asyncio.gather(*map(read, runs))

    assert [text_of(stream) for stream in streams] == [f"You said: number {n}" for n in range(50)]
    assert all(map(is_gapless, streams))
    assert relay.connections == 1


async def test_the_snapshot_is_live_though_nobody_reads(serve, client_of):
    client = await client_of(await serve({"chat": saying("So far ", Gate(), "so good")}))

    run = await client.start("Hello")

    assert run.snapshot["messages"][0]["text"] == "Hello"
    await eventually(lambda: run.snapshot["messages"][-1]["text"] == "So far ")
    assert run.status == "running"


async def test_a_second_loop_goes_on_where_the_first_stopped(serve, client_of):
    client = await client_of(await serve({"chat": echoing()}))
    run = await client.start("Hello")

    first, second = await read(run, until="token"), await read(run)

    assert is_gapless(first + second)
    assert second[-1]["event"] == "done"
    assert await read(run) == []


async def test_waiting_stops_at_a_pause_but_not_at_one_already_answered(serve, client_of):
    client = await client_of(await serve({"ask": asking()}))
    run = await client.start("Hello")

    assert (await run.wait())["status"] == "waiting"
    assert (await run.wait())["status"] == "waiting"
    [approval] = run.approvals
    assert await client.resume({approval["approval_id"]: None}) == run.run_id

    assert (await run.wait())["answer"] == "Got None."
    assert run.approvals == []


async def test_waiting_after_a_cancel_gives_the_ending(serve, client_of):
    client = await client_of(await serve({"ask": asking()}))
    run = await client.start("Hello")
    await run.wait()

    await run.cancel()

    assert (await run.wait())["status"] == "cancelled"
    assert await run.cancel() == "cancelled"


async def test_subscribing_gives_a_snapshot_and_then_what_follows(serve, client_of):
    gate = Gate()
    server = await serve({"chat": saying("So far ", gate, "so good")})
    started = await (await client_of(server)).start("Hello")
    await eventually(lambda: started.snapshot["messages"][-1]["text"] == "So far ")

    run = await (await client_of(server)).subscribe(started.run_id)
    gate.open()
    first, *later = await read(run)

    assert first["event"] == "snapshot"
    assert first["data"]["messages"][-1]["text"] == "So far "
    assert text_of(later) == "so good"
    assert run.snapshot == await started.wait()


async def test_subscribing_after_any_cursor_gives_exactly_the_rest(serve, client_of):
    client = await client_of(await serve({"chat": echoing()}))
    started = await client.start("Hello")
    envelopes = await read(started)

    for after in range(len(envelopes) + 1):
        run = await client.subscribe(started.run_id, after=after)
        assert run.snapshot == started.snapshot
        assert await read(run) == envelopes[after:]

    beyond = await client.subscribe(started.run_id, after=len(envelopes) + 1)
    assert [envelope["event"] for envelope in await read(beyond)] == ["snapshot"]


async def test_subscriptions_to_one_run_do_not_disturb_each_other(serve, client_of):
    gate = Gate()
    client = await client_of(await serve({"chat": saying("So far ", gate, "so good")}))
    started = await client.start("Hello")
    await gate.reached()

    again, leaving, late = await asyncio.gather(
        client.subscribe(started.run_id, after=0),
        client.subscribe(started.run_id, after=1),
        client.subscribe(started.run_id),
    )
    await leaving.unsubscribe()
    gate.open()

    assert await read(again) == await read(started)
    assert await late.wait() == again.snapshot == await client.get_run(started.run_id)
    assert "done" not in [envelope["event"] for envelope in await read(leaving)]


async def test_unsubscribing_frees_the_subscription_and_leaves_the_run(serve, client_of):
    client = await client_of(await serve({"ask": asking()}, max_subscriptions=1))
    first = await client.start("Hello")
    await first.wait()
    reading = asyncio.create_task(read(first))

    await first.unsubscribe()

    assert (await reading)[-1]["data"]["status"] == "waiting"
    assert (await (await client.start("Hello")).wait())["status"] == "waiting"
    assert (await client.get_run(first.run_id))["status"] == "waiting"


@pytest.mark.parametrize("ended", [True, False])
async def test_an_unread_run_is_not_kept_in_memory_and_can_still_be_read(serve, client_of, ended):
    gate = Gate()
    client = await client_of(await serve({"report": reporting(200, 50_000, gate)}))

    tracemalloc.start()
    try:
        run = await client.start("Go")
        await eventually(lambda: run.snapshot.get("progress", {}).get("step") == 199)
        by_the_client = tracemalloc.Filter(True, "*/runwire/client/*")
        held = tracemalloc.take_snapshot().filter_traces([by_the_client])
    finally:
        tracemalloc.stop()
    gate.open()
    if ended:
        await run.wait()
    envelopes = await read(run)

    assert 0 < sum(trace.size for trace in held.traces) < 3 * MIB, "of 10 MB sent"
    assert steps_of(envelopes) == list(range(200))
    assert is_gapless(envelopes)


async def test_a_slow_reader_misses_nothing(serve, client_of):
    client = await client_of(await serve({"report": reporting(100, 20_000)}))
    run = await client.start("Go")

    async with aclosing(aiter(run)) as reader:
        envelopes = [await anext(reader)]
        await run.wait()
        envelopes += [envelope async for envelope in reader]

    assert steps_of(envelopes) == list(range(100))


async def test_a_snapshot_may_be_larger_than_any_event(serve, client_of):
    async def draw(state):
        for name in "abc":
            push_ui_message(name, {"filler": "x" * 3 * MIB}, state_key=None)

    client = await client_of(await serve({"draw": chain(draw).compile()}))
    run = await client.start("Go")
    await run.wait()

    snapshot = (await client.subscribe(run.run_id)).snapshot

    assert sum(len(ui["props"]["filler"]) for ui in snapshot["ui"]) == 9 * MIB


async def test_closing_fails_those_who_wait_and_leaves_the_run(serve, client_of):
    gate = Gate()
    server = await serve({"chat": saying(gate, "Done")})
    async with Client(server.url) as client:
        run = await client.start("Hello")
        waiters = asyncio.gather(run.wait(), read(run), return_exceptions=True)
    gate.open()

    assert [repr(error) for error in await waiters] == [
        "ConnectionError('the client is closed')"
    ] * 2
    with pytest.raises(ConnectionError, match="closed"):
        await client.ping()
    rejoined = await (await client_of(server)).subscribe(run.run_id)
    assert (await rejoined.wait())["answer"] == "Done"


async def test_a_run_deleted_while_the_client_was_away_raises(serve, proxy, client_of, link):
    server = await serve({"ask": asking()})
    relay = await proxy(server)
    run = await (await client_of(relay, on_connection=link)).start("Hello")
    await run.wait()
    relay.refusing = True
    relay.cut()
    await link.lost()

    other = await client_of(server)
    await other.cancel(run.run_id)
    await (await other.subscribe(run.run_id)).wait()
    await other.delete_thread(run.thread_id)
    relay.refusing = False

    with pytest.raises(Refusal, match="not_found"):
        await read(run)
