"""Lost sockets, restarts, limits and servers that aren't there."""

import asyncio
import itertools
from contextlib import suppress

import pytest
from websockets.asyncio.client import connect as websocket_to
from websockets.asyncio.server import serve as websocket_server
from websockets.exceptions import ConnectionClosed

from benchmarks.ports import free_port
from runwire.client import Client, OutcomeUnknown, Refusal
from runwire.client.backoff import FIRST, LONGEST, backoff
from tests.client.graphs import asking, echoing, is_gapless, read, saying, text_of
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import ScriptedModel, echo
from tests.support.waiting import Gate, eventually


async def test_a_command_written_to_a_dead_socket_is_sent_again_and_makes_one_run(
    serve, proxy, client_of, link
):
    model = ScriptedModel(echo)
    relay = await proxy(await serve({"chat": chat_graph(model)}, heartbeat=0.3))
    client = await client_of(relay, on_connection=link)

    relay.black_hole()
    run = await client.start("Hello")

    assert text_of(await read(run)) == "You said: Hello"
    assert link.changes[:3] == [True, False, True]
    assert len((await client.list_runs())["items"]) == len(model.histories) == 1


async def test_a_start_whose_ack_is_lost_makes_one_run(serve, proxy, client_of):
    model = ScriptedModel(echo)
    relay = await proxy(await serve({"chat": chat_graph(model)}))
    client = await client_of(relay)

    relay.cut_after(0)
    envelopes = await read(await client.start("Hello"))

    assert relay.connections == 2
    assert is_gapless(envelopes)
    assert len((await client.list_runs())["items"]) == len(model.histories) == 1


async def test_an_answer_whose_ack_is_lost_is_taken_once(serve, proxy, client_of):
    relay = await proxy(await serve({"ask": asking()}))
    client = await client_of(relay)
    run = await client.start("Hello")
    await run.wait()

    relay.cut_after(0)
    await client.resume({run.approvals[0]["approval_id"]: "red"})

    assert [envelope["event"] for envelope in await read(run)].count("decision") == 1
    assert (run.snapshot["answer"], relay.connections) == ("Got 'red'.", 2)


async def test_a_state_update_whose_ack_is_lost_is_not_applied_twice(serve, proxy, client_of):
    relay = await proxy(await serve({"chat": echoing()}))
    client = await client_of(relay)
    run = await client.start("Hello")
    await run.wait()
    await client.ping()

    relay.cut_after(0)
    with pytest.raises(OutcomeUnknown, match="update_state"):
        await client.update_state(run.thread_id, {"messages": [["user", "Once"]]})

    messages = (await client.get_state(run.thread_id))["values"]["messages"]
    assert [message["content"] for message in messages].count("Once") == 1


async def test_commands_given_while_offline_wait_and_keep_their_order(
    serve, proxy, client_of, link
):
    relay = await proxy(await serve({"chat": echoing()}))
    client = await client_of(relay, on_connection=link)
    old = await client.start("Hello")
    await old.wait()
    relay.refusing = True
    relay.cut()
    await link.lost()

    deleting = asyncio.create_task(client.delete_thread(old.thread_id))
    starts = asyncio.gather(*(client.start(m, thread_id="t", if_busy="enqueue") for m in "abc"))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.start("given up"), 0.01)
    relay.refusing = False
    await deleting
    await (await starts)[-1].wait()

    turns = (await client.get_thread("t"))["runs"]
    assert [turn["messages"][0]["text"] for turn in turns] == ["a", "b", "c"]
    assert len((await client.list_runs())["items"]) == 3


async def test_a_quiet_run_does_not_pass_for_a_dead_socket(serve, client_of, link):
    async def think(state):
        await asyncio.sleep(2.5)

    server = await serve({"slow": chain(think).compile()}, heartbeat=1)
    run = await (await client_of(server, on_connection=link)).start("Hello")

    assert (await run.wait())["status"] == "completed"
    assert link.changes == [True]


async def test_runs_and_commands_carry_on_across_a_restart(serve, client_of, link):
    gate = Gate()
    first, second = ScriptedModel(["One ", gate, "two. "]), ScriptedModel("Three.")
    steps = chain(("first", chat_node(first)), ("second", chat_node(second))).compile()
    server = await serve({"steps": steps, "ask": asking()}, drain_timeout=0.1)
    client = await client_of(server, on_connection=link)
    streaming, waiting = [await client.start("Hello", graph=name) for name in ("steps", "ask")]
    before = await read(streaming, until="token")
    await waiting.wait()

    await server.stop()
    await link.lost()
    answering = asyncio.create_task(client.resume({waiting.approvals[0]["approval_id"]: "red"}))
    gate.open()
    await server.start()
    await answering

    assert is_gapless(before + await read(streaming))
    assert [m["text"] for m in streaming.snapshot["messages"]] == ["Hello", "One two. ", "Three."]
    assert (await waiting.wait())["answer"] == "Got 'red'."


async def test_a_start_during_a_drain_waits_for_the_next_server(serve, client_of):
    gate = Gate()
    server = await serve({"slow": saying(gate, "Done"), "chat": echoing()}, drain_timeout=30)
    client = await client_of(server)
    await client.start("Hello", graph="slow")
    await gate.reached()
    restarting = asyncio.create_task(server.restart())
    await asyncio.sleep(0)

    starting = asyncio.create_task(client.start("Hello", graph="chat"))
    await asyncio.sleep(0)
    await client.ping()
    assert not starting.done()
    gate.open()
    await restarting

    assert (await (await starting).wait())["answer"] == "You said: Hello"


async def test_events_that_expired_meanwhile_come_as_a_snapshot(serve, proxy, client_of, link):
    gate = Gate()
    server = await serve({"chat": saying("A ", gate, "B")}, retention=0.01, poll_interval=0.05)
    relay, other = await proxy(server), await client_of(server)
    run = await (await client_of(relay, on_connection=link)).start("Hello")
    await read(run, until="token")
    relay.refusing = True
    relay.cut()
    await link.lost()

    async def expired():
        return (await read(await other.subscribe(run.run_id, after=0)))[0]["event"] == "snapshot"

    gate.open()
    await eventually(expired)
    relay.refusing = False

    assert (await read(run))[-1]["event"] == "snapshot"
    assert run.snapshot["answer"] == "A B"


async def test_a_rate_limit_slows_resubscribing_but_loses_no_run(serve, proxy, client_of):
    gate = Gate()
    server = await serve({"chat": saying(gate, "Done")}, command_rate=20, command_burst=2)
    relay = await proxy(server)
    client = await client_of(relay)
    runs = await asyncio.gather(*(client.start("Hello") for _ in range(8)))

    relay.cut()
    gate.open()

    assert [text_of(await read(run)) for run in runs] == ["Done"] * 8


async def test_a_command_past_the_size_limit_is_refused_and_the_socket_stays(
    serve, client_of, link
):
    server = await serve({"chat": echoing()}, max_command_bytes=1000)
    client = await client_of(server, on_connection=link)

    refusals = []
    for size in itertools.count(1000, -1):
        try:
            run = await client.start("x" * size)
            break
        except Refusal as refusal:
            refusals.append(refusal.message)

    assert refusals[-1] == "start takes 1,001 bytes, more than the server's limit of 1,000"
    assert (await run.wait())["status"] == "completed"
    assert link.changes == [True]


async def test_a_command_too_large_for_a_proxy_is_not_sent_for_ever(serve):
    server = await serve({"chat": echoing()})

    async def pump(source, sink):
        async for frame in source:
            await sink.send(frame)

    async def relay(near):
        async with websocket_to(server.ws_url) as far:
            back = asyncio.create_task(pump(far, near))
            with suppress(ConnectionClosed):
                await pump(near, far)
            back.cancel()
            await asyncio.gather(back, return_exceptions=True)

    async with (
        websocket_server(relay, "127.0.0.1", port := free_port(), max_size=1000),
        Client(f"ws://127.0.0.1:{port}") as client,
    ):
        small, large = await asyncio.gather(
            client.start("Hello"), client.start("x" * 2000), return_exceptions=True
        )

        assert "more than the connection carries" in large.message
        assert (await small.wait())["answer"] == "You said: Hello"


@pytest.mark.parametrize("form", ["http://{}", "http://{}/", "ws://{}/ws", " ws://{}\n"])
async def test_the_address_is_the_servers_or_its_sockets(serve, form):
    server = await serve({"chat": echoing()})

    async with Client(form.format(f"127.0.0.1:{server.port}")) as client:
        assert len((await client.list_graphs())["items"]) == 1


@pytest.mark.parametrize("url", ["", "localhost:8080", "ftp://localhost", "http://localhost:port"])
def test_anything_else_is_no_address(url):
    with pytest.raises(ValueError, match="not an address"):
        Client(url)


async def test_a_server_that_is_not_there_fails_at_once(serve):
    server = await serve({"chat": echoing()})

    for url, cause in [(f"http://127.0.0.1:{free_port()}", "Errno"), (f"{server.url}/no", "404")]:
        with pytest.raises(ConnectionError, match=f"cannot connect to ws://127.*{cause}"):
            await Client(url).__aenter__()


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [
        ("Welcome!", "not a Runwire server"),
        ('{"type": "hi"}', "not a Runwire server"),
        ('[{"event": "hello", "data": {"protocol": 2}}]', "speaks protocol 2"),
    ],
)
async def test_another_kind_of_server_is_named_as_such(greeting, cause):
    async def greet(socket):
        await socket.send(greeting)
        await socket.wait_closed()

    async with websocket_server(greet, "127.0.0.1", port := free_port()):
        with pytest.raises(ConnectionError, match=cause):
            await Client(f"ws://127.0.0.1:{port}").__aenter__()


def test_delays_grow_to_a_ceiling_and_differ_between_clients():
    ours, theirs = (list(itertools.islice(backoff(), 20)) for _ in range(2))

    assert ours[0] <= FIRST
    assert ours[:7] == sorted(ours[:7])
    assert all(LONGEST / 2 <= delay <= LONGEST for delay in ours[7:])
    assert not set(ours) & set(theirs)
