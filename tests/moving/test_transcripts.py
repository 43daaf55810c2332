"""An imported thread shows what Runwire would have shown, turn by turn."""

import json
import operator
import time
from datetime import datetime
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.func import entrypoint
from langgraph.graph import START

from runwire import Policy
from runwire.errors import StartupError
from tests.moving.graphs import recalling, shop, transcript
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import Call, ScriptedModel, Usage, echo
from tests.support.receiver import Receiver
from tests.support.turns import answers, settled, turn

HIDDEN = Policy(hidden_nodes={"think"})


def think(state):
    return {"messages": [AIMessage("private thought"), SystemMessage("private note")]}


def speak(state):
    return {"messages": [("assistant", "Said")]}


async def test_a_thread_has_its_turns_times_and_history_and_goes_on(old, bring, wire_to, database):
    graph = shop([])
    await old.say(graph, "Hello", "Look", configurable={"api_key": "private key"})
    before_import = time.time()
    assert (await bring(old.url, graph)).threads == {"imported": 1}

    wire = await wire_to(graph)
    assert await transcript(wire) == [["Hello", "Heard Hello"], ["Look", "Heard Hello, Look"]]
    thread = await wire.ask("get_thread", thread_id="t")
    assert [(card["name"], card["status"]) for card in thread["runs"][1]["tools"]] == [
        ("look", "done")
    ]
    assert "private" not in json.dumps(thread)
    [listed] = (await wire.ask("list_threads", query="look"))["items"]
    assert listed["title"] == "Hello"
    assert listed["created_at"] < listed["updated_at"]
    assert datetime.fromisoformat(listed["updated_at"]).timestamp() < before_import

    theirs = [each async for each in old.saver.alist({"configurable": {"thread_id": "t"}})]
    ours = (await wire.ask("get_history", thread_id="t", limit=100))["checkpoints"]
    assert {e["checkpoint_id"] for e in ours} == {e.checkpoint["id"] for e in theirs}
    async with wire.http.get(f"{wire.url}/langgraph/threads/t/state") as response:
        assert "api_key" in theirs[0].metadata.keys() - (await response.json())["metadata"].keys()

    assert answers(await turn(wire, "More", thread_id="t")) == ["Heard Hello, Look, More"]
    fork = await wire.start("fork", from_run_id=thread["runs"][1]["run_id"], message="Else")
    assert (await settled(wire, fork))["answer"] == "Heard Hello, Else"


async def test_an_import_sends_no_webhook_and_adds_no_usage(old, bring, serve, open_wire, stack):
    receiver = await stack.enter_async_context(Receiver())
    graph = chat_graph(ScriptedModel(["Hi", Usage(3, 5)]))
    await old.say(graph, "Hello")
    await bring(old.url, graph, settings=receiver.settings)

    wire = await open_wire(await serve({"chat": graph}, **receiver.settings))
    run = await turn(wire, thread_id="t")
    assert (await receiver.got(1)).body["data"]["run_id"] == run.id
    assert [item["total_tokens"] for item in (await wire.ask("get_usage"))["items"]] == [8]


def _in_a_subgraph():
    return chain(("inner", chain(think, speak).compile())).compile()


def _side_by_side():
    return chain(think).add_node(speak).add_edge(START, "speak").compile()


@pytest.mark.parametrize(
    "make", [lambda: chain(think, speak).compile(), _in_a_subgraph, _side_by_side]
)
async def test_a_hidden_nodes_messages_stay_hidden(make, old, bring, wire_to):
    await old.say(make(), {"messages": [("system", "private prompt"), ("user", "One")]}, "Two")
    await bring(old.url, make(), HIDDEN)
    wire = await wire_to(make(), HIDDEN)
    assert await transcript(wire) == [["One", "Said"], ["Two", "Said"]]
    assert (await wire.ask("list_threads", query="private"))["items"] == []


async def test_a_thread_with_no_record_of_its_steps_is_still_split_into_turns(old, bring, wire_to):
    graph = shop([])
    await old.say(graph, "Hello", "Look", durability="exit")
    await old.say(graph, "Hello", "Look", thread_id="pruned")
    only_newest = "checkpoint_id < (SELECT max(checkpoint_id) FROM checkpoints)"
    await old.saver.conn.execute(
        f"DELETE FROM checkpoints WHERE thread_id = 'pruned' AND {only_newest}"
    )
    await old.saver.conn.commit()
    await bring(old.url, graph)
    wire = await wire_to(graph)
    for thread_id in ("t", "pruned"):
        turns = await transcript(wire, thread_id)
        assert turns == [["Hello", "Heard Hello"], ["Look", "Heard Hello, Look"]]
        assert answers(await turn(wire, "More", thread_id=thread_id)) == ["Heard Hello, Look, More"]


async def test_replies_that_a_hidden_node_may_have_written_are_withheld(old, bring, wire_to):
    graph = chain(think, speak).compile()
    await old.say(graph, "One", durability="exit")
    assert (
        "2 of its replies are not in the transcript" in (await bring(old.url, graph, HIDDEN)).said
    )
    assert await transcript(await wire_to(graph, HIDDEN)) == [["One"]]


async def test_a_hidden_tag_needs_the_operator_to_name_its_node(old, bring, wire_to):
    graph, policy = (
        chain(think, speak).compile(),
        Policy(hidden_tags={"inner"}, optional_names={"inner"}),
    )
    await old.say(graph, "One")
    with pytest.raises(StartupError, match="the tag 'inner', which no checkpoint records"):
        await bring(old.url, graph, policy)
    with pytest.raises(StartupError, match="no node 'thinks'"):
        await bring(old.url, graph, policy, hide=["thinks"])
    await bring(old.url, graph, policy, hide=["think"])
    assert await transcript(await wire_to(graph, policy)) == [["One", "Said"]]


async def test_turns_that_the_state_has_since_dropped_are_in_the_transcript(old, bring, wire_to):
    def summarise(state):
        earlier = [RemoveMessage(each.id) for each in state["messages"][:-1]]
        return {"messages": [*earlier, HumanMessage("private summary")]}

    graph = chain(summarise, speak).compile()
    await old.say(graph, "One", "Two")
    await bring(old.url, graph)
    assert await transcript(await wire_to(graph)) == [["One", "Said"], ["Two", "Said"]]


async def test_what_the_graph_redacted_is_in_no_title_or_event(old, bring, wire_to):
    graph = create_agent(ScriptedModel(echo), middleware=[PIIMiddleware("email")])
    await old.say(graph, "Mail ann@example.com")
    await bring(old.url, graph)
    wire = await wire_to(graph)
    thread = await wire.ask("get_thread", thread_id="t")
    run = await wire.subscribe(thread["runs"][0]["run_id"], after=0)
    await run.ended()
    assert thread["title"] == "Mail [REDACTED_EMAIL]"
    assert "ann@" not in json.dumps([thread, run.events])


async def test_an_edit_and_a_regenerated_answer_become_branches(old, bring, wire_to):
    graph = chat_graph(ScriptedModel("First", "Second", "Again", recalling))
    await old.say(graph, "One", "Two")
    history = old.running(graph).aget_state_history({"configurable": {"thread_id": "t"}})
    _, before_answer, with_input, *_ = [each.config["configurable"] async for each in history]
    await old.say(graph, None, configurable=before_answer)
    await old.say(graph, "Edited", configurable=with_input)
    await bring(old.url, graph)

    wire = await wire_to(graph)
    assert await transcript(wire) == [["One", "First"], ["Edited", "Heard One, Edited"]]
    runs = (await wire.ask("list_runs", thread_id="t"))["items"]
    branches = [await transcript(wire, branch=run["run_id"]) for run in runs[1:3]]
    assert branches == [[["One", "First"], ["Two", text]] for text in ("Again", "Second")]


async def test_messages_that_have_no_ids_are_told_apart(old, bring, wire_to):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    graph = chain(speak, state=State).compile()
    await old.say(graph, "Same", "Same")
    await bring(old.url, graph)
    wire = await wire_to(graph)
    assert await transcript(wire) == [["Same", "Said"]] * 2
    assert answers(await turn(wire, thread_id="t")) == ["Said"]


async def test_a_graph_that_is_no_chat_keeps_its_title_and_output(old, bring, wire_to):
    class State(TypedDict):
        topic: str
        poem: str

    graph = chain(
        ("write", lambda state: {"poem": f"Ode to {state['topic']}"}), state=State
    ).compile()
    await old.say(graph, {"topic": "tea"})
    await bring(old.url, graph)
    thread = await (await wire_to(graph)).ask("get_thread", thread_id="t")
    assert (thread["title"], thread["runs"][0]["output"]["poem"]) == ("tea", "Ode to tea")


async def test_an_entrypoint_keeps_its_turns_and_its_memory(old, bring, wire_to):
    @entrypoint()
    def graph(given: dict, *, previous=None):
        count = (previous or 0) + 1
        return entrypoint.final(value={"messages": [AIMessage(f"Turn {count}")]}, save=count)

    await old.say(graph, "One", "Two")
    await bring(old.url, graph)
    wire = await wire_to(graph)
    assert await transcript(wire) == [["One", "Turn 1"], ["Two", "Turn 2"]]
    run = await turn(
        wire, input={"messages": [{"role": "user", "content": "Three"}]}, thread_id="t"
    )
    assert answers(run) == ["Turn 3"]


async def test_a_turn_that_failed_in_a_tool_is_closed_for_the_next(old, bring, wire_to):
    def charge(state):
        raise ValueError("private cause")

    model = ScriptedModel(Call("charge"), "Fine")
    graph = chain(("chat", chat_node(model))).add_node(charge)
    graph = graph.add_conditional_edges(
        "chat", lambda state: "charge" if state["messages"][-1].tool_calls else "__end__"
    ).compile()
    with pytest.raises(ValueError, match="private cause"):
        await old.say(graph, "Pay")
    assert "had not ended, and is now stopped" in (await bring(old.url, graph)).said

    wire = await wire_to(graph)
    [failed] = (await wire.ask("get_thread", thread_id="t"))["runs"]
    assert (failed["status"], failed["tools"][0]["status"]) == ("failed", "unknown")
    assert "private" not in json.dumps(failed)
    await turn(wire, "Well?", thread_id="t")
    assert [message.type for message in model.histories[-1]] == ["human", "ai", "tool", "human"]
