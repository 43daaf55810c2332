"""`runwire chat`: streaming, stopping, reconnecting, and what may reach the terminal."""

import re
import unicodedata

import pytest
from langchain_core.messages import AIMessage
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.ui import push_ui_message
from langgraph.types import interrupt
from typing_extensions import TypedDict

from benchmarks.ports import free_port
from runwire import User
from runwire.demo import GRAPHS, POLICIES
from tests.client.graphs import asking, echoing, saying
from tests.client.terminal import CTRL_D, piped
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import ScriptedModel, echo
from tests.support.waiting import Gate


async def test_a_turn_shows_its_tool_its_card_and_its_answer(serve, chat_with):
    chat = await chat_with(await serve(GRAPHS, policy=POLICIES, default_graph="support"))

    await chat.say("Where is order A1001?")

    await chat.shows("order_card", "status: shipped")
    await chat.shows("Your order has been **shipped** and should arrive on Thursday.\n", "> ")
    assert "Looking up order A***: done" in chat.shown
    chat.press(CTRL_D)
    assert await chat.exited() == 0


async def test_ctrl_c_stops_the_run_and_the_next_turn_follows_it(serve, chat_with):
    gate = Gate()
    model = ScriptedModel(["Once upon ", gate, "a time"], echo)
    chat = await chat_with(await serve({"chat": chat_graph(model)}))
    await chat.say("A story")
    await chat.shows("Once upon ")

    await chat.press_ctrl_c()
    await gate.abandoned()
    await chat.shows("Stopped.")
    await chat.answer("> ", "Shorter")

    await chat.shows("You said: Shorter")
    assert [m.text for m in model.histories[-1]] == ["A story", "Once upon ", "Shorter"]


async def test_ctrl_c_at_the_prompt_drops_the_line(serve, chat_with):
    chat = await chat_with(await serve({"chat": echoing()}))
    await chat.shows("> ")
    chat.press("never mind")
    await chat.shows("never mind")

    await chat.press_ctrl_c()
    await chat.say("Héllo 🙂")

    await chat.shows("You said: Héllo 🙂\n")


async def test_a_lost_connection_is_reported_and_no_text_is_lost_or_repeated(
    serve, proxy, chat_with
):
    gate = Gate()
    relay = await proxy(await serve({"chat": saying("Once upon ", gate, "a time")}))
    chat = await chat_with(relay)
    await chat.say("A story")
    await chat.shows("Once upon ")

    relay.cut()
    gate.open()

    await chat.shows("Connection lost", "Reconnected", "> ")
    assert chat.shown.count("Once upon ") == chat.shown.count("a time") == 1


async def test_a_second_ctrl_c_leaves_when_the_server_is_out_of_reach(serve, proxy, chat_with):
    relay = await proxy(await serve({"chat": saying("Once upon ", Gate())}))
    chat = await chat_with(relay)
    await chat.say("A story")
    await chat.shows("Once upon ")
    relay.refusing = True
    relay.cut()
    await chat.shows("Connection lost")

    await chat.press_ctrl_c()
    await chat.shows("Ctrl-C again leaves")
    await chat.press_ctrl_c()

    assert await chat.exited() == 1
    assert "Traceback" not in chat.shown


async def test_a_step_that_runs_again_has_its_text_withdrawn(serve, chat_with):
    model = ScriptedModel(["First try ", Gate()], "Second try")
    server = await serve({"chat": chat_graph(model)}, drain_timeout=0.1)
    chat = await chat_with(server)
    await chat.say("Hello")
    await chat.shows("First try ")

    await server.restart()

    await chat.shows('Withdrawn: "First try"', "Second try\n", "> ")


async def test_parallel_answers_are_written_one_after_another(serve, chat_with):
    left, right = Gate(), Gate()
    graph = StateGraph(MessagesState)
    graph.add_node("left", chat_node(ScriptedModel(["Left begins, ", left, "left ends."])))
    graph.add_node("right", chat_node(ScriptedModel([right, "Right, all of it."])))
    server = await serve({"both": graph.add_edge(START, "left").add_edge(START, "right").compile()})
    chat = await chat_with(server)
    await chat.say("Hello")
    await chat.shows("Left begins, ")

    right.open()
    left.open()

    await chat.shows("> ")
    assert "Left begins, left ends.\nRight, all of it.\n" in chat.shown


async def test_a_thread_can_be_left_at_an_approval_and_taken_up_again(serve, chat_with):
    server = await serve({"chat": echoing(), "ask": asking()})
    chat = await chat_with(server, "ask")
    await chat.say("First")
    await chat.answer("Answer", "red")
    await chat.say("Second")
    await chat.shows("Answer")
    chat.press(CTRL_D)
    await chat.shows("still open", "--thread ", "\n")
    assert await chat.exited() == 0

    again = await chat_with(server, "--thread", re.search(r"--thread (\w+)", chat.shown)[1])

    await again.shows("> First", "Got 'red'.", "> Second", "Which colour?")
    await again.answer("Answer", "blue")
    await again.shows("Got 'blue'.")


ESCAPES = "\x1b[2J \x1b]0;title\x07 \x9b31m a\rb\x08 \u202eevil\x00"
SPELLED = r"\x1b[2J \x1b]0;title\x07 \x9b31m a\rb\x08 \u202eevil\x00"


async def test_escapes_from_the_server_stay_text_wherever_they_are(serve, chat_with):
    async def show(state):
        get_stream_writer()({"message": ESCAPES})
        push_ui_message(ESCAPES, {ESCAPES: ESCAPES}, state_key=None)

    async def ask(state):
        field = {"name": "pick", "label": ESCAPES, "type": "select", "options": [ESCAPES, "ok"]}
        form = {"form_type": "x", "title": ESCAPES, "context": {"a": ESCAPES}, "fields": [field]}
        interrupt(form | {"action": ESCAPES})
        return {"messages": [AIMessage("The end")]}

    graph = chain(("say", chat_node(ScriptedModel(ESCAPES))), show, ask).compile()
    chat = await chat_with(await serve({"chat": graph}))

    await chat.say("Hello")
    await chat.answer("Approve", "y")
    await chat.answer("optional): ", "ok")
    await chat.shows("The end")

    without_our_styles = re.sub("\x1b\\[(0|1|2|22|31)m", "", chat.shown)
    steering = {c for c in without_our_styles if unicodedata.category(c) in ("Cc", "Cf")}
    assert steering == {"\n"}
    assert chat.shown.count(SPELLED) == 10


async def test_piped_lines_are_turns_and_only_answers_reach_standard_output(serve):
    model = ScriptedModel(echo)
    server = await serve({"chat": chat_graph(model)})

    status, output, _ = await piped(server.url, lines="\ufeffHéllo\r\n\r\nAgain".encode())

    assert (status, output) == (0, "You said: Héllo\nYou said: Again\n")
    assert len(model.histories[-1]) == 3


async def test_a_failed_run_or_a_bad_line_is_reported_and_the_rest_go_on(serve):
    model = ScriptedModel(RuntimeError("the secret cause"), echo)
    server = await serve({"chat": chat_graph(model)})

    status, output, errors = await piped(server.url, lines=b"One\ncaf\xe9\nThree\n")

    assert (status, output) == (1, "You said: Three\n")
    assert re.search(r"! .*\(trace \w+\).*\n! .*UTF-8", errors, re.DOTALL)
    assert "secret" not in errors


class Order(TypedDict):
    code: str
    count: int
    tags: list[str]


class Receipt(TypedDict):
    receipt: str


async def test_a_graph_without_messages_is_asked_for_its_keys_and_shows_its_output(serve):
    class State(Order, Receipt):
        pass

    async def bill(state):
        return {"receipt": repr([state["code"], state["count"], state["tags"]])}

    graph = chain(bill, state=State, input_schema=Order, output_schema=Receipt).compile()
    server = await serve({"bill": graph})

    status, output, errors = await piped(server.url, lines=b'42\n1,000\n3\n["a"]\n')

    assert (status, output) == (0, "receipt: ['42', 3, ['a']]\n")
    assert "count: 1,000\n! Type a number" in errors


async def test_a_server_that_is_not_there_gives_a_clear_error():
    port = free_port()

    status, _, errors = await piped(f"http://127.0.0.1:{port}")

    assert status == 1
    assert errors.startswith(f"Error: cannot connect to ws://127.0.0.1:{port}/ws")
    assert "runwire serve" in errors


@pytest.mark.parametrize("arguments", [[], ["chta"]])
async def test_a_missing_or_unknown_graph_gets_the_list(serve, arguments):
    server = await serve({"chat": echoing(), "ask": asking()})

    status, _, errors = await piped(server.url, *arguments)

    assert status == 2
    assert "It serves: chat, ask." in errors


async def test_a_token_is_needed_where_the_server_wants_one(serve):
    async def check(token):
        return User("ada") if token == "good" else None

    server = await serve({"chat": echoing()}, auth=check)

    status, _, errors = await piped(server.url)
    _, output, _ = await piped(server.url, lines=b"Hello\n", env={"RUNWIRE_TOKEN": "good"})

    assert status == 1
    assert "--token" in errors
    assert output == "You said: Hello\n"
