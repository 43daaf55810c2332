"""A stream has all the progress since its request, however quick the graph is."""

import pytest
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, interrupt

from runwire.chat_apis import following
from runwire.delivery.waiting import until
from runwire_protocol import ENDED
from tests.support.graphs import chain
from tests.support.model import ScriptedModel
from tests.support.sse import EventStream
from tests.support.waiting import Gate


def reports(events):
    kinds = ("CUSTOM", "data-progress")
    return [each.get("value", each.get("data")) for each in events if each["type"] in kinds]


def reporting(*steps):
    def report(state):
        for step in steps:
            get_stream_writer()({"step": step})

    return f"report {steps}", report


async def read_until(response, text):
    stream = EventStream(response)
    await stream.until(lambda message: text in message.text)
    return [message.data for message in stream.seen]


async def say_yes(api, said, events):
    if api.name == "ag-ui":
        [asked] = events[-1]["outcome"]["interrupts"]
        yes = {"interruptId": asked["id"], "status": "resolved", "payload": True}
        return await api.post(said, resume=[yes])
    said, answer = await api.history()
    [part] = answer["parts"]
    part.update(state="approval-responded", approval={**part["approval"], "approved": True})
    return await api.post(said, answer)


@pytest.fixture(params=["at once", "when the run is at rest"])
def opening(request, monkeypatch):
    """When a stream opens. On a busy server, the graph may be far ahead by then."""
    readable_run = following.readable_run

    async def late(server, user, run_id):
        await until(server.source, run_id, {"waiting", *ENDED})
        return await readable_run(server, user, run_id)

    if request.param != "at once":
        monkeypatch.setattr(following, "readable_run", late)


async def test_a_message_and_an_answer_each_get_their_own_progress(api_of, opening):
    ask = "ask", lambda state: interrupt("Go on?") and None
    api = await api_of(chain(reporting(1, 2), ask, reporting(3, 4)))
    said = api.message("1", "Go")

    events = await api.post(said)
    assert reports(events) == [{"step": 1}, {"step": 2}]
    assert events[0]["type"] in ("RUN_STARTED", "start")
    assert reports(await say_yes(api, said, events)) == [{"step": 3}, {"step": 4}]


async def test_progress_that_follows_a_retraction_is_sent(api_of):
    gate = Gate()
    model = ScriptedModel(["Draft", gate, ConnectionError()], "Final")

    async def answer(state):
        reply = await model.ainvoke(state["messages"])
        get_stream_writer()({"step": 1})
        return {"messages": [reply]}

    graph = StateGraph(MessagesState).add_edge(START, "answer")
    api = await api_of(graph.add_node(answer, retry_policy=RetryPolicy(0, jitter=False)))
    async with api.open(api.message("1", "Go")) as response:
        await read_until(response, "Draft")
        gate.open()
        assert reports(await read_until(response, '"step"')) == [{"step": 1}]


async def test_a_rejoin_gets_the_latest_progress_only_while_the_run_goes(api_of):
    gate = Gate()

    async def hold(state):
        await gate.wait()

    api = await api_of(chain(reporting(1, 2), hold))
    said = api.message("1", "Go")
    async with api.open(said) as first:
        await read_until(first, '{"step":2}')
    async with api.open(said) as again:
        rejoined = await read_until(again, '"step"')
        gate.open()
        await again.read()

    assert reports(rejoined) == [{"step": 2}]
    assert reports(await api.post(said)) == []
