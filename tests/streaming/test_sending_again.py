"""A client that lost an `ack` sends its command again."""

import asyncio

import pytest

from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.turns import settled, turn
from tests.support.waiting import Gate


async def test_the_same_start_is_the_same_run_while_it_runs_after_it_and_after_a_restart(
    serve, connect, database
):
    gate = Gate()
    model = ScriptedModel([gate, "Hello."])
    server = await serve({"chat": chat_graph(model)})
    request = {"message": "Hi", "run_id": "mine"}
    first = await (await connect(server)).start(**request)

    wire = await connect(server)
    during = await wire.start(**request)
    gate.open()
    await settled(wire, during)
    await server.restart()
    after = await turn(await connect(server), **request)

    assert first.thread_id == during.thread_id == after.thread_id
    assert after.events == during.events
    assert len(model.histories) == 1


@pytest.mark.parametrize("thread", [{}, {"thread_id": "t"}], ids=["new thread", "named thread"])
async def test_the_same_start_from_many_connections_at_once_is_one_run(
    serve, connect, database, thread
):
    server = await serve({"chat": chat_graph(ScriptedModel("Hello."))})
    wires = [await connect(server) for _ in range(8)]

    acks = await asyncio.gather(
        *(wire.ask("start", message="Hi", run_id="mine", **thread) for wire in wires)
    )

    assert acks == [acks[0]] * 8
    for listing in ("list_runs", "list_threads"):
        assert len((await wires[0].ask(listing))["items"]) == 1


async def test_the_order_of_a_requests_keys_does_not_make_it_another(wire_to):
    wire = await wire_to(chat_graph(ScriptedModel("Hello.")))

    first = await wire.ask("start", run_id="mine", message="Hi", metadata={"a": 1, "b": 2})
    again = await wire.ask("start", metadata={"b": 2, "a": 1}, message="Hi", run_id="mine")

    assert first == again


async def test_another_request_under_the_same_run_id_is_a_conflict(serve, connect):
    wire = await connect(await serve({"chat": chat_graph(ScriptedModel("Hello."))}))
    request = {"message": "Hi", "run_id": "mine", "thread_id": "t"}
    await turn(wire, **request)

    for change in ({"message": "Bye"}, {"thread_id": "u"}, {"context": {"a": 1}}):
        assert (await wire.refused("start", **request | change))["code"] == "conflict"
    assert [thread["thread_id"] for thread in (await wire.ask("list_threads"))["items"]] == ["t"]


async def test_a_refused_start_does_not_use_up_its_run_id(wire_to):
    gate = Gate()
    wire = await wire_to(chat_graph(ScriptedModel([gate, "Hello."])))
    busy = await wire.start(message="One", thread_id="t")
    request = {"message": "Two", "thread_id": "t", "run_id": "mine"}

    assert (await wire.refused("start", **request))["code"] == "thread_busy"
    gate.open()
    await busy.completed()

    assert (await turn(wire, **request)).id == "mine"


async def test_cancel_is_harmless_when_repeated_or_late(serve, connect):
    wire = await connect(await serve({"chat": chat_graph(ScriptedModel("Hi.", ["a ", Gate()]))}))
    completed = await turn(wire)
    stopped = await wire.start(message="Again")
    await stopped.shows("a ")

    await asyncio.gather(*(wire.ask("cancel", run_id=stopped.id) for _ in range(3)))
    await stopped.ended()

    for run, status in ((completed, "completed"), (stopped, "cancelled")):
        assert await wire.ask("cancel", run_id=run.id) == {"status": status}
        await settled(wire, run, status)
