"""What a client has drawn of a run, so that it is sent only what it lacks.

Both protocols open a text, add to it and close it, and neither can change it afterwards. If the
graph takes text back, the drawing `is_wrong`, and each protocol has its own way to `redraw`.
"""

from abc import ABC, abstractmethod
from typing import Any, Literal

import orjson

from runwire.chat_apis.attachments import File
from runwire.chat_apis.questions import Question
from runwire.chat_apis.turns import Call, Component, Item, Text, Turn
from runwire_protocol import Refusal

Kind = Literal["text", "reasoning"]
_Key = tuple[Kind, str]


class Drawing(ABC):
    """A subclass says each step in its protocol's events."""

    def __init__(self) -> None:
        self.is_wrong = False
        self._unsent: list[bytes] = []
        self._pieces: dict[_Key, list[str]] = {}
        self._open: dict[_Key, str] = {}
        """The id under which each was opened, since a message may be renamed."""
        self._items: dict[str, Item] = {}

    def send(self, kind: str, **fields: Any) -> None:
        self._unsent.append(b"data: %b\n\n" % orjson.dumps({"type": kind, **fields}))

    def send_raw(self, message: bytes) -> None:
        self._unsent.append(message)

    def take_unsent(self) -> bytes:
        unsent = b"".join(self._unsent)
        self._unsent.clear()
        return unsent

    def append(self, kind: Kind, message_id: str, piece: str) -> None:
        if not piece:
            return
        key = (kind, message_id)
        if key not in self._open:
            if kind == "text":
                self._close(("reasoning", message_id))
            self._open[key] = message_id
            self._pieces.setdefault(key, [])
            self.open_text(kind, message_id)
        self._pieces[key].append(piece)
        self.add_text(kind, self._open[key], piece)

    def draw(self, item: Item) -> None:
        before = self._items.get(item.id)
        if item == before:
            return
        self._items[item.id] = item
        match item:
            case Text(role="user"):
                self.is_wrong = True  # It was redacted, or someone has added it.
            case Text():
                self._draw_text(item, before.files if isinstance(before, Text) else [])
            case Call():
                self.draw_call(item, is_new=before is None)
            case Component():
                self.draw_component(item)
            case Question():
                self.draw_question(item, is_new=before is None)

    def assume(self, item: Item) -> None:
        """The client has this, by other means."""
        self._items[item.id] = item
        if isinstance(item, Text) and item.role != "user":
            self._pieces["text", item.id] = [item.text]
            self._pieces["reasoning", item.id] = [item.thought]

    def has(self, item_id: str) -> bool:
        return item_id in self._items or ("text", item_id) in self._pieces

    def retract(self, item_id: str, replaced_by: str | None) -> None:
        if self.has(item_id) or ("reasoning", item_id) in self._pieces:
            self.is_wrong = True

    def rename(self, old: str, new: str) -> None:
        for kind in ("text", "reasoning"):
            if (kind, old) in self._pieces:
                self._pieces[kind, new] = self._pieces.pop((kind, old))
            if (kind, old) in self._open:
                self._open[kind, new] = self._open.pop((kind, old))
        if old in self._items:
            self._items[new] = self._items.pop(old)

    def draw_state(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Some keys of the graph's state, for a protocol that has shared state."""

    def close_texts(self) -> None:
        for key in list(self._open):
            self._close(key)

    def forget(self) -> None:
        self._pieces.clear()
        self._open.clear()
        self._items.clear()

    def forget_changed(self, turn: Turn) -> None:
        """So that each text that has changed is drawn again, whole."""
        texts = {item.id: item.text for item in turn.items() if isinstance(item, Text)}
        for (kind, message_id), pieces in list(self._pieces.items()):
            if kind == "text" and not texts.get(message_id, "").startswith("".join(pieces)):
                self._close((kind, message_id))
                del self._pieces[kind, message_id]
                self._items.pop(message_id, None)

    def _draw_text(self, item: Text, files_before: list[File]) -> None:
        drawn = "".join(self._pieces.get(("text", item.id), ()))
        if not item.text.startswith(drawn):
            self.is_wrong = True
            return
        thought = "".join(self._pieces.get(("reasoning", item.id), ()))
        self.append("reasoning", item.id, item.thought[len(thought) :])
        self.append("text", item.id, item.text[len(drawn) :])
        if not item.is_streaming:
            self._close(("reasoning", item.id))
            self._close(("text", item.id))
        for number, file in enumerate(item.files):
            if file not in files_before:
                self.draw_file(f"{item.id}:{number}", file)

    def _close(self, key: _Key) -> None:
        if key in self._open:
            self.close_text(key[0], self._open.pop(key))

    @abstractmethod
    async def begin(self, turn: Turn) -> None:
        """Open the stream, and `assume` what the client has. The rest of the turn follows."""

    @abstractmethod
    async def redraw(self, turn: Turn) -> None:
        """Put right what is wrong. Whatever the client then lacks of the turn follows."""

    @abstractmethod
    async def end(self, turn: Turn) -> None:
        """The run has ended, or waits for the caller."""

    @abstractmethod
    def refuse(self, refusal: Refusal) -> None: ...

    @abstractmethod
    def open_text(self, kind: Kind, message_id: str) -> None: ...

    @abstractmethod
    def add_text(self, kind: Kind, message_id: str, piece: str) -> None: ...

    @abstractmethod
    def close_text(self, kind: Kind, message_id: str) -> None: ...

    @abstractmethod
    def draw_file(self, file_id: str, file: File) -> None: ...

    @abstractmethod
    def draw_call(self, call: Call, *, is_new: bool) -> None: ...

    @abstractmethod
    def draw_component(self, component: Component) -> None: ...

    @abstractmethod
    def draw_question(self, question: Question, *, is_new: bool) -> None: ...

    @abstractmethod
    def draw_progress(self, progress: Any) -> None: ...
