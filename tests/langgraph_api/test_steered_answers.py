"""A `goto` that comes with an answer, and a run from a subgraph's checkpoint."""

import pytest
from langgraph.constants import START
from langgraph.graph import StateGraph
from langgraph.types import Send, interrupt
from langgraph_sdk.errors import (
    ConflictError,
    NotFoundError,
    PermissionDeniedError,
    UnprocessableEntityError,
)

from runwire.access.identity import OBSERVE, STATE_WRITE
from tests.langgraph_api.agent import Notes, asking, noting, say, steps
from tests.support.graphs import chain


@pytest.fixture
def started(serve, sdk_for):
    async def started(graph, **settings):
        sdk = await sdk_for(await serve({"g": graph}, **settings))
        await sdk.runs.wait("t", "g", input={"log": []}, if_not_exists="create")
        return sdk

    return started


def with_a_side_node(*nodes):
    builder = chain(*nodes, state=Notes)
    builder.add_node("side", lambda state: {"log": [f"side{state.get('note', '')}"]})
    return builder.compile()


@pytest.mark.parametrize(
    ("goto", "log"),
    [
        ("side", ["a=1", "side", "b"]),
        ({"node": "side", "input": {"note": "!"}}, ["a=1", "side!", "b"]),
        ("__end__", ["a=1", "b"]),
    ],
)
async def test_a_goto_runs_beside_the_node_that_is_answered(started, goto, log):
    sdk = await started(with_a_side_node(asking("a"), noting("b")))
    assert (await sdk.runs.wait("t", "g", command={"resume": 1, "goto": goto}))["log"] == log


async def test_a_goto_runs_once_though_the_node_asks_again(started):
    def twice(state):
        return {"log": [interrupt("first") + interrupt("second")]}

    sdk = await started(with_a_side_node(twice))
    await sdk.runs.wait("t", "g", command={"resume": "x", "goto": "side"})
    assert sorted((await sdk.runs.wait("t", "g", command={"resume": "y"}))["log"]) == ["side", "xy"]


async def test_a_goto_with_an_input_leaves_the_tasks_that_were_sent(started):
    builder = StateGraph(Notes).add_node(*asking("a")).add_node(*noting("side"))
    builder.add_conditional_edges(START, lambda state: [Send("a", {})])
    sdk = await started(builder.compile())
    answer = {"resume": 1, "goto": {"node": "side", "input": {}}}
    assert (await sdk.runs.wait("t", "g", command=answer))["log"] == ["a=1", "side"]


async def test_a_wrong_goto_leaves_the_question_open(started):
    sdk = await started(with_a_side_node(asking("a")))
    with pytest.raises(UnprocessableEntityError, match="nowhere"):
        await sdk.runs.create("t", "g", command={"resume": 1, "goto": "nowhere"})
    [asked] = (await sdk.threads.get_state("t"))["interrupts"]
    params = {"interrupt_id": asked["id"], "response": 2, "goto": "side"}
    command = {"id": 1, "method": "input.respond", "params": params}
    reply = await sdk.http.post("/threads/t/commands", json=command)
    assert (await sdk.runs.join("t", reply["result"]["run_id"]))["log"] == ["a=2", "side"]


async def test_a_goto_with_an_answer_leads_round_no_guard(ordinary):
    graph = steps(asking("a"), asking("pay"), noting("send"))
    sdk = await ordinary(graph, {"nodes": {"pay": {"required_scope": "finance"}}})
    await sdk.runs.wait("t", "g", input=say("hi"))
    with pytest.raises(PermissionDeniedError):
        await (await sdk.of("al", STATE_WRITE)).runs.create(
            "t", "g", command={"resume": 1, "goto": "send"}
        )
    [card] = (await sdk.runs.wait("t", "g", command={"resume": 1}))["__interrupt__"]
    reviewer = await sdk.of("rita", "finance", OBSERVE, STATE_WRITE)
    with pytest.raises(PermissionDeniedError):
        await reviewer.runs.create("t", "g", command={"resume": {card["id"]: 1}, "goto": "send"})


async def inner_history(sdk, depth=1):
    """Of the subgraph that is under way, newest first."""
    state = await sdk.threads.get_state("t", subgraphs=True)
    for _ in range(depth):
        state = state["tasks"][0]["state"]
    where = {"checkpoint_ns": state["checkpoint"]["checkpoint_ns"]}
    return [each["checkpoint"] for each in await sdk.threads.get_history("t", checkpoint=where)]


async def test_an_answer_may_name_the_subgraphs_checkpoint_at_which_it_was_asked(started):
    sdk = await started(steps(("inner", steps(noting("a"), asking("b")))))
    asked_at, earlier, *_ = await inner_history(sdk)
    with pytest.raises(UnprocessableEntityError, match="takes no input or command"):
        await sdk.runs.create("t", "g", command={"resume": 1}, checkpoint=earlier)
    with pytest.raises(NotFoundError):
        await sdk.runs.create("t", "g", checkpoint=asked_at | {"checkpoint_ns": "none:1"})
    result = await sdk.runs.wait("t", "g", command={"resume": 1}, checkpoint=asked_at)
    assert result["log"] == ["a", "b=1"]


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("memory", [None, True])
async def test_a_run_from_a_subgraphs_checkpoint_does_only_the_rest_again(
    started, checkpointer, depth, memory
):
    ran = []

    def counted(name):
        return name, lambda state: ran.append(name)

    graph = steps(counted("i1"), counted("i2"), asking("q"), checkpointer=memory)
    for level in range(depth):
        graph = steps(counted(f"before{level}"), (f"inner{level}", graph), counted(f"after{level}"))
    sdk = await started(graph, checkpointer=checkpointer)
    _, before_i2, *_ = await inner_history(sdk, depth)
    await sdk.runs.wait("t", "g", command={"resume": 1})
    ran.clear()

    assert (await sdk.runs.wait("t", "g", checkpoint=before_i2))["__interrupt__"]
    assert (await sdk.runs.wait("t", "g", command={"resume": 2}))["log"] == ["q=2"]
    assert ran == ["i2", *(f"after{level}" for level in range(depth))]


async def test_a_run_from_a_subgraphs_checkpoint_does_not_act_on_an_answer_again(started):
    sdk = await started(steps(("inner", steps(asking("a"), noting("pay"), asking("b")))))
    await sdk.runs.wait("t", "g", command={"resume": "yes"})
    _, before_pay, *_ = await inner_history(sdk)
    with pytest.raises(ConflictError, match="earlier answer"):
        await sdk.runs.create("t", "g", checkpoint=before_pay)


async def test_a_run_from_a_subgraphs_checkpoint_needs_the_write_scope(ordinary):
    sdk = await ordinary(steps(("inner", steps(noting("a"), asking("b")))))
    await sdk.runs.wait("t", "g", input=say("hi"))
    with pytest.raises(PermissionDeniedError):
        await sdk.runs.create("t", "g", checkpoint=(await inner_history(sdk))[1])


async def test_an_update_lets_a_waiting_run_go_on_with_the_context_that_came_with_it(started):
    def tell(state, config):
        return {"log": [config["configurable"]["tone"]]}

    sdk = await started(steps(asking("a"), tell))
    await sdk.runs.wait("t", "g", command={"update": {"note": "x"}}, context={"tone": "dry"})
    assert (await sdk.runs.wait("t", "g", command={"resume": 1}))["log"] == ["a=1", "dry"]
