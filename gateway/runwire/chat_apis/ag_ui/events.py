"""A run, as AG-UI's events. Each stream is one AG-UI run, so an approval divides ours in two."""

from collections.abc import Mapping
from typing import Any

from runwire.chat_apis.ag_ui.interrupts import as_interrupt, open_interrupts
from runwire.chat_apis.ag_ui.messages import as_component, messages_of, of_item, reasoning_id
from runwire.chat_apis.ag_ui.run_input import RunInput
from runwire.chat_apis.ag_ui.shared_state import state_of
from runwire.chat_apis.attachments import File
from runwire.chat_apis.conversation import Conversation
from runwire.chat_apis.drawing import Drawing, Kind
from runwire.chat_apis.questions import Question
from runwire.chat_apis.turns import Call, Component, Item, Text, Turn, said_id
from runwire.graphs.events.state import changed_keys
from runwire_protocol import Refusal

_COUNTS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "total_tokens": "totalTokens",
    "cached_tokens": "cachedInputTokens",
    "reasoning_tokens": "reasoningTokens",
}
_OWNS_ALL_ACTIVITY = {"@ag-ui/client": {"authoritativeActivityTypes": None}}
"""Or the client would keep a retracted component, if it was the only one."""


def _usage(usage: Mapping[str, Any]) -> list[dict[str, int]]:
    return [{theirs: usage[ours] for ours, theirs in _COUNTS.items() if ours in usage}]


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


class Events(Drawing):
    def __init__(
        self, conversation: Conversation, given: RunInput, in_step: Text | None = None
    ) -> None:
        """`in_step` is the person's new message, if the client has the right history before it."""
        super().__init__()
        self._conversation = conversation
        self._ids = {"threadId": given.thread_id, "runId": given.run_id}
        self._state = given.shared_state
        self._in_step = in_step
        self._held = dict.fromkeys(message.id for message in given.messages)
        """The ids of the client's messages, in its order."""
        self._earlier: list[Turn] | None = None
        self.send("RUN_STARTED", **self._ids, protocolVersion="1.0")

    async def begin(self, turn: Turn) -> None:
        if self._in_step and self._in_step.id == said_id(turn.run):
            self.assume(self._in_step)
            self.draw_state(state_of(self._conversation, turn.run))
        else:
            await self.redraw(turn)

    async def redraw(self, turn: Turn) -> None:
        self.close_texts()
        if self._earlier is None:
            self._earlier = await self._conversation.history(before=turn.id)
        messages = messages_of([*self._earlier, turn])
        if (misplaced := self._first_misplaced(messages)) is not None:
            self._send_snapshot(messages[:misplaced])
        self._send_snapshot(messages)
        self._held = dict.fromkeys(message["id"] for message in messages)
        self.forget()
        for item in turn.items():
            self.assume(item)
        self.draw_state(state_of(self._conversation, turn.run))

    async def end(self, turn: Turn) -> None:
        run = turn.run
        spent = {"usage": _usage(run["usage"])} if "usage" in run else {}
        if failure := run.get("error"):
            self.send("RUN_ERROR", message=failure["message"], code=failure["code"], **spent)
            return
        self.draw_state(state_of(self._conversation, run))
        outcome: dict[str, Any] = {"type": "cancelled" if "cancelled" in run else "success"}
        if interrupts := open_interrupts(turn):
            await self.redraw(turn)  # The protocol asks for a snapshot here.
            asked = [as_interrupt(turn, each) for each in interrupts]
            outcome = {"type": "interrupt", "interrupts": asked}
        elif turn.open_questions:
            outcome["pendingToolCallIds"] = [each.id for each in turn.open_questions]
        self.send("RUN_FINISHED", **self._ids, outcome=outcome, **spent)

    def end_with_no_run(self) -> None:
        self.send("RUN_FINISHED", **self._ids, outcome={"type": "success"})

    def refuse(self, refusal: Refusal) -> None:
        self.send("RUN_ERROR", message=refusal.message, code=refusal.code)

    def open_text(self, kind: Kind, message_id: str) -> None:
        self._held[message_id if kind == "text" else reasoning_id(message_id)] = None

    def add_text(self, kind: Kind, message_id: str, piece: str) -> None:
        if kind == "text":
            self.send("TEXT_MESSAGE_CHUNK", messageId=message_id, delta=piece)
        else:
            self.send("REASONING_MESSAGE_CHUNK", messageId=reasoning_id(message_id), delta=piece)

    def close_text(self, kind: Kind, message_id: str) -> None:
        """Chunks need no closing, so a client can join a new stream onto one that broke off."""

    def draw_file(self, file_id: str, file: File) -> None:
        self.draw_component(as_component(file_id, file))

    def draw_call(self, call: Call, *, is_new: bool) -> None:
        self._send_exchange(call, is_new)

    def draw_question(self, question: Question, *, is_new: bool) -> None:
        self._send_exchange(question, is_new)

    def draw_component(self, component: Component) -> None:
        name, props = component.name, component.props
        self.send("ACTIVITY_SNAPSHOT", messageId=component.id, activityType=name, content=props)
        self._held[component.id] = None

    def draw_progress(self, progress: Any) -> None:
        self.send("CUSTOM", name="progress", value=progress)

    def draw_state(self, state: dict[str, Any]) -> None:
        """As a patch where there is something to patch, so the page keeps its edits meanwhile."""
        changed = changed_keys(state, self._state)
        if changed and self._state:
            patch = [{"op": "add", "path": _pointer(k), "value": v} for k, v in changed.items()]
            self.send("STATE_DELTA", delta=patch)
        elif changed:
            self.send("STATE_SNAPSHOT", snapshot=changed)
        self._state = self._state | changed

    def _send_exchange(self, item: Item, is_new: bool) -> None:
        for message in of_item(item):
            self._held[message["id"]] = None
            ids = {"toolCallId": item.id}
            if message["role"] == "tool":
                content = message["content"]
                self.send("TOOL_CALL_RESULT", **ids, messageId=message["id"], content=content)
            elif is_new:
                [call] = message["toolCalls"]
                self.send(
                    "TOOL_CALL_START",
                    **ids,
                    toolCallName=call["function"]["name"],
                    parentMessageId=message["id"],
                    metadata=call["metadata"],
                )
                self.send("TOOL_CALL_ARGS", **ids, delta=call["function"]["arguments"])
                self.send("TOOL_CALL_END", **ids)

    def _first_misplaced(self, messages: list[dict[str, Any]]) -> int | None:
        """A client leaves the messages that it has where they are, and puts the others last.

        So those from here on must first be taken away. It never says which components it has, and
        is trusted to have those that come before a message which it does have.
        """
        ids = {message["id"] for message in messages}
        kept = (message_id for message_id in self._held if message_id in ids)
        for number, message in enumerate(messages):
            is_unreported = message["role"] == "activity" and message["id"] not in self._held
            if not is_unreported and next(kept, message["id"]) != message["id"]:
                return number
        return None

    def _send_snapshot(self, messages: list[dict[str, Any]]) -> None:
        self.send("MESSAGES_SNAPSHOT", messages=messages, metadata=_OWNS_ALL_ACTIVITY)
