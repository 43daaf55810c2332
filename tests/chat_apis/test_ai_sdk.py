"""What only the AI SDK's stream does."""

import asyncio

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.ui import push_ui_message

from tests.chat_apis.api import Api
from tests.chat_apis.graphs import Mailer
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import ScriptedModel, echo
from tests.support.waiting import Gate

TRANSCRIPT = "data-runwire-messages"


@pytest.fixture
def api_of(served, http):
    async def api_of(graph):
        return Api("ai-sdk", http, await served(graph))

    return api_of


def kinds(chunks):
    return [chunk["type"] for chunk in chunks]


def responded(message, approved):
    [part] = message["parts"]
    verdict = {"state": "approval-responded", "approval": part["approval"] | {"approved": approved}}
    return message | {"parts": [part | verdict]}


@pytest.mark.parametrize("client", ["ai 7", "ai 6"])
async def test_citations_are_sources_and_no_component_is_taken_for_the_messages(served, open_page):
    page_cited = {"type": "citation", "url": "https://example.com/paris", "title": "Paris"}
    script_cited = {"type": "citation", "url": "javascript:alert(1)", "title": "Atlas"}
    notes = [page_cited, script_cited, page_cited, {"type": "citation"}]

    def cite(state):
        push_ui_message("transcript", {"of": "a call"}, state_key=None)
        return {"messages": [AIMessage([{"type": "text", "text": "Paris", "annotations": notes}])]}

    page = await open_page(await served(chain(cite)))
    await page.begin("settled")
    shown = [
        ["user", "Capital?"],
        ["ui", "transcript", {"of": "a call"}],
        ["assistant", "Paris"],
        ["source", "Paris", "https://example.com/paris"],
        ["source", "Atlas", None],
    ]
    assert (await page.do("say", "Capital?"))["shown"] == shown
    assert (await page.do("reload"))["shown"] == shown


async def test_the_transcript_is_sent_only_to_a_client_that_lacks_some_of_it(api_of):
    api = await api_of(chat_graph(ScriptedModel(echo)))
    assert TRANSCRIPT not in kinds(await api.post(api.message("0", "Hi")))
    cut_short = [{"type": "text", "text": "You said", "state": "done"}]
    histories = [
        (False, lambda right: right),
        (False, lambda right: right[-1:]),
        (True, lambda right: []),
        (True, lambda right: right[:-2]),
        (True, lambda right: [*right, api.message("refused", "Hi")]),
        (True, lambda right: [*right[:-1], right[-1] | {"id": "regenerated since"}]),
        (True, lambda right: [*right[:-1], right[-1] | {"parts": cut_short}]),
    ]
    for number, (lacks, held) in enumerate(histories, 1):
        chunks = await api.post(*held(await api.history()), api.message(str(number), "Hi"))
        assert (number, TRANSCRIPT in kinds(chunks)) == (number, lacks)


async def test_a_message_and_its_resending_make_one_run_on_two_servers(
    api_of, database, database_url
):
    model = ScriptedModel("Hello")
    one = await api_of(chat_graph(model))
    other = one if database_url.startswith("sqlite") else await api_of(chat_graph(model))
    said = one.message("1", "Hi")

    async def run_ids(**more):
        twins = (one.post(said, **more), other.post(said, **({"messageId": "1"} | more)))
        return {chunks[0]["messageId"] for chunks in await asyncio.gather(*twins)}

    [first] = await run_ids()
    [second] = await run_ids(trigger="regenerate-message", messageId=first)
    said = one.message("1", "Edited")
    [third] = await run_ids(messageId="1")
    assert len({first, second, third}) == len(model.histories) == 3


async def test_an_answer_that_is_sent_again_closes_its_part(api_of):
    """Or `sendAutomaticallyWhen` would send it for ever."""
    mailer = Mailer()
    api = await api_of(mailer.graph)
    await api.post(api.message("1", "mail ann"))
    said, asking = await api.history()
    for _ in range(2):
        assert "tool-output-available" in kinds(await api.post(said, responded(asking, True)))
    assert mailer.sent == ["ann"]


async def test_an_output_that_is_sent_again_does_not_answer_the_next_question(api_of):
    class SecondReview(HumanInTheLoopMiddleware):
        pass

    mailer = Mailer(middleware=[SecondReview({"send": True})])
    api = await api_of(mailer.graph)
    await api.post(api.message("1", "mail ann"))
    said, asking = await api.history()
    [part] = asking["parts"]
    del part["approval"]
    part.update(state="output-available", output={"approved": True})

    streams = [await api.post(said, asking) for _ in range(2)]
    [first], [again] = ([c["approvalId"] for c in each if "approvalId" in c] for each in streams)
    assert (again, mailer.sent) == (first, [])


async def test_a_no_to_a_breakpoint_that_was_passed_stops_nothing(api_of):
    gate = Gate()
    builder = StateGraph(MessagesState).add_node(
        "a", chat_node(ScriptedModel(["On ", gate, "we go"]))
    )
    api = await api_of(builder.add_edge(START, "a").compile(interrupt_before=["a"]))
    await api.post(api.message("1", "Hi"))
    said, asking = await api.history()

    async with api.open(said, responded(asking, True)) as going_on:
        await going_on.content.readuntil(b"On ")
        assert await api.post(said, responded(asking, False)) == "already_decided"
        gate.open()
        assert b'"finishReason":"stop"' in await going_on.read()
