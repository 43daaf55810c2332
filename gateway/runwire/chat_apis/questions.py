"""Approvals, as these protocols ask them: one question for each tool call.

The approval middleware asks about a turn's calls all at once. Such an approval `a1` becomes the
questions `a1.0` and `a1.1`, whose answers are joined again.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from runwire.graphs.page_calls import is_page_call
from runwire_protocol import Refusal
from runwire_protocol.snapshot import ApprovalItem

STOP = object()
"""In place of an answer, where the only way to say no is to stop the run."""


@dataclass(frozen=True)
class ReviewedCall:
    card_id: str
    name: str
    args: Any
    allowed: Sequence[str]
    args_schema: Mapping[str, Any] = field(default_factory=dict)
    description: str | None = None


@dataclass(frozen=True)
class Question:
    id: str
    approval: ApprovalItem
    """As the caller may see it."""
    is_callers: bool
    """Whether the caller may decide it."""
    call: ReviewedCall | None = None

    @property
    def is_open(self) -> bool:
        return self.is_callers and "decision" not in self.approval

    @property
    def is_page_call(self) -> bool:
        return is_page_call(self.approval.get("value"))

    @property
    def card(self) -> dict[str, Any]:
        return {k: v for k, v in self.approval.items() if k not in ("seq", "decision")}

    def yes_or_no(self, approved: bool, reason: str | None = None) -> Any:
        """The answer that a bare yes or no stands for."""
        if self.call:
            if approved:
                return {"type": "approve"}
            if "reject" not in self.call.allowed:
                return STOP
            return {"type": "reject", "message": reason} if reason else {"type": "reject"}
        if self.approval["kind"] == "form":
            return {"approved": approved}
        if self.approval["kind"] == "breakpoint":
            return None if approved else STOP
        if "choices" in self.approval:
            return [{"type": "accept" if approved else "ignore"} for _ in self.approval["choices"]]
        return approved

    def answer(self, given: Any) -> Any:
        """The answer that a client's value stands for. `resume` checks it."""
        takes_a_verdict = self.call or self.approval["kind"] == "breakpoint"
        if not (takes_a_verdict or "choices" in self.approval):
            return given
        match given:
            case {"approved": True, "editedArgs": args} if self.call and args is not None:
                return {"type": "edit", "edited_action": {"name": self.call.name, "args": args}}
            case {"approved": bool(approved)}:
                return self.yes_or_no(approved, given.get("reason"))
            case bool(approved):
                return self.yes_or_no(approved)
        return given


def questions_in(
    approval: ApprovalItem, card_ids: Sequence[str], *, is_callers: bool
) -> list[Question]:
    approval_id = approval["approval_id"]
    asked: Any = approval.get("value")
    if approval["kind"] != "tools" or asked is None:
        return [Question(approval_id, approval, is_callers)]
    if "action_requests" in asked:
        pairs = list(zip(asked["action_requests"], asked["review_configs"], strict=True))
    else:
        pairs = [(asked, asked)]
    questions = []
    for number, (action, config) in enumerate(pairs):
        question_id = f"{approval_id}.{number}" if len(pairs) > 1 else approval_id
        description = action.get("description")
        call = ReviewedCall(
            (card_ids[number] if number < len(card_ids) else None) or question_id,
            action["name"],
            action.get("args", {}),
            config["allowed_decisions"],
            config.get("args_schema") or {},
            description if isinstance(description, str) else None,
        )
        questions.append(Question(question_id, approval, is_callers, call))
    return questions


def joined(questions: Iterable[Question], answers: Mapping[str, Any]) -> dict[str, Any]:
    """From answers by question to answers by approval."""
    by_approval: dict[str, list[Question]] = {}
    for question in questions:
        by_approval.setdefault(question.approval["approval_id"], []).append(question)
    whole = {}
    for approval_id, its in by_approval.items():
        given = [answers[each.id] for each in its if each.id in answers]
        if not given:
            continue
        if len(given) < len(its):
            raise Refusal("invalid_answer", "These tool calls are decided together. Answer each.")
        is_batch = its[0].call and "action_requests" in its[0].approval["value"]
        whole[approval_id] = {"decisions": given} if is_batch else given[0]
    return whole
