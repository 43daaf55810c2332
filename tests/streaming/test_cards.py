"""Tool cards, `ui`, progress and output."""

from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.graph import MessagesState
from langgraph.graph.ui import delete_ui_message, push_ui_message, ui_message_reducer
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel

from tests.support.graphs import chain, chat_node
from tests.support.model import Call, ScriptedModel
from tests.support.turns import answers, settled, turn
from tests.support.waiting import Gate


@tool
def lookup(order: str):
    """Look up an order."""
    return "PRIVATE-RESULT " * 2400


def cards(run):
    return [(card["name"], card["status"]) for card in run.snapshot["tools"]]


async def test_two_calls_whose_fragments_arrive_back_to_back_are_two_cards(wire_to):
    calls = [Call("lookup", {"order": "A1"}, id="c1"), Call("lookup", {"order": "A2"}, id="c2")]
    run = await turn(await wire_to(create_agent(ScriptedModel(calls, "Both found."), [lookup])))

    for call_id in ("c1", "c2"):
        stages = [card["status"] for card in run.all("tool", call_id=call_id)]
        assert stages == ["running", "done"]
    assert answers(run) == ["Both found."], "a message that only calls tools has nothing to show"


async def test_a_card_says_running_while_its_tool_runs(wire_to):
    gate = Gate()

    @tool
    def slow():
        """Take a while."""
        gate.block()

    wire = await wire_to(create_agent(ScriptedModel(Call("slow"), "Done."), [slow]))
    run = await wire.start(message="Go")
    await run.next("tool")
    await gate.reached()
    assert cards(run) == [("slow", "running")]

    gate.open()
    await settled(wire, run)
    assert cards(run) == [("slow", "done")]


async def test_a_sync_tool_is_seen_to_start_whatever_its_callbacks(wire_to):
    def act(state):
        lookup.invoke({"order": "A1"}, {"callbacks": []})

    run = await turn(await wire_to(chain(act)))

    assert [card["status"] for card in run.all("tool")] == ["running", "done"]


async def test_neither_arguments_nor_a_34_kb_result_reach_the_client(serve, connect):
    model = ScriptedModel(Call("lookup", {"order": "PRIVATE-ARGUMENT"}), "Found it.")
    wire = await connect(await serve({"chat": create_agent(model, [lookup])}))

    run = await turn(wire)
    await wire.ask("get_thread", thread_id=run.thread_id)

    assert len(model.histories[1][-1].text) > 34_000
    assert "PRIVATE" not in repr(wire.received)


@pytest.mark.parametrize("call", [Call("lokup"), Call("lookup", {"wrong": 1})], ids=repr)
async def test_a_call_that_cannot_be_made_is_a_failed_card(wire_to, call):
    run = await turn(await wire_to(create_agent(ScriptedModel(call, "Sorry."), [lookup])))

    assert cards(run) == [(call.name, "failed")]


async def test_a_tool_that_raises_fails_its_card_and_keeps_the_cause_private(wire_to):
    @tool
    def broken():
        """Fail."""
        raise RuntimeError("PRIVATE")

    wire = await wire_to(create_agent(ScriptedModel(Call("broken")), [broken]))

    assert cards(await turn(wire, status="failed")) == [("broken", "failed")]
    assert "PRIVATE" not in repr(wire.received)


async def test_a_tool_that_returns_a_command_closes_its_card(wire_to):
    @tool
    def note(runtime: ToolRuntime):
        """Take a note."""
        return Command(update={"messages": [ToolMessage("ok", tool_call_id=runtime.tool_call_id)]})

    run = await turn(await wire_to(create_agent(ScriptedModel(Call("note"), "Noted."), [note])))

    assert cards(run) == [("note", "done")]


async def test_a_node_that_runs_tools_by_hand_gets_cards_too(wire_to):
    def act(state):
        [call] = state["messages"][-1].tool_calls
        result = lookup.invoke(call["args"])
        return {"messages": [{"role": "tool", "content": result, "tool_call_id": call["id"]}]}

    wire = await wire_to(chain(chat_node(ScriptedModel(Call("lookup", {"order": "A1"}))), act))

    assert cards(await turn(wire)) == [("lookup", "done")]


async def test_a_provider_that_reuses_call_ids_gets_a_card_in_every_turn(wire_to):
    call = Call("lookup", {"order": "A1"}, id="call_0")
    wire = await wire_to(create_agent(ScriptedModel(call, "One.", call, "Two."), [lookup]))

    for _ in range(2):
        assert cards(await turn(wire, thread_id="t")) == [("lookup", "done")]


async def test_earlier_turns_cards_do_not_come_back_from_a_subgraphs_result(wire_to):
    model = ScriptedModel(Call("lookup", {"order": "A1"}), "Found.", "Welcome.")
    wire = await wire_to(chain(("agent", create_agent(model, [lookup]))))

    assert cards(await turn(wire, thread_id="t")) == [("lookup", "done")]
    assert cards(await turn(wire, thread_id="t")) == []


async def test_what_an_agent_says_inside_a_tool_is_not_shown(wire_to):
    expert = create_agent(ScriptedModel("PRIVATE-ADVICE"))

    @tool
    async def consult():
        """Ask the expert."""
        await ScriptedModel("PRIVATE-QUESTION").ainvoke("?")
        return (await expert.ainvoke({"messages": "?"}))["messages"][-1].text

    wire = await wire_to(create_agent(ScriptedModel(Call("consult"), "I asked."), [consult]))

    assert answers(await turn(wire)) == ["I asked."]
    assert "PRIVATE" not in repr(wire.received)


async def test_ui_is_pushed_merged_and_removed(wire_to):
    class State(MessagesState):
        ui: Annotated[list, ui_message_reducer]

    async def draw(state):
        reply = await ScriptedModel("Here.").ainvoke("?")
        push_ui_message("spinner", {}, id="wait")
        push_ui_message("order", {"id": 7, "eta": "?"}, id="card", message=reply)
        push_ui_message("order", {"eta": "Friday"}, id="card", merge=True)
        delete_ui_message("wait")
        return {"messages": [reply]}

    run = await turn(await wire_to(chain(draw, state=State)))

    [card] = run.snapshot["ui"]
    assert card["props"] == {"id": 7, "eta": "Friday"}
    assert card["message_id"] == run.all("message")[0]["message_id"]
    assert run.all("retract") == [{"ui_id": "wait"}]
    assert run.all("progress") == []


async def test_progress_is_the_object_written_and_anything_else_is_wrapped(wire_to):
    objects = [{"step": 1}, {}, {"type": "ui"}, {"type": "remove-ui"}]
    others = ["halfway", [1, 2], 0, None]

    def work(state):
        for item in objects + others:
            get_stream_writer()(item)

    run = await turn(await wire_to(chain(work)))

    origin = {"from_task_id": run.snapshot["nodes"][0]["task_id"]}
    written = objects + [{"value": item} for item in others]
    assert run.all("progress") == [each | origin for each in written]


class Topic(TypedDict):
    topic: str


class Joke(TypedDict):
    joke: str


class Draft(Topic, Joke):
    pass


class DraftModel(BaseModel):
    topic: str
    joke: str = ""


@pytest.mark.parametrize(
    ("schemas", "output"),
    [
        ({"state": Draft, "input_schema": Topic, "output_schema": Joke}, {"joke": "Meow."}),
        ({"state": Draft}, {"topic": "cats", "joke": "Meow."}),
        ({"state": DraftModel}, {"topic": "cats", "joke": "Meow."}),
    ],
    ids=["declared", "undeclared", "pydantic"],
)
async def test_a_graph_without_messages_gives_its_output(wire_to, schemas, output):
    wire = await wire_to(chain(("write", lambda state: {"joke": "Meow."}), **schemas))

    snapshot = (await turn(wire, input={"topic": "cats"})).snapshot

    assert (snapshot["output"], snapshot["answer"], snapshot["messages"]) == (output, "", [])
