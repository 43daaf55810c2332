"""However a graph makes an answer, it shows once."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    RemoveMessage,
)
from langgraph.func import entrypoint
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, RetryPolicy, Send

from runwire import Policy
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import ScriptedModel, Think, echo
from tests.support.turns import answers, settled, turn
from tests.support.waiting import Gate


async def test_two_parallel_nodes_that_stream_alternately_give_two_intact_messages(serve, connect):
    gates = {side: [Gate(), Gate()] for side in ("left", "right")}
    builder = StateGraph(MessagesState)
    for side, (first, second) in gates.items():
        model = ScriptedModel([first, f"{side} begins ", second, f"{side} ends"])
        builder.add_node(side, chat_node(model)).add_edge(START, side)
    wire = await connect(await serve({"chat": builder}))

    run = await wire.start(message="Go")
    for step, word in enumerate(["begins", "ends"]):
        for side in gates:
            gates[side][step].open()
            await run.shows(f"{side} {word}")
    await settled(wire, run)

    assert answers(run) == ["left begins left ends", "right begins right ends"]
    for message in run.all("message"):
        tokens = run.all("token", message_id=message["message_id"], node=message["node"])
        assert "".join(token["text"] for token in tokens) == message["text"]


async def test_one_node_sent_out_many_times_gives_a_message_each_even_with_equal_text(wire_to):
    builder = StateGraph(MessagesState).add_node("chat", chat_node(ScriptedModel("Yes.")))
    builder.add_conditional_edges(START, lambda state: [Send("chat", state)] * 3)

    assert answers(await turn(await wire_to(builder))) == ["Yes."] * 3


async def test_two_model_calls_at_once_in_one_node_give_two_messages(wire_to):
    async def both(state):
        asked = (ScriptedModel(text).ainvoke("?") for text in ("a b c", "x y z"))
        return {"messages": await asyncio.gather(*asked)}

    assert sorted(answers(await turn(await wire_to(chain(both))))) == ["a b c", "x y z"]


@pytest.mark.parametrize(("open_to_all", "thought"), [(False, None), (True, "Two and two.")])
async def test_thinking_comes_apart_from_the_answer(wire_to, open_to_all, thought):
    model = ScriptedModel([Think("Two and two."), "It is four."])
    wire = await wire_to(chat_graph(model), Policy(reasoning=open_to_all))

    run = await turn(wire)

    assert run.names.index("reasoning") < run.names.index("token")
    assert run.text == run.snapshot["answer"] == "It is four."
    assert run.snapshot["messages"][1]["reasoning"].get("text") == thought
    assert ("Two" in repr(wire.received)) == open_to_all


@pytest.mark.parametrize(
    "thinking",
    [
        AIMessageChunk([{"type": "thinking", "thinking": "Hmm.", "index": 0}]),
        AIMessageChunk(
            [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm."}]}],
            response_metadata={"model_provider": "openai"},
        ),
        AIMessageChunk("", additional_kwargs={"reasoning_content": "Hmm."}),
    ],
    ids=["anthropic", "openai", "deepseek"],
)
async def test_each_providers_way_to_think_is_understood(wire_to, thinking):
    wire = await wire_to(chat_graph(ScriptedModel([thinking, "Four."])), Policy(reasoning=True))

    [_, message] = (await turn(wire)).snapshot["messages"]

    assert (message["text"], message["reasoning"]["text"]) == ("Four.", "Hmm.")


@pytest.mark.parametrize(
    "update",
    [
        pytest.param({"messages": [{"role": "assistant", "content": "Hello."}]}, id="dict"),
        pytest.param({"messages": [("assistant", "Hello.")]}, id="tuple"),
        pytest.param({"messages": ("ai", "Hello.")}, id="bare tuple"),
        pytest.param({"messages": AIMessage("Hello.")}, id="bare message"),
        pytest.param({"messages": [AIMessage([{"type": "text", "text": "Hello."}])]}, id="blocks"),
        pytest.param(Command(update={"messages": [("ai", "Hello.")]}, goto=END), id="command"),
        pytest.param({"messages": Overwrite([AIMessage("Hello.")])}, id="overwrite"),
    ],
)
@pytest.mark.parametrize("depth", [0, 1])
async def test_a_message_that_a_node_builds_is_one_token_and_one_message(wire_to, update, depth):
    graph = chain(("greet", lambda state: update)).compile()
    run = await turn(await wire_to(chain(("inner", graph)) if depth else graph))

    assert [token["text"] for token in run.all("token")] == answers(run) == ["Hello."]
    assert run.all("message")[0]["node"] == "greet"
    assert run.snapshot["answer"] == "Hello."


@pytest.mark.parametrize(
    "rebuild",
    [AIMessage, lambda text: {"role": "assistant", "content": text}],
    ids=["message", "dict"],
)
async def test_a_streamed_answer_that_its_node_rebuilds_shows_once(wire_to, rebuild):
    async def chat(state):
        reply = await ScriptedModel("Said once.").ainvoke(state["messages"])
        return {"messages": [rebuild(reply.text)]}

    run = await turn(await wire_to(chain(chat)))

    assert answers(run) == ["Said once."]
    assert run.text == "Said once."


async def test_a_streamed_answer_that_its_node_tidies_shows_once(wire_to):
    async def chat(state):
        reply = await ScriptedModel("Said once.\n").ainvoke(state["messages"])
        return {"messages": [AIMessage(reply.text.strip())]}

    run = await turn(await wire_to(chain(chat)))

    assert [text.strip() for text in answers(run)] == ["Said once."]


@pytest.mark.parametrize(
    "clear", [[], [RemoveMessage(REMOVE_ALL_MESSAGES)]], ids=["add", "rewrite"]
)
async def test_a_node_that_returns_the_whole_history_shows_only_what_is_new(wire_to, clear):
    def chat(state):
        return {"messages": [*clear, *state["messages"], ("ai", "Noted.")]}

    wire = await wire_to(chain(chat, ("pass_on", lambda state: state)))

    for _ in range(3):
        assert answers(await turn(wire, thread_id="t")) == ["Noted."]


async def test_an_entrypoint_that_remembers_shows_only_what_is_new(wire_to):
    @entrypoint()
    async def chat(state, previous=None):
        messages = [*(previous or {"messages": []})["messages"], *state["messages"]]
        return {"messages": [*messages, await ScriptedModel(echo).ainvoke(messages)]}

    wire = await wire_to(chat)

    for number in "123":
        assert answers(await turn(wire, number, thread_id="t")) == [f"You said: {number}"]


async def test_a_model_that_cannot_stream_still_answers(wire_to):
    model = ScriptedModel("All at once.", disable_streaming=True)
    run = await turn(await wire_to(chat_graph(model)))

    assert [token["text"] for token in run.all("token")] == answers(run) == ["All at once."]


async def test_an_attempt_that_the_graphs_retry_policy_repeats_is_retracted(wire_to):
    model = ScriptedModel(["A false st", ConnectionError()], "The answer.")
    retry = RetryPolicy(initial_interval=0.01, jitter=False)
    builder = StateGraph(MessagesState).add_node("chat", chat_node(model), retry_policy=retry)

    assert answers(await turn(await wire_to(builder.add_edge(START, "chat")))) == ["The answer."]


async def test_the_half_answer_of_a_model_that_falls_back_is_not_left_as_a_whole_one(wire_to):
    broken = ScriptedModel(["A false st", ConnectionError()])
    model = broken.with_fallbacks([ScriptedModel("The answer.")])

    messages = (await turn(await wire_to(chat_graph(model)))).snapshot["messages"][1:]

    assert [item["text"] for item in messages if not item.get("stopped")] == ["The answer."]


async def test_content_blocks_reach_the_model_and_the_transcript(wire_to):
    blocks = [{"type": "text", "text": "What is it?"}, {"type": "image", "url": "cat.png"}]
    model = ScriptedModel("A cat.")

    said = (await turn(await wire_to(chat_graph(model)), blocks)).snapshot["messages"][0]

    assert (said["role"], said["text"], said["blocks"]) == ("user", "What is it?", blocks)
    assert model.histories[0][0].content == blocks


async def test_a_draft_that_a_later_node_turns_into_the_answer_shows_once(wire_to):
    class State(MessagesState):
        draft: str

    async def write(state):
        return {"draft": (await ScriptedModel("Said once.").ainvoke("?")).text}

    graph = chain(
        write, ("send", lambda state: {"messages": [("ai", state["draft"])]}), state=State
    )

    assert answers(await turn(await wire_to(graph))) == ["Said once."]


async def test_history_that_comes_with_the_input_is_not_news(wire_to):
    wire = await wire_to(chain(("agent", create_agent(ScriptedModel("New.")))))
    history = [["user", "Before"], ["assistant", "Old."], ["user", "Now"]]

    assert answers(await turn(wire, input={"messages": history})) == ["New."]


async def test_an_entrypoint_that_remembers_plain_dicts_shows_only_what_is_new(wire_to):
    @entrypoint()
    def chat(state, previous=None):
        reply = {"role": "assistant", "content": echo(state["messages"])}
        messages = [*(previous or []), *state["messages"], reply]
        return entrypoint.final(value={"messages": messages}, save=messages)

    wire = await wire_to(chat)

    for number in "123":
        assert answers(await turn(wire, number, thread_id="t")) == [f"You said: {number}"]


async def test_a_node_that_its_retry_policy_runs_again_takes_back_what_it_said(wire_to):
    model = ScriptedModel("Not good enough.", "The answer.")

    async def chat(state):
        reply = await model.ainvoke(state["messages"])
        if len(model.histories) == 1:
            raise ConnectionError
        return {"messages": [reply]}

    retry = RetryPolicy(initial_interval=0.01, jitter=False)
    builder = StateGraph(MessagesState).add_node(chat, retry_policy=retry).add_edge(START, "chat")
    run = await turn(await wire_to(builder))

    assert answers(run) == ["The answer."]
