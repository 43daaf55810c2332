"""The assistant messages that a run's clients are showing, and the events that change them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

from runwire.graphs.events.tasks import Emit, Ns, task_id_in
from runwire_protocol import Snapshot

Stage = Literal["streaming", "unwritten", "kept", "written", "in_state"]
"""
streaming   its tokens are coming
unwritten   it has ended, but its task has not: the task waits, or was stopped
kept        a draft that outlives its task, because the graph keeps the text outside `messages`
written     in the `messages` of a subgraph that is under way
in_state    in the root graph's `messages`
"""

_ORIGIN = ("node", "task_id", "ns")
_CONTENT = ("text", "blocks", "finish_reason", "usage", "stopped", "draft")


@dataclass(slots=True, eq=False)
class Shown:
    id: str
    origin: dict[str, Any]
    enclosing: Ns
    """The path of the tasks that its own task runs inside."""
    stage: Stage = "streaming"
    position: int = field(default_factory=count().__next__)
    """Rises with its place on the screen."""
    streamed: bytearray = field(default_factory=bytearray)
    """The tokens that were sent, in one piece.

    Each token's own string lies among the chunks that LangChain holds until the call ends. Keeping
    it would keep Python from giving their memory back.
    """
    content: Mapping[str, Any] = field(default_factory=dict)
    """What its last `message` event said."""

    @property
    def text(self) -> str:
        if self.content:
            return str(self.content["text"])
        return self.streamed.decode(errors="surrogatepass")

    @property
    def ns(self) -> Ns:
        return tuple(self.origin.get("ns", ()))

    @property
    def task_id(self) -> str | None:
        return self.origin.get("task_id")

    @property
    def root_task_id(self) -> str | None:
        return task_id_in(self.ns[0]) if self.ns else self.task_id


class Screen:
    def __init__(self, emit: Emit, earlier: Snapshot | None, *, reasoning: bool) -> None:
        self.messages: dict[str, Shown] = {}
        """By id, in the order in which they last changed their stage."""
        self._emit = emit
        self._reasoning = reasoning
        if earlier:
            self._restore(earlier)

    def has(self, shown: Shown) -> bool:
        return self.messages.get(shown.id) is shown

    def stream(self, shown: Shown, thought: str | None, text: str) -> None:
        if thought is not None:
            if thought and self._reasoning:
                self._emit(
                    "reasoning", {**self._heading(shown), "stage": "thinking", "text": thought}
                )
            elif shown.id not in self.messages:
                self._emit("reasoning", {**self._heading(shown), "stage": "thinking"})
        if text:
            shown.streamed += text.encode(errors="surrogatepass")
            self._emit("token", {**self._heading(shown), "text": text})

    def finish(
        self, shown: Shown, content: Mapping[str, Any], stage: Stage, new_id: str | None = None
    ) -> None:
        """Send a message whole, unless clients have just that. It keeps its place on the screen."""
        if shown.stage == "streaming" and content["text"].startswith(shown.text):
            # For clients that only append tokens.
            self.stream(shown, None, content["text"].removeprefix(shown.text))
        is_renamed = new_id not in (None, shown.id)
        if is_renamed or stage != shown.stage:
            self.messages.pop(shown.id, None)
        if new_id and is_renamed:
            self._emit("retract", {"message_id": shown.id, "replaced_by": new_id})
            shown.id = new_id
        self.messages[shown.id] = shown
        shown.stage = stage
        if is_renamed or content != shown.content:
            shown.content = content
            heading = {"message_id": shown.id, "role": "assistant", **shown.origin}
            self._emit("message", {**heading, **content})

    def retract(self, shown: Shown) -> None:
        if self.has(shown):
            del self.messages[shown.id]
            self._emit("retract", {"message_id": shown.id})

    def _heading(self, shown: Shown) -> dict[str, Any]:
        heading = {"message_id": shown.id, **shown.origin}
        if shown.id in self.messages:
            del heading["task_id"]  # Only the first event has it, to keep tokens small.
        else:
            self.messages[shown.id] = shown
        return heading

    def _restore(self, earlier: Snapshot) -> None:
        unfinished = {node["task_id"] for node in earlier["nodes"] if node["status"] != "done"}
        items: list[Mapping[str, Any]] = [*earlier["messages"]]
        for item in items:
            if item["role"] != "assistant":
                continue
            origin = {key: item[key] for key in _ORIGIN if key in item}
            shown = Shown(item["message_id"], origin, tuple(item.get("ns", ())))
            self.messages[shown.id] = shown
            if item.get("streaming"):
                shown.streamed += item["text"].encode()
                continue
            shown.content = {key: item[key] for key in _CONTENT if key in item}
            if item.get("draft") or item.get("stopped"):
                shown.stage = "unwritten" if shown.task_id in unfinished else "kept"
            else:
                shown.stage = "written" if shown.root_task_id in unfinished else "in_state"
