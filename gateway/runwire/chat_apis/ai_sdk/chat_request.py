"""What `DefaultChatTransport` sends, as far as it is read."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from runwire.chat_apis.attachments import File
from runwire.chat_apis.bodies import Body
from runwire.chat_apis.new_message import MAX_PARTS
from runwire.chat_apis.turns import Turn
from runwire_protocol import Refusal, Snapshot
from runwire_protocol.commands import Name
from runwire_protocol.limits import MAX_FILENAME_CHARS

_UNFINISHED = ("streaming", "input-available", "approval-requested", "approval-responded")


class _Text(Body):
    text: str


class _File(Body):
    url: str
    media_type: str = Field(default="", alias="mediaType", max_length=200)
    filename: str | None = Field(default=None, max_length=MAX_FILENAME_CHARS)


class _Named(Body):
    id: Name


class _Verdict(_Named):
    approved: bool
    reason: str | None = None


class Message(Body):
    """Only the last is checked closely, so that no earlier one can spoil a thread."""

    id: str
    role: str
    parts: list[dict[str, Any]] = Field(default=[], fail_fast=True)

    def checked_id(self) -> str:
        return _Named.parse({"id": self.id}).id

    def said(self) -> list[str | File]:
        if len(self.parts) > MAX_PARTS:
            raise Refusal("invalid", f"messages: a message may have at most {MAX_PARTS} parts.")
        said: list[str | File] = []
        for part in self.parts:
            if part.get("type") == "text":
                said.append(_Text.parse(part).text)
            elif part.get("type") == "file":
                file = _File.parse(part)
                said.append(File(file.url, file.media_type, file.filename))
        return said

    def is_all_of(self, run: Snapshot) -> bool:
        """Whether this is what that run said, with nothing missed or left open."""
        shown = [str(part.get("text")) for part in self.parts if part.get("type") == "text"]
        said = [each["text"] for each in run["messages"] if each["role"] == "assistant"]
        return (
            (self.id, run["status"]) == (run["run_id"], "completed")
            and "".join(shown) == "".join(said)
            and not any(part.get("state") in _UNFINISHED for part in self.parts)
        )

    def answers(self, turn: Turn) -> dict[str, Any]:
        """From `addToolApprovalResponse`, and from `addToolOutput` on a part that asks."""
        by_id = {question.id: question for question in turn.questions}
        still_open = {question.id for question in turn.open_questions}
        answers = {}
        for part in self.parts:
            match part:
                case {"state": "approval-responded"}:
                    verdict = _Verdict.parse(part.get("approval"))
                    if verdict.id not in by_id:
                        raise Refusal("not_found", "The thread's last run has no such approval.")
                    question = by_id[verdict.id]
                    answers[question.id] = question.yes_or_no(verdict.approved, verdict.reason)
                case {
                    "state": "output-available",
                    "callProviderMetadata": {"runwire": {"approval": {"id": str(asked)}}},
                } if asked in still_open:
                    answers[asked] = by_id[asked].answer(part.get("output"))
        return answers


class ChatRequest(Body):
    """An app's own `body` fields are offered to the graph as its context."""

    model_config = ConfigDict(extra="allow")

    id: Name
    messages: Annotated[list[Message], Field(min_length=1, fail_fast=True)]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: Name | None = Field(default=None, alias="messageId")
