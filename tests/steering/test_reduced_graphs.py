"""Faults that `test_random_graphs.py` has found, each in the smallest graph that shows it."""

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.types import interrupt

from runwire.graphs.tools import tool_results
from runwire.runs.gathering import Gathering
from tests.steering.actions import APPROVE, REJECT, answer, decisions, noted, paused, said
from tests.steering.graphs import EMAIL, REFUND, side_by_side, steps
from tests.steering.random_turns import copied
from tests.support.graphs import chain
from tests.support.model import Call, ScriptedModel
from tests.support.turns import settled
from tests.support.waiting import Gate, eventually


@tool
async def confirm():
    """Ask first."""
    return interrupt("Sure?")


def statuses(snapshot):
    return sorted((card["name"], card["status"]) for card in snapshot["tools"])


async def test_a_call_that_ended_before_its_sibling_was_answered_has_one_card(wire_to, shop):
    model = ScriptedModel([Call("confirm"), Call("lookup", {"order": "A1"})], "Done.")
    wire = await wire_to(chain(("agent", create_agent(model, [confirm, *shop.tools]))).compile())
    run, [card] = await paused(wire)
    await answer(wire, card, "yes")

    assert statuses(await settled(wire, run)) == [("confirm", "done"), ("lookup", "done")]


async def test_a_tool_gets_its_answer_though_its_node_calls_the_model_again(wire_to):
    model = ScriptedModel(Call("confirm"))

    async def both(state):
        reply = await model.ainvoke(state["messages"])
        return {"messages": [reply, await confirm.ainvoke(reply.tool_calls[0])]}

    wire = await wire_to(chain(both).compile())
    run, [card] = await paused(wire)
    await answer(wire, card, "yes")
    await run.until(lambda: run.all("done") or len(run.all("interrupt")) > 1)

    assert len(run.all("interrupt")) == 1
    assert statuses(await settled(wire, run)) == [("confirm", "done")]


async def test_a_result_leaves_alone_the_card_of_a_parallel_call_with_the_same_id(wire_to):
    gate = Gate()

    async def other(state):
        await gate.wait()
        call = AIMessage("", tool_calls=[{"id": "call_0", "name": "other", "args": {}}])
        return {"messages": [call, ToolMessage("ok", tool_call_id="call_0")]}

    agent = create_agent(ScriptedModel(Call("confirm", id="call_0"), "Done."), [confirm])
    wire = await wire_to(side_by_side(("agent", agent), ("other", other)))
    run = await wire.start(message="Hi")
    await run.next("tool", status="waiting")
    gate.open()
    [card] = await run.waiting()
    assert statuses(run.snapshot) == [("confirm", "waiting")]

    await answer(wire, card, "yes")
    assert statuses(await settled(wire, run)) == [("confirm", "done")]


async def test_a_kill_between_a_tools_result_and_its_cards_event_leaves_the_card_done(
    serve, open_wire, shop, monkeypatch, sqlite_url
):
    """Only a stock checkpointer can have a task's result without its events."""
    monkeypatch.setattr(Gathering, "seconds", lambda _: 600)  # Only what is waited for is stored.
    gate = Gate()

    async def pay(state):
        await shop.tools[0].ainvoke({"amount": 5})
        return {"notes": ["paid"]}

    async def slow(state):
        await gate.wait()

    graphs = {"chat": side_by_side(("pay", pay), ("slow", slow))}
    server = await serve(graphs, drain_timeout=0.001, checkpointer=sqlite_url)
    wire = await open_wire(server)
    run = await wire.start(message="Hi")

    async def is_saved():
        state = await wire.ask("get_state", thread_id=run.thread_id)
        return shop.done and state["next"] == ["slow"]

    await eventually(is_saved)
    server.settings["database"] = server.settings["checkpointer"] = copied(sqlite_url)
    await server.stop()
    monkeypatch.undo()
    gate.open()
    await server.start()

    wire = await open_wire(server)
    run = await wire.subscribe(run.id, after=0)
    assert statuses(await settled(wire, run)) == [("refund", "done")]


async def test_a_stopped_retry_does_not_deny_what_the_failed_run_may_have_done(
    serve, open_wire, shop
):
    shop.gates["refund"] = gate = Gate()
    agent = shop.agent(ScriptedModel(REFUND, "Done."), "batched")
    server = await serve({"chat": agent}, drain_timeout=0.001)
    wire = await open_wire(server)
    run, cards = await paused(wire)
    await wire.ask("resume", answers=decisions(cards, refund=APPROVE))
    await gate.reached()
    await server.restart()
    wire = await open_wire(server)
    await settled(wire, await wire.subscribe(run.id, after=0), "failed")

    retry = await wire.start("retry", from_run_id=run.id)
    await retry.waiting()
    await wire.ask("cancel", run_id=retry.id)
    await settled(wire, retry, "cancelled")

    assert (await said(wire, retry))[-1] == ("tool", tool_results.UNKNOWN)


async def test_a_retry_does_not_use_an_approval_again_in_an_agent_that_a_tool_runs(wire_to, shop):
    shop.faults["refund"] = OSError()
    inner_model = ScriptedModel(REFUND, REFUND, "Refunded.")
    inner = shop.agent(inner_model, "batched")

    @tool
    async def delegate():
        """Let another agent do it."""
        return (await inner.ainvoke({"messages": ["Refund"]}))["messages"][-1].text

    wire = await wire_to(create_agent(ScriptedModel(Call("delegate"), "Done."), [delegate]))
    run, cards = await paused(wire)
    await wire.ask("resume", answers=decisions(cards, refund=APPROVE))
    await settled(wire, run, "failed")

    retry = await wire.start("retry", from_run_id=run.id)
    cards = await retry.waiting()
    assert shop.done == []
    assert inner_model.histories[-1][-1].text == tool_results.APPROVAL_SPENT

    await wire.ask("resume", answers=decisions(cards, refund=APPROVE))
    await settled(wire, retry)
    assert shop.done == [("refund", 50)]


async def test_a_second_agent_in_a_task_goes_on_though_the_firsts_tool_is_not_executed_again(
    wire_to, shop
):
    inner = shop.agent(ScriptedModel(REFUND, "Refunded.", EMAIL, "Sent."), "batched")

    @tool
    async def delegate(job: str):
        """Let another agent do it."""
        return (await inner.ainvoke({"messages": [job]}))["messages"][-1].text

    async def both(state):
        return {"notes": [await delegate.ainvoke({"job": job}) for job in ("Refund", "Write")]}

    wire = await wire_to(steps(("both", both)))
    run = await wire.start(message="Hi")
    for _ in range(2):
        cards = await run.waiting()
        await wire.ask("resume", answers=decisions(cards, refund=APPROVE, email=APPROVE))

    assert await noted(wire, run) == ["Refunded.", "Sent."]
    assert shop.done == [("refund", 50), ("email", "ada")]


async def test_a_retry_has_no_card_for_a_call_that_was_rejected_before_the_failure(wire_to, shop):
    shop.faults["refund"] = OSError()
    agent = shop.agent(ScriptedModel([REFUND, EMAIL], "Done."), "batched")
    wire = await wire_to(steps(("agent", agent)))
    run, cards = await paused(wire)
    await wire.ask("resume", answers=decisions(cards, refund=APPROVE, email=REJECT))
    await settled(wire, run, "failed")

    retry = await wire.start("retry", from_run_id=run.id)
    await wire.ask("resume", answers=decisions(await retry.waiting(), refund=APPROVE))

    assert statuses(await settled(wire, retry)) == [("refund", "done")]


async def test_a_deploy_during_a_retry_does_not_deny_what_the_failed_run_may_have_done(
    serve, open_wire, shop
):
    shop.faults["refund"] = OSError()
    model = ScriptedModel(REFUND, "Done.")
    server = await serve({"chat": steps(("agent", shop.agent(model, "batched")))})
    wire = await open_wire(server)
    run, cards = await paused(wire)
    await wire.ask("resume", answers=decisions(cards, refund=APPROVE))
    await settled(wire, run, "failed")
    retry = await wire.start("retry", from_run_id=run.id)
    cards = await retry.waiting()

    await server.restart({"chat": steps(("agent", shop.agent(model)))})
    wire = await open_wire(server)
    await wire.ask("resume", answers=decisions(cards, refund=APPROVE))
    await settled(wire, await wire.subscribe(retry.id, after=0))

    assert (await said(wire, retry))[-1] == ("tool", tool_results.APPROVAL_SPENT)
