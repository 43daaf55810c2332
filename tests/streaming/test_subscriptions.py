"""Joining a run, leaving it, and joining it again."""

import asyncio

import pytest
from langgraph.config import get_stream_writer
from langgraph.types import interrupt

from runwire.delivery.subscription import Subscription
from runwire_protocol import Refusal, fold
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import answers, settled, turn
from tests.support.waiting import Gate, eventually


def names(run):
    return [envelope["event"] for envelope in run.envelopes]


async def test_joining_mid_answer_at_any_seq_gives_the_same_text(serve, connect, database):
    gates = [Gate() for _ in range(3)]
    model = ScriptedModel(["one ", gates[0], "two ", gates[1], "three ", gates[2], "four"])
    server = await serve({"chat": chat_graph(model)})
    first = await connect(server)
    run = await first.start(message="Count")
    for gate, word in zip(gates[:2], ("one", "two"), strict=True):
        await run.shows(word)
        gate.open()
    await run.shows("three")

    seen = len(run.events)
    late = {
        after: await (await connect(server)).subscribe(run.id, after)
        for after in (None, *range(seen + 1))
    }
    for joined in late.values():
        assert joined.all("synced") == [{"seq": seen, "status": "running"}]
    assert answers(late[None]) == ["one two three "]
    gates[2].open()
    await settled(first, run)

    assert answers(run) == ["one two three four"]
    for after, joined in late.items():
        await joined.next("done")
        assert joined.events == run.events[seen if after is None else after :]
    assert late[None].snapshot == run.snapshot


@pytest.mark.parametrize(("size", "reads"), [(10, 1), (100_000, 2)])
async def test_what_comes_during_a_slow_read_needs_no_other_unless_it_is_large(
    serve, connect, database, monkeypatch, size, reads
):
    speaking, ending, slow = Gate(), Gate(), Gate()

    async def speak(state):
        await speaking.wait()
        get_stream_writer()("x" * size)
        await ending.wait()

    server = await serve({"chat": chain(speak)})
    run = await (await connect(server)).start(message="Go")
    await run.next("node")
    read = Subscription._read

    async def read_slowly(subscription):
        found = await read(subscription)
        await slow.wait()
        return found

    monkeypatch.setattr(Subscription, "_read", read_slowly)
    joining = asyncio.create_task((await connect(server)).subscribe(run.id, after=0))
    await slow.reached()
    speaking.open()
    await run.next("progress")
    slow.open()
    late = await joining
    await late.next("progress")
    assert (late.events, slow.arrivals) == (run.events, reads)


async def test_joining_again_and_again_while_events_pour_in_misses_nothing(
    serve, connect, database
):
    joined_enough = asyncio.Event()

    async def pour(state):
        number = 0
        while not joined_enough.is_set():
            get_stream_writer()(number := number + 1)
            await asyncio.sleep(0.001)

    server = await serve({"chat": chain(pour)})
    run_id = (await (await connect(server)).ask("start", message="Go"))["run_id"]
    wire, log = await connect(server), []

    for _ in range(15):
        run = await wire.subscribe(run_id, after=len(log))
        await run.next("progress")
        log += run.events
        await wire.unsubscribe(run)
    joined_enough.set()
    last = await wire.subscribe(run_id, after=len(log))
    await last.next("done")
    log += last.events

    assert [envelope["seq"] for envelope in log] == list(range(1, len(log) + 1))
    assert fold(log) == await wire.ask("get_run", run_id=run_id)


async def test_a_refresh_before_the_first_token_shows_the_persons_own_message(serve, connect):
    server = await serve({"chat": chat_graph(ScriptedModel([Gate(), "Hello."]))})
    await (await connect(server)).ask("start", message="Anyone there?", thread_id="t")

    wire = await connect(server)
    [stored] = (await wire.ask("get_thread", thread_id="t"))["runs"]
    joined = await wire.subscribe(stored["run_id"])

    for snapshot in (stored, joined.snapshot):
        assert [(m["role"], m["text"]) for m in snapshot["messages"]] == [("user", "Anyone there?")]


async def test_a_run_outlives_its_connection(serve, connect):
    gate = Gate()
    server = await serve({"chat": chat_graph(ScriptedModel(["Before ", gate, "and after."]))})
    gone = await connect(server)
    run = await gone.start(message="Go")
    await run.shows("Before")
    await gone.close()

    gate.open()
    rest = await (await connect(server)).subscribe(run.id, after=run.seqs[-1])
    await rest.next("done")

    assert run.text + rest.text == "Before and after."


async def test_after_unsubscribe_nothing_more_comes_and_the_run_goes_on(serve, connect):
    gate = Gate()
    server = await serve({"chat": chat_graph(ScriptedModel(["Before ", gate, "and after."]))})
    wire = await connect(server)
    run = await wire.start(message="Go")
    await run.shows("Before ")

    await wire.unsubscribe(run)
    gate.open()
    await (await (await connect(server)).subscribe(run.id)).completed()
    await wire.ask("ping")

    assert run.text == "Before "


async def test_subscribing_again_replaces_the_subscription(serve, connect):
    gate = Gate()
    wire = await connect(await serve({"chat": chat_graph(ScriptedModel(["a ", gate, "b"]))}))
    run = await wire.start(message="Go")
    await run.shows("a ")

    again = await wire.subscribe(run.id, after=0)
    gate.open()

    await settled(wire, again)
    assert again.text == "a b"


async def test_subscribing_to_an_unknown_run_is_refused(serve, connect):
    wire = await connect(await serve({"chat": chat_graph(ScriptedModel("Hello."))}))

    with pytest.raises(Refusal, match="not_found"):
        await wire.subscribe("missing", after=0)


async def test_a_finished_run_can_be_joined_after_a_restart_with_any_cursor(
    serve, connect, database
):
    server = await serve({"chat": chat_graph(ScriptedModel("Hello there."))})
    run = await turn(await connect(server))
    last = run.seqs[-1]
    await server.restart()
    wire = await connect(server)

    for after in range(last + 1):
        joined = await wire.subscribe(run.id, after)
        assert names(joined) == [*run.names[after:], "synced"]
        assert joined.events == run.events[after:]
        assert joined.all("synced") == [{"seq": last, "status": "completed"}]
    for after in (None, last + 1, 2**53):
        joined = await wire.subscribe(run.id, after)
        assert names(joined) == ["snapshot", "synced"]
        assert joined.snapshot == run.snapshot


async def test_a_cursor_beyond_a_live_runs_log_is_reset_by_a_snapshot(serve, connect):
    gate = Gate()
    server = await serve({"chat": chat_graph(ScriptedModel(["a ", gate, "b"]))})
    run = await (await connect(server)).start(message="Go")
    await run.shows("a ")

    joined = await (await connect(server)).subscribe(run.id, after=999)
    gate.open()

    assert await joined.ended() == await run.completed()


async def test_a_subscriber_that_falls_behind_gets_everything_from_the_log(serve, connect):
    async def pour(state):
        for number in range(300):
            get_stream_writer()({"number": number, "padding": "x" * 5000})
            await asyncio.sleep(0)

    server = await serve({"chat": chain(pour)}, max_unsent_bytes=1)

    live = await turn(await connect(server))
    replayed = await (await connect(server)).subscribe(live.id, after=0)

    assert [data["number"] for data in live.all("progress")] == list(range(300))
    assert replayed.events == live.events


async def test_events_expire_after_their_run_ends_and_the_snapshot_stays(serve, connect, database):
    graphs = {
        "chat": chat_graph(ScriptedModel("Hello.")),
        "ask": chain(("ask", lambda state: interrupt("Well?"))),
    }
    wire = await connect(await serve(graphs, retention=1, poll_interval=0.05))
    waiting = await wire.start(graph="ask", message="Hi")
    await waiting.waiting()
    ended = await wire.start(graph="chat", message="Hi")
    snapshot = await ended.completed()

    async def expired():
        return names(await wire.subscribe(ended.id, after=0)) == ["snapshot", "synced"]

    await eventually(expired, "the events to expire")

    assert (await wire.subscribe(ended.id, after=1)).snapshot == snapshot
    [kept] = (await wire.ask("get_thread", thread_id=ended.thread_id))["runs"]
    assert kept["messages"] == snapshot["messages"]
    assert (await wire.subscribe(waiting.id, after=0)).seqs == list(
        range(1, waiting.snapshot["seq"] + 1)
    )


async def test_a_crowd_that_asks_at_once_each_get_their_own_run(serve, connect, database):
    server = await serve({"chat": chat_graph(ScriptedModel("Hello"))})
    wires = [await connect(server) for _ in range(12)]
    ids = [(await turn(wire, "Hi")).id for wire in wires]
    found = [wire.ask("get_run", run_id=run_id) for wire, run_id in zip(wires, ids, strict=True)]
    missing = [wire.refused("get_run", run_id="none") for wire in wires]
    replies = await asyncio.gather(*found, *missing)
    assert [each.get("run_id") for each in replies[:12]] == ids
    assert {each["code"] for each in replies[12:]} == {"not_found"}
