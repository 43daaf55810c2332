"""States that are larger than an event may be, and integers that JavaScript would round."""

import base64
import random

import pytest
from langchain_core.messages import AIMessage
from langgraph.config import get_stream_writer
from langgraph.graph import MessagesState
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command, interrupt

from runwire.json_values import exact, for_log, from_log, jsonable
from tests.langgraph_api.agent import APPROVE, drained, noting, say, steps, texts, tokens
from tests.support.contract import strict_json
from tests.support.graphs import chain

EVERY_MODE = ["values", "updates", "messages-tuple", "tasks", "checkpoints", "debug", "events"]
LARGE = 1234567890123456789
SMALL_LIMITS = {"max_event_bytes": 100_000, "max_log_bytes": 3_000_000}


def noise(size, seed):
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()


def nested(agent):
    return steps(noting("a"), ("agent", agent.graph))


@pytest.mark.parametrize("in_subgraph", [False, True], ids=["root", "subgraph"])
async def test_two_turns_with_a_pdf_each_get_their_answers(ordinary, agent, in_subgraph):
    sdk = await ordinary(nested(agent) if in_subgraph else agent.graph)
    options = {"stream_mode": ["values", "messages-tuple", "custom"], "stream_subgraphs": True}
    pdfs = [noise(3_400_000, turn) for turn in range(2)]
    for pdf in pdfs:
        attached = {"type": "file", "mimeType": "application/pdf", "data": pdf}
        given = say([{"type": "text", "text": "Read"}, attached])
        parts = await drained(sdk.runs.stream("t", "g", input=given, **options))
        assert texts(parts[-1].data)[-1] == "You said: Read"
    assert [each["content"][1]["data"] for each in parts[-1].data["messages"][::2]] == pdfs


async def test_every_mode_gives_whole_states_that_are_larger_than_an_event(ordinary, agent):
    sdk = await ordinary(nested(agent), **SMALL_LIMITS)
    said = [f'é"\\{noise(30_000, turn)}' for turn in range(3)]
    for text in said:
        await sdk.runs.wait("t", "g", input=say(text))
    options = {"stream_mode": EVERY_MODE, "stream_subgraphs": True}
    asked = await drained(sdk.runs.stream("t", "g", input=say("email"), **options))
    done = await drained(sdk.runs.stream("t", "g", command={"resume": APPROVE}, **options))

    assert len(str(asked)) > SMALL_LIMITS["max_log_bytes"]
    for parts in (asked, done):
        whole = {p.event.split(":")[0] for p in parts if said[0][3:] in str(p.data)}
        assert whole >= {"values", "values|agent", "tasks", "tasks|agent", "debug", "events"}
        inner = [p.data for p in parts if p.event.startswith("values|")]
        assert {tuple(texts(values)[:6:2]) for values in inner} == {tuple(said)}
    assert tokens(done).endswith("Done.")
    again = await drained(sdk.runs.join_stream("t", done[0].data["run_id"]))
    assert [p for p in again if "|" in p.event] == [p for p in done if "|" in p.event]


class Files(MessagesState):
    files: dict


async def test_a_state_that_is_too_large_to_be_a_runs_output_does_not_fail_it(ordinary):
    files = {f"{n}.txt": noise(30_000, n) for n in range(5)}
    sdk = await ordinary(chain(("write", lambda _: {"files": files}), state=Files), **SMALL_LIMITS)
    parts = await drained(sdk.runs.stream("t", "g", input={}, stream_mode=["updates", "values"]))
    assert [part.data for part in parts[-2:]] == [
        {"write": {"files": files}},
        {"messages": [], "files": files},
    ]


class Account(MessagesState):
    number: int
    text: str


def count_on(state):
    get_stream_writer()({"number": state["number"]})
    step = interrupt({"numbers": [state["number"]], "text": str(LARGE)})
    call = {"id": "c", "name": "pay", "args": {"to": state["messages"][0].additional_kwargs["to"]}}
    return {"number": state["number"] + step, "messages": [AIMessage("", tool_calls=[call])]}


async def test_a_large_integer_stays_an_integer_in_and_out(serve, sdk_for, open_wire):
    server = await serve({"g": chain(count_on, state=Account)})
    sdk = await sdk_for(server)
    graph, config = RemoteGraph("g", client=sdk), {"configurable": {"thread_id": "t"}}
    given = {**say("hi", additional_kwargs={"to": -LARGE}), "number": LARGE, "text": str(LARGE)}

    [asked] = (await graph.ainvoke(given, config))["__interrupt__"]
    assert asked["value"] == {"numbers": [LARGE], "text": str(LARGE)}
    assert (await graph.aget_state(config)).interrupts[0].value == asked["value"]
    done = await graph.ainvoke(Command(resume=LARGE), config)
    assert (done["number"], done["text"]) == (2 * LARGE, str(LARGE))
    assert done["messages"][-1]["tool_calls"][0]["args"] == {"to": -LARGE}
    assert (await sdk.threads.get("t"))["values"] == done

    modes = ["updates", "custom"]
    await drained(sdk.runs.stream("t", "g", input=given, stream_mode=modes))
    parts = await drained(sdk.runs.stream("t", "g", command={"resume": 1}, stream_mode=modes))
    assert parts[1].data == {"number": LARGE}
    assert parts[2].data["count_on"]["number"] == LARGE + 1

    run = await (await open_wire(server)).subscribe(parts[0].data["run_id"].partition(".")[0], 0)
    await run.completed()
    assert run.all("progress")[0]["number"] == str(LARGE)
    assert run.all("interrupt")[0]["value"]["numbers"] == [str(LARGE)]
    assert run.all("updates")[-1]["value"]["count_on"]["number"] == str(LARGE + 1)


@pytest.mark.parametrize(
    "value",
    [2**53, 2**53 + 1, -(2**63), 2**64 - 1, 2**64, {LARGE: LARGE}, '"\\u00312"', "\\u00312", "12"],
    ids=repr,
)
def test_the_log_has_a_value_in_the_form_of_each_api(value):
    encoded = for_log([value, LARGE])
    assert strict_json(encoded) == jsonable([value, LARGE])
    assert from_log(encoded) == exact([value, LARGE])
