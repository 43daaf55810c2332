"""The real `@ag-ui/client`, and the chat class of `ai` 6 and 7, against a real server."""

import base64
import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.ui import push_ui_message
from langgraph.types import interrupt

from runwire import PageTools, Policy, ToolPolicy
from tests.chat_apis.graphs import Mailer
from tests.security.tokens import mint
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import Call, ScriptedModel, Think, echo
from tests.support.waiting import Gate

only_ag_ui = pytest.mark.parametrize("client", ["ag-ui"])


def turn(text):
    return [["user", text], ["assistant", f"You said: {text}"]]


@pytest.fixture
def page_of(served, open_page):
    async def page_of(graph, policy=None):
        page = await open_page(await served(graph, policy))
        await page.begin("settled")
        return page

    return page_of


async def is_kept(page, view):
    """Whether a reload shows what was drawn live."""
    again = await page.do("reload")
    keys = ("shown", "asked", "ids", "errors")
    assert [again[key] for key in keys] == [view[key] for key in keys]
    return True


async def test_it_chats_regenerates_and_edits(page_of):
    model = ScriptedModel(echo)
    page = await page_of(chat_graph(model))
    await page.do("say", "one")
    view = await page.do("say", "two")
    assert view["shown"] == [*turn("one"), *turn("two")]
    assert await is_kept(page, view)

    await page.do("regenerate")
    assert (await page.do("regenerate"))["shown"] == view["shown"]
    await page.do("edit", 0, "uno")
    view = await page.do("edit", 0, "one")
    assert view["shown"] == turn("one")
    assert await is_kept(page, view)
    said = [[each.text for each in history if each.type == "human"] for history in model.histories]
    assert said == [["one"], *[["one", "two"]] * 3, ["uno"], ["one"]]


async def test_it_approves_rejects_and_edits_calls_also_after_a_reload(page_of):
    mailer = Mailer()
    page = await page_of(mailer.graph)
    view = await page.do("say", "mail ann bob")
    assert view["asked"] == [{"to": "ann"}, {"to": "bob"}]
    assert await is_kept(page, view)

    view = await page.do("decide", True, False)
    assert view["shown"] == [
        ["user", "mail ann bob"],
        ["tool", "send", "done"],
        ["tool", "send", "rejected"],
        ["ui", "receipt", {"count": 1}],
        ["assistant", "That is all."],
    ]
    await page.do("say", "mail cy")
    view = await page.do("answer", {"approved": True, "editedArgs": {"to": "di"}})
    assert (mailer.sent, view["errors"], view["asked"]) == (["ann", "di"], [], [])
    assert await is_kept(page, view)


async def test_it_answers_a_form_a_question_beside_it_and_a_breakpoint(page_of):
    form = {"form_type": "age", "fields": [{"name": "age", "type": "number", "required": True}]}
    answers = {}
    builder = StateGraph(MessagesState)
    builder.add_node("a", lambda state: answers.update(a=interrupt(form)))
    builder.add_node("b", lambda state: answers.update(b=interrupt("Your name?")))
    builder.add_node("c", chat_node(ScriptedModel("Thanks")))
    builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
    page = await page_of(builder.compile(interrupt_before=["c"]))

    assert (await page.do("say", "Hi"))["asked"] == [form, "Your name?"]
    assert (await page.do("answer", {"approved": True, "age": 7}, "Al"))["asked"] == [None]
    view = await page.do("decide", True)

    assert answers == {"a": {"approved": True, "age": 7}, "b": "Al"}
    assert (view["shown"], view["errors"]) == ([["user", "Hi"], ["assistant", "Thanks"]], [])


async def test_it_rejoins_mid_answer_and_stops(page_of):
    first, second = Gate(), Gate()
    model = ScriptedModel([Think("Hm so"), "One ", first, "two ", second, "three"], echo)
    page = await page_of(chat_graph(model), Policy(reasoning=True))
    await page.begin("say", "Count")
    await page.begin("sees", "One ")
    await page.begin("reload")
    await page.begin("sees", "One ")
    first.open()
    await page.begin("sees", "One two ")
    await page.do("stop")

    view = await page.do("say", "more")
    stopped = [["user", "Count"], ["reasoning", "Hm so"], ["assistant", "One two "]]
    assert view["shown"] == [*stopped, *turn("more")]
    assert await is_kept(page, view)


async def test_it_stops_at_an_approval_and_after_one(page_of):
    mailer, gate = Mailer(), Gate()
    page = await page_of(mailer.graph)
    await page.do("say", "mail ann")
    assert (await page.do("stop"))["asked"] == []
    await page.do("say", "mail bob")
    mailer.model.script._replies = [["It is ", gate, "sent"]]
    await page.begin("decide", True)
    await page.begin("sees", "It is ")
    view = await page.do("stop")

    assert (mailer.sent, view["shown"][-1]) == (["bob"], ["assistant", "It is "])
    assert view["shown"][1] == ["tool", "send", "cancelled"]
    assert await is_kept(page, view)


async def test_it_survives_a_killed_server(spawn, open_page, tmp_path):
    server = await spawn("chat=tests.chat_apis.graphs:payer", "--no-auth", cwd=tmp_path)
    page = await open_page(server)
    await page.begin("settled")
    await page.do("say", "Pay")
    await page.begin("decide", True)
    await page.begin("sees", "First try ")
    await server.kill()
    await server.start()
    view = await page.begin("settled")

    paid = [["user", "Pay"], ["tool", "pay", "done"], ["assistant", "It is paid now."]]
    assert (view["shown"], view["errors"]) == (paid, [])
    assert (tmp_path / "payments").read_text() == "paid\n"


async def test_text_that_is_taken_back_or_redacted_ends_up_right(page_of):
    gate = Gate()
    drafter = ScriptedModel(["A draft ", gate, "here"])

    async def rewrite(state):
        await drafter.ainvoke("Go")
        return {"messages": [AIMessage("Better")]}

    async def cite(state):
        answer = await ScriptedModel("Paris").ainvoke("Go")
        await ScriptedModel("GRADE: pass").ainvoke("Go")
        return {"messages": [AIMessage(f"{answer.text} [1]")]}

    page = await page_of(chain(rewrite, cite))
    await page.begin("say", "Hi")
    await page.begin("sees", "A draft ")
    gate.open()
    view = await page.begin("settled")
    assert view["shown"] == [["user", "Hi"], ["assistant", "Better"], ["assistant", "Paris [1]"]]
    assert await is_kept(page, view)


async def test_a_redacted_message_is_replaced_and_can_be_regenerated(page_of):
    page = await page_of(Mailer(middleware=[PIIMiddleware("email")]).graph)
    assert (await page.do("say", "I am a@b.com"))["shown"] == turn("I am [REDACTED_EMAIL]")
    view = await page.do("regenerate")
    assert view["shown"] == turn("I am [REDACTED_EMAIL]")
    assert await is_kept(page, view)


async def test_messages_of_parallel_subgraphs_stay_apart(page_of):
    gates = Gate(), Gate()
    builder = StateGraph(MessagesState)
    builder.add_node("a", chat_graph(ScriptedModel(["a1 ", gates[1], "a2"])))
    builder.add_node("b", chat_graph(ScriptedModel([gates[0], "b1 ", gates[1], "b2"])))
    page = await page_of(builder.add_edge(START, "a").add_edge(START, "b").compile())
    await page.begin("say", "Hi")
    for gate, text in zip(gates, ("a1 ", "b1 "), strict=True):
        await page.begin("sees", text)
        gate.open()
    view = await page.begin("settled")
    assert view["shown"] == [["user", "Hi"], ["assistant", "a1 a2"], ["assistant", "b1 b2"]]


async def test_a_component_is_merged_and_a_picture_in_a_reply_is_shown(page_of):
    gate = Gate()

    async def paint(state):
        push_ui_message("easel", {"size": 2}, id="e", state_key=None)
        await gate.wait()
        push_ui_message("easel", {"done": True}, id="e", state_key=None, merge=True)
        picture = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
        return {"messages": [AIMessage([{"type": "text", "text": "Here"}, picture])]}

    page = await page_of(chain(paint))
    await page.begin("say", "Paint")
    await page.begin("sees", "easel")
    gate.open()
    view = await page.begin("settled")

    *shown, picture = view["shown"]
    assert shown[1:] == [["ui", "easel", {"size": 2, "done": True}], ["assistant", "Here"]]
    assert "data:image/png;base64,AAAA" in str(picture)
    assert await is_kept(page, view)


async def test_a_failure_is_told_without_its_cause_and_the_thread_goes_on(page_of):
    page = await page_of(chat_graph(ScriptedModel(["Half ", ValueError("SECRET")], echo)))
    [error] = (await page.do("say", "Hi"))["errors"]
    assert "SECRET" not in error
    view = await page.do("say", "again")
    assert view["shown"] == [["user", "Hi"], ["assistant", "Half "], *turn("again")]


async def test_an_attachment_reaches_the_model_and_loads_from_the_history(page_of, http):
    model = ScriptedModel("Nice")
    page = await page_of(chat_graph(model))
    photo = base64.b64encode(b"a photo" * 100).decode()
    await page.do("say", "Look", photo)
    await page.do("regenerate")
    [[_, url], *rest] = (await page.do("reload"))["shown"]
    await page.do("regenerate")

    assert rest == [["user", "Look"], ["assistant", "Nice"]]
    async with http.get(url) as response:
        assert await response.read() == b"a photo" * 100
    blocks = [b for [said] in model.histories for b in said.content if b["type"] == "image"]
    assert [block["base64"] for block in blocks] == [photo] * 3
    assert len({block["upload_id"] for block in blocks}) == 1


async def test_it_shares_runs_with_the_socket_and_waits_for_a_reviewer(
    served, open_page, open_wire
):
    mailer = Mailer(asks=False)
    server = await served(mailer.graph, Policy(tools={"send": ToolPolicy(required_scope="mail")}))
    alice = await open_wire(server, token=mint("alice"))
    run = await alice.start(message="mail ann", thread_id="t")
    await run.until(lambda: run.all("interrupt"))
    page = await open_page(server)
    assert (await page.begin("sees", "send"))["asked"] == []

    reviewer = await open_wire(server, token=mint("rob", "mail"))
    [card] = (await reviewer.ask("list_approvals"))["items"]
    await reviewer.ask(
        "resume", answers={card["approval_id"]: {"decisions": [{"type": "approve"}]}}
    )
    view = await page.begin("settled")

    assert view["shown"][1] == ["tool", "send", "done"]
    assert (view["shown"][-1], mailer.sent) == (["assistant", "That is all."], ["ann"])


@only_ag_ui
async def test_a_turn_from_elsewhere_is_kept_and_one_that_is_left_out_is_replaced(
    served, open_page, open_wire
):
    server = await served(chat_graph(ScriptedModel(echo)))
    page = await open_page(server)
    await page.begin("settled")
    await page.do("say", "one")
    wire = await open_wire(server, token=mint("alice"))
    run = await wire.start(message="two", thread_id="t")
    await run.until(lambda: run.all("done"))
    await page.do("say", "three")
    view = await page.do("editUnderNewId", 2, "tres")

    assert view["shown"] == [*turn("one"), *turn("two"), *turn("tres")]
    assert await is_kept(page, view)


@only_ag_ui
async def test_state_is_shared_as_far_as_the_policy_opens_it(page_of):
    class State(MessagesState):
        notes: Annotated[list, operator.add]
        city: str
        role: str

    def note(state):
        return {"notes": [f"{state['city']} {state.get('role')}"], "role": "private"}

    policy = Policy(input_keys=["city", "notes"], output_keys=["notes"])
    page = await page_of(chain(note, state=State), policy)
    await page.do("offer", {}, {"city": "Rome", "role": "admin"})
    await page.do("say", "one")
    notes = ["Rome None", "Rome private"]
    assert (await page.do("say", "two"))["state"] == {
        "city": "Rome",
        "role": "admin",
        "notes": notes,
    }
    assert (await page.do("reload"))["state"] == {"notes": notes}


@only_ag_ui
async def test_an_agent_calls_a_tool_that_runs_in_the_page(page_of):
    offered = []

    class Model(ScriptedModel):
        def bind_tools(self, tools, **kwargs):
            offered.append([tool["function"]["name"] for tool in tools])
            return self

    model = Model(Call("locate", {"precise": True}), echo)
    agent = create_agent(model, middleware=[PageTools()])
    page = await page_of(agent, Policy(context_keys=["page_tools", "page_context"]))
    tools = [{"name": "locate", "description": "Where the person is"}]
    await page.do("offer", {"tools": tools, "context": [{"description": "Tab", "value": "Map"}]})
    view = await page.do("say", "Where?")
    assert (view["shown"][-1], view["asked"]) == (["tool", "locate", "open"], [])
    assert await is_kept(page, view)
    view = await page.do("giveResult", "Oslo")

    assert view["shown"][1:] == [["tool", "locate", "Oslo"], ["assistant", "You said: Oslo"]]
    assert (offered, "Map" in model.histories[0][0].text) == ([["locate"]] * 2, True)
    assert await is_kept(page, view)
