"""A run, as a UI message stream.

The stream has no steps, so that version 7's `reset-step` clears the whole message. Version 6
fails on that chunk, and neither can change the person's own message. For those, the stream ends
with the right transcript, which one line of the app puts in place. It begins with one if the client
may lack an earlier turn.
"""

from collections.abc import Sequence
from typing import Any

from runwire.chat_apis.ai_sdk.messages import (
    Part,
    call_part,
    data_part,
    file_part,
    messages_of,
    question_part,
    source_parts,
)
from runwire.chat_apis.attachments import File
from runwire.chat_apis.conversation import Conversation
from runwire.chat_apis.drawing import Drawing, Kind
from runwire.chat_apis.questions import Question
from runwire.chat_apis.turns import Call, Component, Item, Text, Turn
from runwire_protocol import Refusal

HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}

_FINISH_REASONS = {"length": "length", "content_filter": "content-filter"}


class Chunks(Drawing):
    def __init__(
        self,
        conversation: Conversation,
        held: Sequence[Item] = (),
        *,
        has_history: bool = True,
        has_wrong_parts: bool = False,
    ) -> None:
        """`held` is what the client has of the run, unless it `has_wrong_parts`."""
        super().__init__()
        self._conversation = conversation
        self._is_version_7 = conversation.request.query.get("version") == "7"
        self._has_history = has_history
        self._has_wrong_parts = has_wrong_parts
        self._earlier: list[Turn] | None = None
        self._was_redrawn = False
        for item in held:
            # A tool's part can be sent twice, and one that stayed answered would be sent back.
            if isinstance(item, Text) or not has_wrong_parts:
                self.assume(item)

    async def begin(self, turn: Turn) -> None:
        self.send("start", messageId=turn.id)
        self.is_wrong = self._has_wrong_parts
        for said in _said(turn):
            self.assume(said)
        # One that has a node was redacted or added, and not merely sent.
        by_graph = any(each.get("node") and each["role"] == "user" for each in turn.run["messages"])
        if by_graph or not self._has_history:
            await self._send_transcript(turn)

    async def redraw(self, turn: Turn) -> None:
        self._was_redrawn = True
        if self._is_version_7:
            self.send("reset-step")
            self.forget()
        else:
            self.forget_changed(turn)
        for said in _said(turn):
            self.assume(said)

    async def end(self, turn: Turn) -> None:
        run = turn.run
        if run["status"] == "waiting":
            self._ask(turn)
        if self._was_redrawn:
            # No chunk after this may change the message, or the client would put its own back.
            await self._send_transcript(turn)
        if "error" in run:
            self.send("error", errorText=run["error"]["message"])
        elif "cancelled" in run:
            self.send("abort", reason=run["cancelled"]["reason"])
        elif run["status"] == "waiting":
            self.send("finish", finishReason="tool-calls")
        else:
            cut = run["messages"][-1].get("finish_reason", "") if run["messages"] else ""
            self.send("finish", finishReason=_FINISH_REASONS.get(cut, "stop"))
        self.send_raw(b"data: [DONE]\n\n")

    def refuse(self, refusal: Refusal) -> None:
        self.send("error", errorText=refusal.message)

    def draw(self, item: Item) -> None:
        before = self._items.get(item.id)
        super().draw(item)
        if isinstance(item, Text) and item.citations and not self.is_wrong:
            drawn = source_parts(before) if isinstance(before, Text) else []
            for part in source_parts(item)[len(drawn) :]:
                self._send_part(part)

    def retract(self, item_id: str, replaced_by: str | None) -> None:
        if replaced_by and not self.has(replaced_by):
            self.rename(item_id, replaced_by)  # A text part has no id that the client keeps.
        else:
            super().retract(item_id, replaced_by)

    def open_text(self, kind: Kind, message_id: str) -> None:
        self.send(f"{kind}-start", id=message_id)

    def add_text(self, kind: Kind, message_id: str, piece: str) -> None:
        self.send(f"{kind}-delta", id=message_id, delta=piece)

    def close_text(self, kind: Kind, message_id: str) -> None:
        self.send(f"{kind}-end", id=message_id)

    def draw_file(self, file_id: str, file: File) -> None:
        self._send_part(file_part(file))

    def draw_component(self, component: Component) -> None:
        self._send_part(data_part(component))

    def draw_call(self, call: Call, *, is_new: bool) -> None:
        self._send_tool(call_part(call, is_paused=False), is_new)

    def draw_question(self, question: Question, *, is_new: bool) -> None:
        self._send_tool(question_part(question, is_paused=False), is_new)

    def draw_progress(self, progress: Any) -> None:
        self.send("data-progress", data=progress, transient=True)

    async def _send_transcript(self, turn: Turn) -> None:
        if self._earlier is None:
            self._earlier = await self._conversation.history(before=turn.id)
        # `data-transcript` would be a graph's component of that name.
        self.send("data-runwire-messages", data=messages_of([*self._earlier, turn]), transient=True)

    def _ask(self, turn: Turn) -> None:
        for item in turn.items():
            if isinstance(item, Call) and not item.has_ended:
                self._send_tool(call_part(item, is_paused=True), is_new=False)
            elif isinstance(item, Question) and "decision" not in item.approval:
                self._send_tool(question_part(item, is_paused=True), is_new=False)

    def _send_part(self, part: Part) -> None:
        self.send(part.pop("type"), **part)

    def _send_tool(self, part: Part, is_new: bool) -> None:
        """The first chunk makes the part or brings it up to date, whichever the client needs."""
        call = {"toolCallId": part["toolCallId"]}
        about = {key: part[key] for key in ("toolName", "title", "input", "providerExecuted")}
        if "callProviderMetadata" in part:
            about["providerMetadata"] = part["callProviderMetadata"]
        self.send("tool-input-available", **call, **about, dynamic=True)
        state = part["state"]
        if state == "approval-requested" or (state == "output-denied" and is_new):
            self.send("tool-approval-request", **call, approvalId=part["approval"]["id"])
        if state == "output-denied" and self._is_version_7:
            self.send("tool-approval-response", approvalId=part["approval"]["id"], approved=False)
        if state.startswith("output-"):
            result = {key: part[key] for key in ("output", "errorText") if key in part}
            self.send(f"tool-{state}", **call, **result)


def _said(turn: Turn) -> list[Text]:
    return [item for item in turn.items() if isinstance(item, Text) and item.role == "user"]
