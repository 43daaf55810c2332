"""A restart keeps threads, logs and approvals, and leaves nothing stuck."""

from langgraph.types import interrupt

from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import ScriptedModel, echo
from tests.support.turns import answers, settled, turn
from tests.support.waiting import Gate


async def test_a_thread_goes_on_with_its_history(serve, connect, database):
    model = ScriptedModel(echo)
    server = await serve({"chat": chat_graph(model)})
    first = await turn(await connect(server), "One")

    await server.restart()
    second = await turn(await connect(server), "Two", thread_id=first.thread_id)

    assert [message.text for message in model.histories[1]] == ["One", "You said: One", "Two"]
    assert second.snapshot["parent_run_id"] == first.id


async def test_a_waiting_approval_can_still_be_answered(serve, connect, database):
    def ask(state):
        return {"messages": [("ai", f"Painted {interrupt('Which colour?')}.")]}

    server = await serve({"chat": chain(chat_node(ScriptedModel("Let me ask.")), ask)})
    before = await (await connect(server)).start(message="Paint it")
    [approval] = await before.waiting()

    await server.restart()
    wire = await connect(server)
    run = await wire.subscribe(before.id, after=0)
    assert run.events == before.events
    await wire.ask("resume", answers={approval["approval_id"]: "red"})
    await settled(wire, run)

    assert answers(run) == ["Let me ask.", "Painted red."]


async def test_a_run_cut_mid_answer_continues_and_so_does_its_queue(serve, connect, database):
    model = ScriptedModel(["A false st", Gate()], echo)
    server = await serve({"chat": chat_graph(model)}, drain_timeout=0.1)
    wire = await connect(server)
    cut = await wire.start(message="One", thread_id="t")
    queued = await wire.ask("start", message="Two", thread_id="t", if_busy="enqueue")
    await cut.shows("A false st")

    await server.restart()
    wire = await connect(server)

    for run_id, answer in ((cut.id, "You said: One"), (queued["run_id"], "You said: Two")):
        run = await wire.subscribe(run_id, after=0)
        await settled(wire, run)
        assert answers(run) == [answer]


async def test_a_thread_whose_graph_is_no_longer_served_can_be_read_and_freed(serve, open_wire):
    server = await serve({"old": chain(("ask", lambda state: interrupt("Well?")))})
    waiting = await (await open_wire(server)).start(message="Hi", thread_id="t")
    [asked] = await waiting.waiting()

    await server.restart({"new": chat_graph(ScriptedModel("Hello."))})
    wire = await open_wire(server)
    run = await wire.subscribe(waiting.id, after=0)
    assert "old" in (await wire.refused("resume", answers={asked["approval_id"]: 1}))["message"]
    await wire.ask("cancel", run_id=run.id)
    await settled(wire, run, "cancelled")

    assert len((await wire.ask("get_thread", thread_id="t"))["runs"]) == 1
    assert "old" in (await wire.refused("start", message="Hi", thread_id="t"))["message"]
