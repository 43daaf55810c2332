"""Interrupts, breakpoints and `command`, and their approvals as Runwire's own API has them."""

import pytest
from langgraph.graph import START, StateGraph
from langgraph_sdk.errors import (
    ConflictError,
    NotFoundError,
    UnprocessableEntityError,
)

from tests.langgraph_api.agent import (
    APPROVE,
    Notes,
    asking,
    drained,
    noting,
    say,
    steps,
    texts,
    tokens,
)
from tests.support.graphs import chat_node
from tests.support.model import ScriptedModel


@pytest.fixture
def paused(serve, sdk_for):
    """`await paused(graph)` gives a client, and the result of a first run on the thread `t`."""

    async def paused(graph, **options):
        sdk = await sdk_for(await serve({"g": graph}))
        return sdk, await sdk.runs.wait("t", "g", input={}, if_not_exists="create", **options)

    return paused


async def test_each_leg_is_a_run_with_its_own_stream(database, sdk, thread):
    options = {"stream_mode": ["values", "updates"]}
    streams = [await drained(sdk.runs.stream(thread, "questions", input={}, **options))]
    for answer in ("yes", "no"):
        stream = sdk.runs.stream(thread, "questions", command={"resume": answer}, **options)
        streams.append(await drained(stream))
    asked = [p.data["__interrupt__"][0]["value"] for p in streams[1][-2:]]
    assert asked == ["b", "b"]
    assert streams[2][-1].data["log"] == ["a=yes", "b=no"]
    listed = await sdk.runs.list(thread)
    assert [run["run_id"] for run in listed] == [s[0].data["run_id"] for s in reversed(streams)]
    assert {run["status"] for run in listed} == {"success"}
    again = await drained(sdk.runs.join_stream(thread, listed[1]["run_id"]))
    assert [(p.event, p.id) for p in again] == [(p.event, p.id) for p in streams[1]]


async def test_an_approval_raised_here_is_decided_over_the_socket(
    server, sdk, thread, agent, open_wire
):
    wire = await open_wire(server)
    watch = await wire.watch()
    run_id = (await sdk.runs.create(thread, "agent", input=say("email")))["run_id"]
    await watch.sees(run_id, "waiting")
    run = await wire.subscribe(run_id, 0)
    [card] = await run.waiting()
    await wire.ask("resume", answers={card["approval_id"]: APPROVE})
    assert (await run.completed())["answer"] == "Done."
    second, _ = await sdk.runs.list(thread)
    assert texts(await sdk.runs.join(thread, second["run_id"]))[-2:] == ["Sent to ann", "Done."]


async def test_an_approval_raised_over_the_socket_is_decided_here(server, sdk, open_wire):
    run = await (await open_wire(server)).start(graph="agent", message="email")
    await run.waiting()
    modes = ["values", "updates", "messages-tuple", "tools"]
    parts = await drained(
        sdk.runs.stream(run.thread_id, "agent", command={"resume": APPROVE}, stream_mode=modes)
    )
    assert (await run.completed())["answer"] == tokens(parts) == "Done."
    start, end = (part.data for part in parts if part.event == "tools")
    assert (start["event"], start["input"]) == ("on_tool_start", {"to": "ann"})
    assert (end["event"], end["name"]) == ("on_tool_end", "email")
    nodes = [node for part in parts if part.event == "updates" for node in part.data]
    assert [node for node in nodes if "." not in node] == ["tools", "model"]
    assert texts([p for p in parts if p.event == "values"][-1].data)[-1] == "Done."


async def test_parallel_interrupts_are_answered_by_id_one_at_a_time(paused):
    builder = StateGraph(Notes).add_node(*asking("a")).add_node(*asking("b"))
    sdk, result = await paused(builder.add_edge(START, "a").add_edge(START, "b"))
    ids = {each["value"]: each["id"] for each in result["__interrupt__"]}
    with pytest.raises(ConflictError, match="several interrupts"):
        await sdk.runs.create("t", "g", command={"resume": "yes"})
    with pytest.raises(NotFoundError, match="no interrupt"):
        await sdk.runs.create("t", "g", command={"resume": {"0" * 32: "yes"}})
    half = await sdk.runs.wait("t", "g", command={"resume": {ids["b"]: 2}})
    assert (half["log"], half["__interrupt__"]) == (["b=2"], [{"id": ids["a"], "value": "a"}])
    done = await sdk.runs.wait("t", "g", command={"resume": {ids["a"]: None}})
    assert sorted(done["log"]) == ["a=None", "b=2"]


async def test_an_answer_that_does_not_fit_leaves_the_interrupt_open(sdk, thread, agent):
    await sdk.runs.wait(thread, "agent", input=say("email"))
    with pytest.raises(UnprocessableEntityError, match="decisions"):
        await sdk.runs.create(thread, "agent", command={"resume": {"decisions": []}})
    await sdk.runs.wait(thread, "agent", command={"resume": APPROVE})
    assert agent.sent == ["ann"]


async def test_new_input_takes_the_place_of_an_open_interrupt(sdk, thread, agent):
    await sdk.runs.wait(thread, "agent", input=say("email"))
    done = await sdk.runs.wait(thread, "agent", input=say("hi"), multitask_strategy="reject")
    assert [message["type"] for message in done["messages"]] == [
        "human",
        "ai",
        "tool",
        "human",
        "ai",
    ]
    assert agent.sent == []


async def test_no_input_passes_a_breakpoint_also_after_a_state_write(paused):
    graph = steps(noting("a"), noting("b"), noting("c"))
    sdk, result = await paused(graph, interrupt_before=["b", "c"])
    assert result["log"] == ["a"]
    assert (await sdk.runs.wait("t", "g"))["log"] == ["a", "b"]
    await sdk.threads.update_state("t", {"log": ["edit"]})
    assert (await sdk.threads.get_state("t"))["next"] == ["c"]
    assert (await sdk.runs.wait("t", "g"))["log"] == ["a", "b", "edit", "c"]


async def test_a_state_write_in_a_nodes_place_goes_on_after_it(paused):
    sdk, _ = await paused(steps(asking("a"), noting("b")))
    await sdk.threads.update_state("t", {"log": ["mine"]}, as_node="a")
    assert (await sdk.runs.wait("t", "g"))["log"] == ["mine", "b"]


@pytest.mark.parametrize("stops", [None, ["chat"]], ids=["plain", "at a breakpoint"])
async def test_a_reply_that_is_written_as_a_node_waits_for_the_stream_with_no_input(paused, stops):
    model = ScriptedModel("Thank you.")
    sdk, _ = await paused(steps(asking("a"), ("chat", chat_node(model)), interrupt_before=stops))
    await sdk.threads.update_state("t", say("Mine"), as_node="a")
    await sdk.threads.update_state("t", {"note": "a second write"})
    assert (await sdk.threads.get("t"))["status"] == "interrupted"
    state = await sdk.threads.get_state("t")
    assert (state["next"], state["interrupts"], model.histories) == (["chat"], [], [])
    parts = await drained(sdk.runs.stream("t", "g", stream_mode="messages-tuple"))
    assert tokens(parts) == "Thank you."
    latest, *earlier = await sdk.runs.list("t")
    assert latest["run_id"] == parts[0].data["run_id"]
    assert len(earlier) == (2 if stops else 1)  # The second write ran up to the breakpoint.


async def test_no_input_or_only_an_update_answers_nothing(paused):
    sdk, first = await paused(steps(noting("a"), asking("b")))
    assert await sdk.runs.wait("t", "g") == first
    again = await sdk.runs.wait("t", "g", command={"update": {"note": "n"}})
    assert (again["note"], again["__interrupt__"][0]["value"]) == ("n", "b")
    await sdk.runs.wait("t", "g", command={"resume": 1})
    done = await sdk.runs.wait("t", "g", command={"update": [["log", ["late"]]]})
    assert done["log"] == ["a", "b=1", "late"]


@pytest.mark.parametrize(
    ("goto", "log"),
    [
        ("c", ["u", "c: state"]),
        ({"node": "c", "input": {"note": "send"}}, ["u", "c: send"]),
    ],
)
async def test_goto_runs_another_node_in_place_of_the_one_that_asked(paused, goto, log):
    last = ("c", lambda state: {"log": [f"c: {state['note']}"]})
    sdk, _ = await paused(steps(asking("a"), noting("b"), last))
    with pytest.raises(UnprocessableEntityError, match="goto: g has no node 'z'"):
        await sdk.runs.create("t", "g", command={"goto": "z"})
    assert (await sdk.threads.get("t"))["status"] == "interrupted"
    command = {"goto": goto, "update": {"log": ["u"], "note": "state"}}
    assert (await sdk.runs.wait("t", "g", command=command))["log"] == log


async def test_running_again_from_a_question_asks_it_again(sdk, thread, agent):
    await sdk.runs.wait(thread, "agent", input=say("email"))
    asked_at = (await sdk.threads.get_state(thread))["checkpoint"]
    await sdk.runs.wait(thread, "agent", command={"resume": APPROVE})
    assert (await sdk.runs.wait(thread, "agent", checkpoint=asked_at))["__interrupt__"]
    assert agent.sent == ["ann"]


async def test_a_breakpoint_that_comes_with_an_answer_holds_from_the_next_step_on(paused):
    sdk, _ = await paused(steps(noting("a"), asking("b"), noting("c")))
    stopped = await sdk.runs.wait("t", "g", command={"resume": 1}, interrupt_before=["b", "c"])
    assert stopped["log"] == ["a", "b=1"]
    assert (await sdk.threads.get_state("t"))["next"] == ["c"]
    assert (await sdk.runs.wait("t", "g"))["log"] == ["a", "b=1", "c"]


async def test_a_run_that_goes_on_from_a_breakpoint_stops_at_a_new_one(paused):
    sdk, _ = await paused(steps(noting("a"), noting("b"), noting("c")), interrupt_before=["b"])
    assert (await sdk.runs.wait("t", "g", interrupt_after=["b"]))["log"] == ["a", "b"]
    assert (await sdk.runs.wait("t", "g"))["log"] == ["a", "b", "c"]


async def test_a_later_leg_has_the_context_that_its_run_began_with(paused):
    def tell(state, config):
        return {"note": config["configurable"]["tone"]}

    sdk, _ = await paused(steps(asking("a"), tell), context={"tone": "dry"})
    done = await sdk.runs.wait("t", "g", command={"resume": 1})
    assert done["note"] == "dry"
