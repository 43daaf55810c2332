"""Stopping is clean: the partial answer stays, the work ends, and the next turn works."""

import asyncio
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from runwire import Policy
from tests.steering.actions import APPROVE, cards, decisions, paused, said
from tests.steering.graphs import EMAIL, LOOKUP, REFUND, by_hand, nested, side_by_side, steps
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import Call, ScriptedModel, echo
from tests.support.provider import Cut
from tests.support.turns import answers, settled, turn
from tests.support.waiting import Gate


async def stop(wire, run):
    await wire.ask("cancel", run_id=run.id)
    return await settled(wire, run, "cancelled")


async def next_turn(wire, run, api):
    """Take another turn, and return the history that the strict provider accepted for it."""
    await turn(wire, "Again", thread_id=run.thread_id)
    assert api.rejections == []
    return [(message["role"], message["content"]) for message in api.histories[-1]]


@pytest.fixture(params=["create_agent", "by_hand", "subgraph"])
def agent(request, shop):
    return {
        "create_agent": shop.agent,
        "by_hand": lambda model: by_hand(model, shop.tools),
        "subgraph": lambda model: nested(shop.agent(model), 2),
    }[request.param]


async def test_a_stopped_answer_stays_on_screen_and_in_the_models_history(
    serve, connect, database, provider
):
    api = await provider(["Once upon ", Gate(), "a time"], "Hello again.")
    wire = await connect(await serve({"chat": chat_graph(api.model())}))
    run = await wire.start(message="Hi")
    await run.shows("Once upon ")

    snapshot = await stop(wire, run)

    await api.hung_up()
    partial = snapshot["messages"][-1]
    assert (partial["text"], partial["stopped"]) == ("Once upon ", True)
    assert snapshot["cancelled"]["reason"] == "requested"
    state = await wire.ask("get_state", thread_id=run.thread_id)
    stored = state["values"]["messages"][-1]
    assert (stored["id"], stored["response_metadata"]) == (partial["message_id"], {"stopped": True})
    assert state["next"] == []
    history = await next_turn(wire, run, api)
    assert history == [("user", "Hi"), ("assistant", "Once upon "), ("user", "Again")]


async def test_a_stop_in_the_answer_after_a_tool_keeps_both(wire_to, provider, agent):
    api = await provider(["Looking. ", LOOKUP], ["It is ", Gate()], "Hello again.")
    wire = await wire_to(agent(api.model()))
    run = await wire.start(message="Hi")
    await run.shows("It is ")
    await stop(wire, run)
    await api.hung_up()
    assert await next_turn(wire, run, api) == [
        ("user", "Hi"),
        ("assistant", "Looking. "),
        ("tool", "lookup went through"),
        ("assistant", "It is "),
        ("user", "Again"),
    ]


async def test_a_stop_during_a_slow_tool_gives_every_call_a_result(wire_to, provider, shop, agent):
    api = await provider([LOOKUP, REFUND], "Hello again.")
    gate = shop.gates["refund"] = Gate()
    wire = await wire_to(agent(api.model()))
    run = await wire.start(message="Hi")
    await run.next("tool", name="lookup", status="done")
    await gate.reached()

    await stop(wire, run)

    await gate.abandoned()
    assert cards(run) == {"lookup": "done", "refund": "unknown"}
    _, _, lookup, refund, _ = await next_turn(wire, run, api)
    assert lookup == ("tool", "lookup went through")
    assert "unknown whether the call took effect" in refund[1]
    assert shop.done == [("lookup", "A1001")]


async def test_a_tool_that_raises_leaves_a_history_that_is_accepted(wire_to, provider, shop, agent):
    api = await provider([EMAIL, REFUND], "Hello again.")
    shop.gates, shop.faults = {"email": Gate(), "refund": Gate()}, {"refund": OSError("secret")}
    wire = await wire_to(agent(api.model()))
    run = await wire.start(message="Hi")
    await shop.gates["email"].reached()
    shop.gates["refund"].open()
    await settled(wire, run, "failed")
    assert cards(run) == {"email": "unknown", "refund": "failed"}
    history = await next_turn(wire, run, api)
    assert [role for role, _ in history] == ["user", "assistant", "tool", "tool", "user"]
    assert "secret" not in str(history)
    await shop.gates["email"].abandoned()


async def test_a_run_whose_factory_hangs_can_be_stopped(serve, open_wire, monkeypatch):
    monkeypatch.setattr("runwire.runs.executor._REPAIR_IDLE_SECONDS", 0.1)
    gates = []

    async def factory():
        for gate in gates:
            await gate.wait()
        return chat_graph(ScriptedModel("Hello."))

    wire = await open_wire(await serve({"graph": factory}))
    gates.append(Gate())
    run = await wire.start(message="Hi")
    await gates[0].reached()
    await stop(wire, run)
    gates.clear()
    assert (await turn(wire, thread_id=run.thread_id)).text == "Hello."


async def test_a_time_limit_is_repaired_like_a_stop(wire_to, provider, shop):
    api = await provider(REFUND, "Hello again.")
    gate = shop.gates["refund"] = Gate()
    wire = await wire_to(shop.agent(api.model()), Policy(time_limit=2))
    run = await turn(wire, status="failed")
    await gate.abandoned()
    assert (run.snapshot["error"]["code"], cards(run)) == ("timeout", {"refund": "unknown"})
    assert len(await next_turn(wire, run, api)) == 4


async def test_an_answer_that_the_provider_cuts_short_stays(wire_to, provider):
    gate = Gate()
    api = await provider(["Once upon ", gate, Cut()], "Hello again.")
    wire = await wire_to(chat_graph(api.model()))
    run = await wire.start(message="Hi")
    await run.shows("Once upon ")
    gate.open()
    snapshot = await settled(wire, run, "failed")
    assert (snapshot["error"]["code"], snapshot["messages"][-1]["stopped"]) == ("model_error", True)
    assert (await next_turn(wire, run, api))[1] == ("assistant", "Once upon ")


async def test_a_stop_half_way_through_a_tool_call_leaves_no_call(wire_to, provider, shop):
    api = await provider([REFUND, "Paying ", Gate()], "Hello again.")
    wire = await wire_to(shop.agent(api.model()))
    run = await wire.start(message="Hi")
    await run.shows("Paying ")
    await stop(wire, run)
    assert len(await next_turn(wire, run, api)) == 3
    assert (shop.done, cards(run)) == ([], {})


@pytest.mark.parametrize("depth", [0, 1])
async def test_cancelling_a_waiting_run_withdraws_its_approvals(
    wire_to, provider, shop, mode, depth
):
    api = await provider(["Paying. ", REFUND, EMAIL], "Hello again.")
    wire = await wire_to(nested(shop.agent(api.model(), mode), depth))
    run, asked = await paused(wire)

    await stop(wire, run)

    assert [each["outcome"] for each in run.all("decision")] == ["withdrawn"] * len(asked)
    late = await wire.refused("resume", answers=decisions(asked, refund=APPROVE, email=APPROVE))
    assert late["code"] == "already_decided"
    _, call, *results, _ = await next_turn(wire, run, api)
    assert call == ("assistant", "Paying. ")
    assert ["not carried out" in text for _, text in results] == [True, True]
    assert (shop.done, cards(run)) == ([], {"refund": "cancelled", "email": "cancelled"})


async def test_an_approved_tool_that_is_stopped_is_not_run_by_the_next_turn(
    wire_to, provider, shop, mode
):
    api = await provider(REFUND, "Hello again.")
    gate = shop.gates["refund"] = Gate()
    wire = await wire_to(shop.agent(api.model(), mode))
    run, asked = await paused(wire)
    await wire.ask("resume", answers=decisions(asked, refund=APPROVE))
    await gate.reached()
    await stop(wire, run)
    await next_turn(wire, run, api)
    assert (gate.arrivals, cards(run)) == (1, {"refund": "unknown"})


async def test_a_queued_run_is_cancelled_without_ever_running(serve, connect):
    gate = Gate()
    model = ScriptedModel([gate, "First."], echo)
    wire = await connect(await serve({"chat": chat_graph(model)}))
    first = await wire.start(message="One")
    queued = await wire.start(message="Two", thread_id=first.thread_id, if_busy="enqueue")

    assert await wire.ask("cancel", run_id=queued.id) == {"status": "cancelled"}

    await settled(wire, queued, "cancelled")
    gate.open()
    await settled(wire, first)
    assert await wire.ask("cancel", run_id=first.id) == {"status": "completed"}
    assert queued.names == ["created", "cancelled"]
    assert await said(wire, first) == [("human", "One"), ("ai", "First.")]


async def test_a_stop_before_the_first_token_keeps_the_persons_message(wire_to, database):
    wire = await wire_to(chat_graph(ScriptedModel([Gate()])))
    for count in range(1, 4):
        run = await wire.start(message="Hi", thread_id="t")
        await run.next("status", status="running")
        await stop(wire, run)
        assert await said(wire, run) == [("human", "Hi")] * count


async def test_a_stop_does_not_wait_for_a_sync_node_and_ends_its_model_stream(wire_to):
    gate, beyond, left = Gate(), Gate(), threading.Event()
    model = ScriptedModel(["Once ", gate, "upon ", beyond], "Hello again.")

    def chat(state):
        try:
            return {"messages": [model.invoke(state["messages"])]}
        finally:
            left.set()

    wire = await wire_to(chain(chat))
    run = await wire.start(message="Hi")
    await run.shows("Once ")
    await stop(wire, run)
    assert not left.is_set()

    gate.open()
    assert await asyncio.to_thread(left.wait, 45)
    assert beyond.arrivals == 0
    await turn(wire, "Again", thread_id=run.thread_id)
    assert [message.text for message in model.histories[-1]] == ["Hi", "Once ", "Again"]


async def test_what_a_sync_tool_returns_after_a_stop_is_dropped(wire_to, provider):
    gate = Gate()

    @tool
    def slow():
        """Take a while."""
        gate.block()
        return "late"

    api = await provider(Call("slow"), "Hello again.")
    wire = await wire_to(create_agent(api.model(), [slow]))
    run = await wire.start(message="Hi")
    await gate.reached()
    await stop(wire, run)
    gate.open()
    assert "unknown" in (await next_turn(wire, run, api))[2][1]
    assert cards(run) == {"slow": "unknown"}


async def test_a_stop_ends_a_child_graphs_loop_and_closes_its_model_request(wire_to, provider):
    api = await provider("One. ", "Two. ", ["Three ", Gate()], "Four.")
    child = chain(("chat", chat_node(api.model()))).add_edge("chat", "chat").compile()

    async def parent(state):
        return await child.ainvoke(state)

    wire = await wire_to(nested(steps(parent)))
    run = await wire.start(message="Hi")
    await run.shows("Three ")

    await stop(wire, run)

    await api.hung_up()
    assert [text for _, text in await said(wire, run)] == ["Hi", "One. ", "Two. ", "Three "]
    assert len(api.requests) == 3


async def test_a_stop_reaches_a_model_that_is_streaming_at_full_speed(wire_to, provider):
    api = await provider(["word " * 500, Gate()])
    wire = await wire_to(chat_graph(api.model()))
    for times in range(1, 4):
        run = await wire.start(message="Hi")
        await run.shows("word ")
        await stop(wire, run)
        await api.hung_up(times)
        assert (await said(wire, run))[-1] == ("ai", run.text)


async def test_a_stop_keeps_a_finished_sibling_and_two_partial_answers(wire_to):
    def speaks(text):
        return text.strip(), chat_node(ScriptedModel([text, Gate()]))

    finished = ("quick", lambda state: {"messages": [AIMessage("Quick")]})
    wire = await wire_to(side_by_side(finished, speaks("Left "), speaks("Right ")))
    run = await wire.start(message="Hi")
    await run.until(lambda: len(answers(run)) == 3 and run.all("node", status="done"))
    await stop(wire, run)
    assert sorted(text for _, text in await said(wire, run)) == ["Hi", "Left ", "Quick", "Right "]


async def test_a_stop_keeps_a_history_that_has_no_reducer(wire_to):
    class Plain(TypedDict):
        messages: list

    model = ScriptedModel(["Once ", Gate()])
    wire = await wire_to(
        StateGraph(Plain).add_node("chat", chat_node(model)).add_edge(START, "chat")
    )
    run = await wire.start(message="Hi")
    await run.shows("Once ")
    await stop(wire, run)
    assert await said(wire, run) == [("human", "Hi"), ("ai", "Once ")]


async def test_a_subgraph_with_a_memory_of_its_own_is_repaired_too(wire_to, provider, shop):
    api = await provider(REFUND, "Hello again.")
    gate = shop.gates["refund"] = Gate()
    expert = create_agent(api.model(), shop.tools, checkpointer=True)

    async def consult(state):
        result = await expert.ainvoke({"messages": [state["messages"][-1].text]})
        return {"messages": [result["messages"][-1]]}

    wire = await wire_to(steps(consult))
    run = await wire.start(message="Hi")
    await gate.reached()
    await stop(wire, run)
    history = await next_turn(wire, run, api)
    assert [role for role, _ in history] == ["user", "assistant", "tool", "user"]


async def test_an_entrypoint_is_stopped_and_takes_its_next_turn(wire_to):
    model = ScriptedModel(["Once ", Gate()], "Hello again.")

    @entrypoint()
    async def flow(given: dict):
        return {"messages": [await model.ainvoke(given["messages"])]}

    wire = await wire_to(flow)
    run = await wire.start(message="Hi")
    await run.shows("Once ")
    assert (await stop(wire, run))["messages"][-1]["stopped"]
    assert answers(await turn(wire, thread_id=run.thread_id)) == ["Hello again."]
