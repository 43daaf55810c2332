"""What a run's page is drawn from: the stages of its nodes and tools, and its graph's drawing."""

import time
from datetime import datetime
from typing import Annotated

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command

from runwire.demo import GRAPHS
from tests.support.graphs import asking_in, chain
from tests.support.model import Call, ScriptedModel


def statuses(item):
    return [stage["status"] for stage in item["stages"]]


def seconds(stage):
    return datetime.fromisoformat(stage["at"]).timestamp()


def idle(state):
    return {}


async def test_a_snapshot_says_when_each_node_and_tool_ran_in_each_leg(serve, open_wire, database):
    moments = []

    @tool
    def pay() -> str:
        """Pay."""
        moments.append(time.time())
        return "Paid"

    middleware = [asking_in("batched", {"pay": True})]
    agent = create_agent(ScriptedModel(Call("pay"), "Done"), [pay], middleware=middleware)
    wire = await open_wire(await serve({"agent": agent}))
    run = await wire.start(message="Pay")
    await run.waiting()
    [card] = run.snapshot["approvals"]
    await wire.ask("resume", answers={card["approval_id"]: {"decisions": [{"type": "approve"}]}})
    await run.completed()

    stored = await wire.ask("get_run", run_id=run.id)
    _, asking, tools, _, _ = stored["nodes"]
    [paying] = stored["tools"]
    assert statuses(asking) == ["started", "waiting", "started", "done"]
    assert statuses(paying) == ["waiting", "running", "done"]
    assert paying["executed_by"] == tools["task_id"]
    for began, ended in (tools["stages"], paying["stages"][1:]):
        assert seconds(began) <= moments[0] < seconds(ended) + 0.001


async def test_a_subgraphs_node_is_timed_from_its_own_start_to_its_hand_over(serve, open_wire):
    moments = []

    async def hand_over(state):
        moments.append(time.time())
        while time.time() < moments[0] + 0.005:  # Meanwhile nothing can read the stream.
            pass
        return Command(graph=Command.PARENT, goto="idle")

    graph = chain(("inner", chain(hand_over).compile())).add_node(idle).compile()
    wire = await open_wire(await serve({"handing": graph}))

    snapshot = await (await wire.start(message="Hi")).completed()

    _, handing, following = snapshot["nodes"]
    began, ended = handing["stages"]
    assert seconds(began) <= moments[0]
    assert ended["seq"] < following["seq"]


async def test_a_task_names_the_entrypoint_that_called_it(serve, open_wire):
    @task
    async def fetch(number):
        return number

    @entrypoint()
    async def main(given):
        return [await each for each in [fetch(1), fetch(number=2)]]

    wire = await open_wire(await serve({"main": main}))

    caller, *tasks = (await (await wire.start(message="Hi")).completed())["nodes"]

    assert "called_by" not in caller
    assert [each["called_by"] for each in tasks] == [caller["task_id"]] * 2


async def test_a_drawing_has_the_declared_edges_and_each_subgraph(serve, open_wire):
    wire = await open_wire(await serve(GRAPHS))
    run = await wire.start(graph="research", message="How?")

    drawing = await wire.ask("get_drawing", run_id=run.id)

    nodes = {node["name"]: node for node in drawing["nodes"]}
    assert [*nodes] == ["__start__", "plan", "gather", "answer", "__end__"]
    assert {"source": "plan", "target": "gather", "conditional": False} in drawing["edges"]
    fan_out = {"source": "__start__", "target": "search", "conditional": True}
    assert fan_out in nodes["gather"]["subgraph"]["edges"]


def undrawable():
    """To find the edges, LangGraph gives this reducer an empty value."""

    def strict(old, new):
        raise ValueError("secret")

    builder = StateGraph(Annotated[dict, strict]).add_node(idle).add_edge(START, "idle")
    return builder.compile()


async def test_what_cannot_be_drawn_is_refused_or_left_closed(serve, open_wire, tmp_path):
    around = StateGraph(MessagesState).add_node(idle).add_edge(START, "idle")
    far = await serve({"far": chain(idle).compile()}, database=f"sqlite:///{tmp_path}/far.db")
    around.add_node("odd", undrawable()).add_node(
        "far", RemoteGraph("far", url=f"{far.url}/langgraph")
    )
    graphs = {"odd": undrawable(), "outer": around.compile(), "old": chain(idle).compile()}
    server = await serve(graphs)
    wire = await open_wire(server)
    odd = await wire.start(graph="odd", input={})
    outer, old = [await wire.start(graph=name, message="Hi") for name in ("outer", "old")]
    await old.completed()

    drawing = await wire.ask("get_drawing", run_id=outer.id)
    assert [node for node in drawing["nodes"] if node["name"] in ("odd", "far")] == [
        {"name": "odd"},
        {"name": "far"},
    ]
    nack = await wire.refused("get_drawing", run_id=odd.id)
    assert nack["message"] == "The graph 'odd' cannot be drawn. The server's log says why."

    await server.restart({"outer": graphs["outer"]})
    nack = await (await open_wire(server)).refused("get_drawing", run_id=old.id)
    assert (nack["code"], nack["message"]) == ("not_found", "The graph 'old' is no longer served.")
