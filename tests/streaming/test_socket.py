"""What is particular to the WebSocket."""

import json

import pytest

from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import settled, turn
from tests.support.waiting import Gate

START = ("start", {"message": "Hi", "run_id": "r", "thread_id": "t"})
TOO_SOON = ("start", {"message": "Too soon", "thread_id": "t"})


@pytest.fixture
def graph():
    return chat_graph(ScriptedModel("Hello."))


async def test_hello_comes_first_with_the_heartbeat_and_the_limits(wire_to, graph):
    wire = await wire_to(graph, heartbeat=7, max_subscriptions=12)

    assert wire.received[0]["event"] == "hello"
    assert (wire.hello["protocol"], wire.hello["heartbeat"]) == (1, 7)
    assert wire.hello["authenticated"] is True
    assert wire.hello["limits"]["max_subscriptions"] == 12


async def test_a_silent_run_is_kept_alive_by_pings(serve, connect):
    graph = chat_graph(ScriptedModel(["Wait. ", Gate()]))
    wire = await connect(await serve({"chat": graph}, heartbeat=0.3))
    await (await wire.start(message="Hi")).shows("Wait.")

    for _ in range(2):
        assert await wire.expect("ping", since=len(wire.received)) == {"event": "ping", "data": {}}


@pytest.mark.parametrize("command_id", ["a", "", 0, -5, 2**53])
async def test_an_id_comes_back_as_it_was_sent(wire_to, graph, command_id):
    wire = await wire_to(graph)

    reply = await wire.send_raw(json.dumps({"id": command_id, "command": "ping"}), command_id)

    assert reply == {"event": "ack", "id": command_id, "data": {}}


@pytest.mark.parametrize(
    "commands",
    [
        [START, ("get_run", {"run_id": "r"}), TOO_SOON],
        [START, TOO_SOON, ("cancel", {"run_id": "r"})],
    ],
    ids=["a read", "a cancel, which would wait for no read"],
)
async def test_commands_sent_without_waiting_take_effect_in_order(wire_to, database, commands):
    wire = await wire_to(chat_graph(ScriptedModel([Gate(), "Never."])))

    for number, (name, data) in enumerate(commands):
        await wire.socket.send_json({"id": number, "command": name, "data": data})
    await wire.expect("ack", "nack", id=len(commands) - 1)
    await wire.expect("created")

    replies = [(e["id"], e["event"]) for e in wire.received if e["event"] in ("ack", "nack")]
    assert replies == list(enumerate("nack" if each is TOO_SOON else "ack" for each in commands))
    names = [envelope["event"] for envelope in wire.received]
    assert names.index("ack") < names.index("created")


async def test_the_ack_of_a_cancel_precedes_the_events_that_it_causes(wire_to, database):
    wire = await wire_to(chat_graph(ScriptedModel(["a ", Gate()])))
    run = await wire.start(message="Hi")
    await run.shows("a ")

    ack = await wire.send("cancel", run_id=run.id)
    await settled(wire, run, "cancelled")

    cancelling = next(e for e in run.events if e["data"].get("status") == "cancelling")
    assert wire.position(ack) < wire.position(cancelling)


async def test_a_subscription_ends_with_its_run_and_frees_its_place(wire_to, graph):
    wire = await wire_to(graph, max_subscriptions=1)

    runs = [await turn(wire) for _ in range(3)]

    for run in runs:
        assert (await wire.subscribe(run.id)).snapshot["answer"] == "Hello."


async def test_a_server_that_stops_tells_its_sockets_to_reconnect(serve, open_wire, graph):
    server = await serve({"chat": graph})
    wire = await open_wire(server)

    await server.stop()

    assert await wire.closed() == 1012
