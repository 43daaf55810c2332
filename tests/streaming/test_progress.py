"""Each progress report is its own task's, however many run side by side."""

import pytest
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.graphs import chain
from tests.support.turns import turn


def left(state):
    for report in ("Begun", "left"):
        get_stream_writer()(report)


async def right(state, writer):
    for report in ("Begun", "right"):
        writer(report)


def side_by_side():
    builder = StateGraph(MessagesState).add_node(left).add_node(right)
    return builder.add_edge(START, "left").add_edge(START, "right").compile()


def as_tasks():
    @task(name="right")
    async def other(state):
        await right(state, get_stream_writer())

    @entrypoint()
    async def flow(state: MessagesState):
        for future in [task(left)(state), other(state)]:
            await future

    return flow


@pytest.mark.parametrize(
    "build", [side_by_side, lambda: chain(("inner", side_by_side())), as_tasks]
)
async def test_parallel_tasks_each_keep_their_own_last_report(wire_to, build):
    run = await turn(await wire_to(build()))

    nodes = {each["task_id"]: each for each in run.snapshot["nodes"] if "progress" in each}
    last = {each["node"]: each["progress"]["value"] for each in nodes.values()}
    assert last == {"left": "left", "right": "right"}
    begun = [each["from_task_id"] for each in run.all("progress") if each["value"] == "Begun"]
    assert sorted(begun) == sorted(nodes)
