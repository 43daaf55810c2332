"""Whatever a graph says becomes strict JSON, and never fails its run."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypedDict

import pytest
from langchain_core.messages import AIMessageChunk
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint
from langgraph.graph.ui import push_ui_message
from langgraph.types import interrupt
from pydantic import BaseModel

from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.turns import answers, settled, turn


@dataclass
class Point:
    x: float


class Price(BaseModel):
    amount: Decimal


STORABLE = {
    "nul": ("a\0b", "a\0b"),
    "floats": ([float("nan"), float("inf"), -float("inf"), 0.1], [None, None, None, 0.1]),
    "bytes": (b"\xff\0", "/wA="),
    "decimal": (Decimal("0.10"), "0.10"),
    "set": ({1}, [1]),
    "tuple": ((1, (2,)), [1, [2]]),
    "integers": ([2**53, 2**53 + 1, -(2**53) - 1], [2**53, str(2**53 + 1), str(-(2**53) - 1)]),
    "keys": ({1: "a", "\0": "b"}, {"1": "a", "\0": "b"}),
}
"""What LangGraph's checkpointer can keep too: each as Python has it, and as a client gets it."""

ANY = STORABLE | {
    "dataclass": (Point(float("nan")), {"x": None}),
    "model": (Price(amount=Decimal("1.5")), {"amount": "1.5"}),
    "surrogate": ("a\ud800b", "a\ufffdb"),
    "huge": (2**70, str(2**70)),
    "object": (object(), "object"),
}


def given(cases):
    return {name: value for name, (value, _) in cases.items()}


def expected(cases):
    return {name: value for name, (_, value) in cases.items()}


async def test_awkward_values_pass_through_progress_ui_an_interrupt_and_the_output(
    serve, connect, database
):
    class State(TypedDict):
        result: Any

    def ask(state):
        get_stream_writer()(given(ANY))
        push_ui_message("card", given(ANY), id="card", state_key=None)
        return {"result": [given(STORABLE), interrupt(given(STORABLE))]}

    wire = await connect(await serve({"chat": chain(ask, state=State)}))

    run = await wire.start(input={"result": "\0"}, metadata={"\0": "\0"})
    [approval] = await run.waiting()
    [listed] = (await wire.ask("list_runs"))["items"]
    await wire.ask("resume", answers={approval["approval_id"]: "yes\0"})
    snapshot = await settled(wire, run)

    assert snapshot["progress"] == snapshot["ui"][0]["props"] == expected(ANY)
    assert approval["value"] == listed["approvals"][0]["value"] == expected(STORABLE)
    assert snapshot["output"] == {"result": [expected(STORABLE), "yes\0"]}
    assert snapshot["metadata"] == {"\0": "\0"}
    live = run.events
    assert (await wire.subscribe(run.id, after=0)).events == live


async def test_awkward_text_comes_back_exactly(serve, connect, database):
    text = 'a\0b\r\n\r\ndata: x\n\nevent: done\u2028\x85\x1b[2J "\\u0000" \U0001f600'
    wire = await connect(await serve({"chat": chat_graph(ScriptedModel(echo))}))

    run = await turn(wire, text)

    assert run.snapshot["messages"][0]["text"] == text
    assert run.text == run.snapshot["answer"] == f"You said: {text}"
    assert len((await wire.ask("list_threads"))["items"]) == 1


async def test_a_lone_surrogate_from_a_model_is_replaced(wire_to, database):
    model = ScriptedModel(["half ", AIMessageChunk("\ud83d"), " an emoji"])

    run = await turn(await wire_to(chat_graph(model)))

    assert [run.text] == answers(run) == ["half \ufffd an emoji"]


async def test_progress_that_holds_itself_or_nests_very_deep_does_not_fail_the_run(wire_to):
    def work(state):
        ring, deep = {"name": "ring"}, []
        ring["self"] = ring
        for _ in range(5000):
            deep = [deep]
        get_stream_writer()({"deep": deep})
        get_stream_writer()(ring)

    run = await turn(await wire_to(chain(work)))

    assert run.snapshot["progress"] == {"name": "ring", "self": "dict"}


@pytest.mark.parametrize("result", ["text", [1, 2], 0, False])
async def test_an_entrypoint_may_return_any_value(wire_to, result):
    @entrypoint()
    def compute(_):
        return result

    run = await turn(await wire_to(compute), input=1)

    assert run.snapshot["output"] == result


@pytest.mark.parametrize(("limit", "writes"), [("max_event_bytes", 1), ("max_log_bytes", 10)])
async def test_a_run_that_says_too_much_ends_with_too_large(wire_to, limit, writes):
    def work(state):
        for _ in range(writes):
            get_stream_writer()("x" * (int(state["messages"][-1].text) // writes))

    wire = await wire_to(chain(work), **{limit: 50_000})

    run = await turn(wire, "60000", status="failed", thread_id="t")
    assert run.snapshot["error"]["code"] == "too_large"
    await turn(wire, "45000", thread_id="t")


async def test_an_answer_too_large_for_one_event_is_not_left_streaming(wire_to):
    model = ScriptedModel(("x" * 999 + " ") * 60, "Short.")
    wire = await wire_to(chat_graph(model), max_event_bytes=50_000)

    run = await turn(wire, status="failed", thread_id="t")

    assert run.snapshot["error"]["code"] == "too_large"
    assert answers(await turn(wire, thread_id="t")) == ["Short."]


async def test_a_state_key_keeps_a_scalar_that_jsonb_would_refuse_or_change(wire_to, database):
    scalars = {"text": "a\0b", "nan": float("nan"), "inf": -float("inf"), "large": 1e20}

    def read(state):
        return {"messages": [("ai", repr({key: state[key] for key in scalars}))]}

    state = TypedDict("State", {"messages": list} | dict.fromkeys(scalars, Any))
    wire = await wire_to(
        chain(("write", lambda _: scalars), ("ask", lambda _: interrupt("?")), read, state=state)
    )

    run = await wire.start(message="Hi")
    [approval] = await run.waiting()
    await wire.ask("resume", answers={approval["approval_id"]: {}})

    assert (await settled(wire, run))["answer"] == repr(scalars)
