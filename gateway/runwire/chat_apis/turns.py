"""A run as a chat shows it: texts, calls and components, in the order in which they began."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from runwire.chat_apis.attachments import File, Links
from runwire.chat_apis.questions import Question
from runwire_protocol import Snapshot

CLIENT_MESSAGE_ID = "client_message_id"
"""The key of a run's metadata that has the id which the client gave to the person's message.

The graph never gets that id as the message's own, where it could replace another message.
"""


@dataclass(frozen=True)
class Text:
    id: str
    role: str
    text: str
    thought: str = ""
    files: list[File] = field(default_factory=list)
    is_streaming: bool = False
    citations: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Call:
    """A tool card. It has `args` only if an approval has shown them to the caller."""

    id: str
    name: str
    summary: str
    status: str
    args: Any = field(default_factory=dict)
    question: Question | None = None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("running", "waiting")

    @property
    def outcome(self) -> dict[str, str]:
        """What stands for its result, which is private."""
        return {"status": self.status, "summary": self.summary}


@dataclass(frozen=True)
class Component:
    id: str
    name: str
    props: dict[str, Any]


Item = Text | Call | Component | Question
"""A question is an item of its own unless it is about a call."""


def said_id(run: Snapshot) -> str | None:
    """The id by which a client knows the message that began this run."""
    first = run["messages"][0] if run["messages"] else None
    if first is None or first["role"] != "user" or first["seq"] != 1:
        return None
    given = run.get("metadata", {}).get(CLIENT_MESSAGE_ID)
    return given if isinstance(given, str) else first["message_id"]


def _citations(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for block in message.get("blocks", ()):
        notes = block.get("annotations")
        for note in notes if isinstance(notes, list) else ():
            if isinstance(note, dict) and note.get("type") == "citation":
                yield note


class Turn:
    """Also makes items of the events that follow its snapshot."""

    def __init__(self, run: Snapshot, questions: list[Question], links: Links) -> None:
        self.run = run
        self.id = run["run_id"]
        self.questions = questions
        self._links = links
        self._by_card = {each.call.card_id: each for each in questions if each.call}
        asked_of_page = [each.approval["value"] for each in questions if each.is_page_call]
        self._page_calls = {(call["tool_call_id"], call["name"]) for call in asked_of_page}

    @property
    def open_questions(self) -> list[Question]:
        return [each for each in self.questions if each.is_open]

    def awaits_any(self, answers: Mapping[str, Any]) -> bool:
        """Whether any of these answers, by their questions' ids, is to one that is open."""
        return any(each.id in answers for each in self.open_questions)

    def items(self) -> list[Item]:
        return [item for _, item in sorted(self._numbered(), key=lambda pair: pair[0])]

    def text(self, message: Mapping[str, Any]) -> Text:
        began_the_run = message.get("seq") == 1
        return Text(
            (said_id(self.run) if began_the_run else None) or message["message_id"],
            message["role"],
            message["text"],
            message.get("reasoning", {}).get("text", ""),
            self._links.files(message),
            message.get("streaming", False),
            list(_citations(message)),
        )

    def call(self, card: Mapping[str, Any]) -> Call | None:
        """None for a call that the page carried out, since its question stands for it."""
        if (card.get("tool_call_id", card["call_id"]), card["name"]) in self._page_calls:
            return None
        question = self._by_card.get(card["call_id"])
        args = question.call.args if question and question.call else {}
        call_id = self.scoped(card["call_id"])
        return Call(call_id, card["name"], card["summary"], card["status"], args, question)

    def component(self, ui: Mapping[str, Any]) -> Component:
        return Component(self.scoped(ui["ui_id"]), ui["name"], ui["props"])

    def scoped(self, id_in_run: str) -> str:
        """Clients need ids that no other turn has, and some providers always say `call_0`."""
        return f"{self.id}:{id_in_run}"

    def _numbered(self) -> Iterator[tuple[int, Item]]:
        run = self.run
        yield from ((message["seq"], self.text(message)) for message in run["messages"])
        yield from ((ui["seq"], self.component(ui)) for ui in run["ui"])
        for card in run["tools"]:
            if call := self.call(card):
                yield card["seq"], call
        card_ids = {card["call_id"] for card in run["tools"]}
        for question in self.questions:
            seq = question.approval["seq"]
            if question.call is None:
                yield seq, question
            elif question.call.card_id not in card_ids and question.is_open:
                # The graph asks in the middleware's form, about a call that no model made.
                name = question.call.name
                call_id = self.scoped(question.call.card_id)
                yield seq, Call(call_id, name, name, "waiting", question.call.args, question)
