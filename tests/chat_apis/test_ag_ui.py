"""What only AG-UI has: shared state, tools that run in the page, and its rules for input."""

import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from runwire import PageTools, Policy
from tests.chat_apis.api import Api
from tests.chat_apis.graphs import Mailer
from tests.support.graphs import chain, chat_graph
from tests.support.model import Call, ScriptedModel, echo
from tests.support.waiting import Gate


class Plan(MessagesState):
    steps: Annotated[list, operator.add]
    city: str
    secret: str


@pytest.fixture
def client():
    return "ag-ui"


@pytest.fixture
def api_of(served, http):
    async def api_of(graph, policy=None, **settings):
        return Api("ag-ui", http, await served(graph, policy, **settings))

    return api_of


async def test_state_is_shared_mid_run_at_an_interrupt_and_after_a_stop(served, open_page):
    def plan(state):
        return {"steps": ["plan"], "secret": "PRIVATE"}

    async def search(state):
        await model.ainvoke("Go")
        return {"steps": ["search"]}

    gate = Gate()
    model = ScriptedModel(["Looking ", gate, "here"])
    graph = chain(plan, search, ("ask", lambda state: interrupt("Go on?")), state=Plan)
    page = await open_page(await served(graph, Policy(state_keys=["steps"], input_keys=["steps"])))
    await page.do("offer", {}, {"tab": 2})
    await page.begin("say", "Hi")
    assert (await page.begin("sees", "Looking "))["state"] == {"tab": 2, "steps": ["plan"]}
    gate.open()
    assert (await page.begin("settled"))["state"] == {"tab": 2, "steps": ["plan", "search"]}

    await page.do("stop")
    assert (await page.do("reload"))["state"] == {"steps": ["plan", "search"]}
    assert (await page.do("say", "Again"))["state"] == {"steps": ["plan", "search"] * 2}


async def test_a_tab_that_has_missed_a_turn_undoes_neither_it_nor_its_state(api_of):
    def move(state):
        said = state["messages"][-1].text
        return {"city": said} if said != "Stay" else {"steps": [state["city"]]}

    policy = Policy(input_keys=["city"], output_keys=["city", "steps"])
    api = await api_of(chain(move, state=Plan), policy)
    first = api.message("1", "Rome")
    await api.post(first)
    await api.post(first, api.message("2", "Oslo"), state={"city": "Rome"})
    events = await api.post(first, api.message("3", "Stay"), state={"city": "Rome"})

    [*_, shown] = [each["messages"] for each in events if each["type"] == "MESSAGES_SNAPSHOT"]
    assert [each["content"] for each in shown] == ["Rome", "Oslo", "Stay"]
    changes = [
        change for each in events if each["type"] == "STATE_DELTA" for change in each["delta"]
    ]
    assert {each["path"]: each["value"] for each in changes} == {
        "/city": "Oslo",
        "/steps": ["Oslo"],
    }


async def test_a_result_that_comes_with_a_new_message_is_kept_and_gets_no_reply(api_of):
    model = ScriptedModel(Call("highlight"), echo)
    agent = create_agent(model, middleware=[PageTools()])
    api = await api_of(agent, Policy(context_keys=["page_tools"]))
    said = api.message("1", "Show me")
    ending = (await api.post(said, tools=[{"name": "highlight"}]))[-1]
    [call_id] = ending["outcome"]["pendingToolCallIds"]
    result = {"id": "2", "role": "tool", "toolCallId": call_id, "content": "Shown"}
    for _ in range(2):
        await api.post(said, result, api.message("3", "Thanks"))

    [_, history] = model.histories
    assert [each.text for each in history] == ["Show me", "", "Shown", "Thanks"]
    shown = [each.get("content") for each in await api.history()]
    assert shown == ["Show me", None, "Shown", "Thanks", "You said: Thanks"]


async def test_an_answer_to_an_earlier_turn_decides_nothing_and_gets_the_open_interrupt(api_of):
    mailer = Mailer()
    api = await api_of(mailer.graph)
    first = api.message("1", "mail ann")
    [old] = (await api.post(first))[-1]["outcome"]["interrupts"]
    giving_up = [{"interruptId": old["id"], "status": "cancelled"}]
    waiting = (await api.post(first, api.message("2", "mail bob"), resume=giving_up))[-1]

    late = [{"interruptId": old["id"], "status": "resolved", "payload": True}]
    assert (await api.post(first, resume=late))[-1] == waiting
    assert mailer.sent == []


async def test_a_providers_file_handle_is_skipped_and_not_read_as_a_url(api_of):
    model = ScriptedModel(echo)
    api = await api_of(chat_graph(model))
    handles = ["file-abc", "https://files.example/abc"]
    files = [{"type": "image", "source": {"type": "file", "value": each}} for each in handles]
    await api.post({"id": "1", "role": "user", "content": [{"type": "text", "text": "Hi"}, *files]})

    assert model.histories[0][0].content == "Hi"
