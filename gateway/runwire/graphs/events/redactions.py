"""Noticing that a graph has redacted what a person said.

A graph may write the person's message again for two opposite reasons:

    said       Mail ann@example.com
    redacted   Mail [REDACTED_EMAIL]                           the transcript must follow
    enriched   <private notes> ... Mail ann@example.com        the transcript must not

Nothing marks which it is, so the texts are compared. What is taken out is taken out on screen too.
What is put in is shown only if it is short enough to stand for the words that went.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from langchain_core.messages import BaseMessage

from runwire.graphs import messages
from runwire.graphs.events.writes import Writes
from runwire.graphs.loading import inputs
from runwire.store.rows import Request
from runwire_protocol import Snapshot

_WORD = re.compile(r"\w+")
_PLACEHOLDER_CHARS = 30
"""How much longer the text may get for each word that goes."""
_MAX_UNANSWERED = 10
_LOOK_BACK = 200
"""In a state. A message that is further back is still followed through what nodes write."""


@dataclass
class _Spoken:
    """A person's message."""

    shown: str
    original: str | None = None
    seen: str | None = None
    """The state's text when it was last compared."""
    before: str = ""
    after: str = ""
    """What the graph has put around it."""


class Redactions:
    """Watches one leg. `due` has the new text of each message whose redaction is not yet stored."""

    def __init__(self, request: Request, earlier: Snapshot | None) -> None:
        self.due: dict[str, str] = {}
        said = inputs.said(request, blocks=False)
        first = [said] if said else []
        self._spoken = {
            each["message_id"]: _Spoken(each["text"])
            for each in (earlier["messages"] if earlier else first)
            if each["role"] == "user"
        }
        self._note_originals(self._among(messages.entries(request.get("input"))))

    def loaded(self, history: Sequence[Any]) -> None:
        """A run that was stopped early leaves its message for a later one to redact."""
        latest = filter(None, map(messages.as_message, reversed(history[-_MAX_UNANSWERED:])))
        for message in takewhile(lambda each: each.type == "human", latest):
            if message.id:
                self._spoken.setdefault(message.id, _Spoken(messages.text(message)))
        self._note_originals(self._among(history))

    def checkpointed(self, history: Sequence[Any]) -> None:
        for message in self._among(history):
            self._compare(str(message.id), message)

    def written(self, writes: Writes) -> None:
        human = [message for _, message in writes.messages if message.type == "human"]
        for message in human:
            if message.id in self._spoken:
                self._compare(message.id, message)
        is_swap = len(human) == len(writes.removed_ids) == 1 and not writes.replace_messages
        if is_swap and writes.removed_ids <= self._spoken.keys():
            self._compare(next(iter(writes.removed_ids)), human[0])

    def _among(self, history: Sequence[Any]) -> list[BaseMessage]:
        found: list[Any] = []
        for entry in reversed(history[-_LOOK_BACK:]):
            if len(found) == len(self._spoken):
                break
            if messages.message_id(entry) in self._spoken:
                found.append(entry)
        return messages.messages({"messages": found})

    def _note_originals(self, found: Iterable[BaseMessage]) -> None:
        for message in found:
            spoken = self._spoken[str(message.id)]
            spoken.original = spoken.original or messages.text(message)

    def _compare(self, message_id: str, message: BaseMessage) -> None:
        spoken = self._spoken[message_id]
        text = messages.text(message)
        if text == spoken.seen or not spoken.shown.strip():
            return
        spoken.seen = text
        before, whole, after = text.partition(spoken.shown.strip())
        if whole:
            spoken.before, spoken.after = before, after
            return
        redacted = _redacted(spoken, text.removeprefix(spoken.before).removesuffix(spoken.after))
        if redacted != spoken.shown:
            self.due[message_id] = spoken.shown = redacted


def _redacted(spoken: _Spoken, text: str) -> str:
    """What to show, now that the state has this text."""
    shown, new = _words(spoken.shown), _words(text)
    gone = shown - new
    # A fork gives the graph the original again, which may be redacted in several steps.
    brings_back = (new - shown) & (_words(spoken.original or "") - shown)
    if brings_back or not gone:
        return spoken.shown
    if len(text) - len(spoken.shown) <= _PLACEHOLDER_CHARS * gone.total():
        return text
    if not shown & new:  # Such as a command, in whose place the graph has put a prompt.
        return spoken.shown
    return _WORD.sub(lambda word: word[0] if word[0] in new else "***", spoken.shown)


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text))
