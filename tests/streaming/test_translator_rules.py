"""The translator's rules for messages, as a table. No graph runs: each case is a list of steps."""

from contextlib import suppress

import pytest
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
)
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite

from runwire import Policy
from runwire.graphs.events.redactions import Redactions
from runwire.graphs.events.tasks import ModelCall, NodeStart, Observed
from runwire.graphs.events.tools import ToolCards
from runwire.graphs.events.translator import Translator
from runwire.graphs.langgraph_private import model_call_key
from runwire_protocol import fold

CREATED = {"thread_id": "t", "graph": "g", "at": "2026-01-01T00:00:00Z"}
HISTORY = [HumanMessage("Before", id="h"), AIMessage("Earlier.", id="old")]


class Stream:
    """Plays LangGraph's part. A task is named by its path, as in `outer/inner`."""

    def __init__(self):
        self.events = [{"event": "created", "run_id": "r", "seq": 1, "data": CREATED}]
        self.state = list(HISTORY)
        self._new_leg(None)

    def _new_leg(self, earlier):
        self._observed = Observed()
        policy = Policy(hidden_nodes={"hidden"}, hidden_tags={"secret"})
        cards = ToolCards(self._emit, policy, earlier, {})
        self.translator = Translator(
            self._emit, policy, self._observed, earlier, cards, Redactions({}, earlier)
        )

    def _emit(self, event, data):
        seq = len(self.events) + 1
        self.events.append({"event": event, "run_id": "r", "seq": seq, "data": dict(data)})

    def _where(self, task):
        *outer, node = task.split("/")
        ns = tuple(f"{name}:{name}" for name in outer)
        path = "|".join([*ns, f"{node}:{node}"])
        return ns, node, {"langgraph_node": node, "langgraph_checkpoint_ns": path}

    def start(self, task):
        ns, node, _ = self._where(task)
        self.translator.feed("tasks", ns, {"id": node, "name": node, "input": {}})
        self._observed.starts[node] = NodeStart(list(self.state), in_tool="tool" in task)

    def stream(self, task, message_id, text, how="whole"):
        ns, _, metadata = self._where(task)
        metadata["tags"] = [how]
        call = ModelCall(metadata, internal=how == "internal")
        self._observed.model_calls[model_call_key(metadata)] = call
        self.translator.feed("messages", ns, (AIMessageChunk(text, id=message_id), metadata))
        if how != "cut":
            call.result = AIMessage(text, id=message_id)

    def push(self, task, message):
        ns, _, metadata = self._where(task)
        self.translator.feed("messages", ns, (message, metadata))

    def end(self, task, result=None, error=None, interrupts=()):
        ns, node, _ = self._where(task)
        if not isinstance(result, dict):
            result = {"messages": result} if result else {}
        ended = {"id": node, "name": node, "result": result, "error": error}
        self.translator.feed("tasks", ns, {**ended, "interrupts": interrupts})
        with suppress(TypeError):
            self.state += [] if ns else result.get("messages", [])

    def fail(self, task):
        self.end(task, error=ValueError())

    def ask(self, task):
        self.end(task, interrupts=[{"value": "?"}])
        self.translator.pause()
        self._new_leg(fold(self.events))

    def stop(self):
        self.translator.close("cancelled")

    def node(self, task, *streamed, writes=None):
        self.start(task)
        for message_id, text in streamed:
            self.stream(task, message_id, text)
        self.end(task, writes)


def ai(message_id, text, **fields):
    return AIMessage(text, id=message_id, **fields)


def node(task, *streamed, writes=None):
    return lambda stream: stream.node(task, *streamed, writes=writes)


def step(name, *arguments):
    return lambda stream: getattr(stream, name)(*arguments)


ANSWER = node("chat", ("a", "Paris."), writes=[ai("a", "Paris.")])
CASES = {
    "a written draft stays": ([ANSWER], ["a Paris."]),
    "a draft that is not written goes": (
        [node("chat", ("a", "Paris."), ("g", "GRADE"), writes=[ai("a", "Paris.")])],
        ["a Paris."],
    ),
    "a rebuilt message has the state's id": (
        [node("chat", ("a", "Paris."), ("g", "GRADE"), writes=[ai("m", "Paris. [1]")])],
        ["m Paris. [1]"],
    ),
    "a rebuilt message keeps its draft's place": (
        [
            step("start", "slow"),
            step("stream", "slow", "a", "First"),
            node("quick", writes=[ai("b", "Second")]),
            step("end", "slow", [ai("m", "Reworded")]),
        ],
        ["m Reworded", "b Second"],
    ),
    "equal texts are two messages": (
        [ANSWER, node("b", writes=[ai("b", "Paris.")])],
        ["a Paris.", "b Paris."],
    ),
    "a later node removes": (
        [ANSWER, node("check", writes=[RemoveMessage("a"), ai("no", "No.")])],
        ["no No."],
    ),
    "a later node removes all": (
        [ANSWER, node("check", writes=[RemoveMessage(REMOVE_ALL_MESSAGES), ai("no", "No.")])],
        ["no No."],
    ),
    "removing all keeps what is written again": (
        [ANSWER, node("trim", writes=[RemoveMessage(REMOVE_ALL_MESSAGES), ai("a", "Paris.")])],
        ["a Paris."],
    ),
    "a later node overwrites": (
        [ANSWER, node("check", writes={"messages": Overwrite([ai("no", "No.")])})],
        ["no No."],
    ),
    "a later node rewrites": ([ANSWER, node("check", writes=[ai("a", "***")])], ["a ***"]),
    "a later node empties": ([ANSWER, node("check", writes=[ai("a", "")])], []),
    "a hidden node still moderates": ([ANSWER, node("hidden", writes=[ai("a", "***")])], ["a ***"]),
    "history is not news": ([node("chat", writes=[*HISTORY, ai("a", "New.")])], ["a New."]),
    "rewritten history is not news": ([node("trim", writes=[ai("old", "Short.")])], []),
    "a draft stays where its text is kept": (
        [node("write", ("d", "A poem"), writes={"poem": "A poem"})],
        ["d A poem"],
    ),
    "a draft goes where no text is kept": ([node("route", ("d", "yes"), writes={"ok": True})], []),
    "a draft goes if it became a prompt": (
        [node("rewrite", ("d", "Query"), writes=[HumanMessage("Query")])],
        [],
    ),
    "a kept draft gives way to a message": (
        [node("route", ("d", "billing"), writes={"desk": "billing"}), ANSWER],
        ["a Paris."],
    ),
    "no draft is kept after a message": (
        [ANSWER, node("grade", ("g", "GRADE"), writes={"grade": "GRADE"})],
        ["a Paris."],
    ),
    "a stopped draft stays": (
        [step("start", "chat"), step("stream", "chat", "a", "Par", "cut"), step("stop")],
        ["a Par"],
    ),
    "a failed task's draft stays if the run fails": (
        [
            step("start", "chat"),
            step("stream", "chat", "a", "Par", "cut"),
            step("fail", "chat"),
            step("stop"),
        ],
        ["a Par"],
    ),
    "a failed task's draft goes if the graph goes on": (
        [
            step("start", "chat"),
            step("stream", "chat", "a", "Par", "cut"),
            step("fail", "chat"),
            step("end", "handler", [ai("s", "Sorry.")]),
        ],
        ["s Sorry."],
    ),
    "a task that runs again takes its draft back": (
        [
            step("start", "chat"),
            step("stream", "chat", "d", "Lyon."),
            step("ask", "chat"),
            ANSWER,
        ],
        ["a Paris."],
    ),
    "a message from before a pause can be removed": (
        [
            ANSWER,
            step("start", "ask"),
            step("ask", "ask"),
            node("ask", writes=[RemoveMessage("a")]),
        ],
        [],
    ),
    "a kept draft from before a pause gives way": (
        [
            node("write", ("d", "A poem"), writes={"poem": "A poem"}),
            step("start", "ask"),
            step("ask", "ask"),
            node("ask", writes=[ai("m", "A poem")]),
        ],
        ["m A poem"],
    ),
    "a pushed message that is written shows once": (
        [
            step("start", "chat"),
            step("push", "chat", ai("p", "Wait.")),
            step("end", "chat", [ai("p", "Wait."), ai("a", "Done.")]),
        ],
        ["p Wait.", "a Done."],
    ),
    "an internal call shows only if it is written": (
        [
            step("start", "chat"),
            step("stream", "chat", "x", "JSON", "internal"),
            step("stream", "chat", "a", "Paris.", "internal"),
            step("end", "chat", [ai("a", "Paris.")]),
        ],
        ["a Paris."],
    ),
    "a call with a hidden tag never shows": (
        [
            step("start", "chat"),
            step("stream", "chat", "x", "Plan", "secret"),
            step("end", "chat", [ai("x", "Plan")]),
        ],
        [],
    ),
    "a tool's result is not a message": (
        [node("tools", writes=[ToolMessage("42", tool_call_id="c")])],
        [],
    ),
    "a subgraph's message shows once": (
        [
            step("start", "outer"),
            node("outer/chat", ("a", "Paris."), writes=[ai("a", "Paris.")]),
            step("end", "outer", [*HISTORY, ai("a", "Paris.")]),
        ],
        ["a Paris."],
    ),
    "what the parent leaves out or rebuilds follows the parent": (
        [
            step("start", "outer"),
            node("outer/one", writes=[ai("a", "One moment.")]),
            node("outer/two", writes=[ai("b", "Paris.")]),
            step("end", "outer", [ai("m", "It is Paris.")]),
        ],
        ["m It is Paris."],
    ),
    "a new message never goes ahead of one that was written before it": (
        [
            step("start", "outer"),
            node("outer/one", writes=[ai("a", "One moment.")]),
            node("outer/two", writes=[ai("b", "Paris.")]),
            step("end", "outer", [ai("b", "Paris."), ai("m", "Back to you.")]),
        ],
        ["b Paris.", "m Back to you."],
    ),
    "a subgraph's message stays if the parent writes none": (
        [
            step("start", "outer"),
            node("outer/chat", writes=[ai("a", "Paris.")]),
            step("end", "outer", [HumanMessage("Paris.", name="researcher")]),
        ],
        ["a Paris."],
    ),
    "a subgraph changes only its copy of a message": (
        [
            ANSWER,
            step("start", "outer"),
            node("outer/trim", writes=[RemoveMessage("a")]),
            step("end", "outer"),
        ],
        ["a Paris."],
    ),
    "a hidden node's message stays hidden in its parent's result": (
        [
            step("start", "outer"),
            node("outer/hidden", ("x", "Plan"), writes=[ai("x", "Plan")]),
            step("end", "outer", [ai("x", "Plan")]),
        ],
        [],
    ),
    "an agent in a tool stays hidden": (
        [step("start", "t"), node("tool/chat", ("x", "Raw"), writes=[ai("x", "Raw")])],
        [],
    ),
}


def played(steps):
    stream = Stream()
    for each in steps:
        each(stream)
    return stream


@pytest.mark.parametrize(("steps", "shown"), CASES.values(), ids=CASES)
def test_the_screen_ends_as_the_rules_say(steps, shown):
    messages = fold(played(steps).events)["messages"]
    assert [f"{each['message_id']} {each['text']}" for each in messages] == shown
    assert not any(each.get("streaming") for each in messages)


@pytest.mark.parametrize(
    ("case", "answer"),
    [
        ("a draft that is not written goes", "Paris."),
        ("a rebuilt message keeps its draft's place", "Reworded"),
        ("a later node removes", "No."),
        ("a later node empties", ""),
        ("a draft stays where its text is kept", "A poem"),
    ],
)
def test_the_answer_is_the_last_message_that_was_written(case, answer):
    assert played(CASES[case][0]).translator.messages.answer == answer


def test_a_rebuilt_answer_is_on_the_screen_once_after_every_event():
    events = played(CASES["a rebuilt message has the state's id"][0]).events
    first = next(each["seq"] for each in events if each["event"] == "token")
    for seq in range(first, len(events) + 1):
        texts = [each["text"] for each in fold(events[:seq])["messages"]]
        assert sum(text.startswith("Paris.") for text in texts) == 1


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({"response_metadata": {"finish_reason": "stop"}}, "Half", None),
        ({"response_metadata": {"finish_reason": "length"}}, "Half", "length"),
        ({"response_metadata": {"stop_reason": "max_tokens"}}, "Half", "length"),
        ({"response_metadata": {"finish_reason": "SAFETY"}}, "Half", "content_filter"),
        (
            {"response_metadata": {"incomplete_details": {"reason": "max_output_tokens"}}},
            "Half",
            "length",
        ),
        (
            {"content": "", "response_metadata": {"finish_reason": "content_filter"}},
            "",
            "content_filter",
        ),
        ({"content": "", "response_metadata": {"stop_reason": "refusal"}}, "", "refusal"),
        ({"content": "", "additional_kwargs": {"refusal": "I can't."}}, "I can't.", "refusal"),
        ({"content": [{"type": "refusal", "refusal": "I can't."}]}, "I can't.", "refusal"),
    ],
    ids=repr,
)
def test_a_reply_that_was_cut_short_or_refused_says_so(fields, text, reason):
    reply = AIMessage(**{"content": "Half", "id": "a", **fields})
    [shown] = fold(played([node("chat", writes=[reply])]).events)["messages"]
    assert (shown["text"], shown.get("finish_reason")) == (text, reason)
