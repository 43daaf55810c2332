"""What people have decided about particular tool calls, whoever asked them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from runwire.graphs.approvals import inbox_cards
from runwire.json_values import jsonable
from runwire.store.rows import Approval
from runwire_protocol.events import Verdict

_ASKED_BY = "asked_by"
_RUNWIRE = "runwire"


@dataclass(frozen=True, eq=False)
class DecidedCall:
    approval: Approval
    card_id: str
    """Empty if it was asked about before there was a call."""
    name: str
    shown: dict[str, Any]
    """The arguments that the person saw."""
    edited: dict[str, Any] | None
    verdict: Verdict

    @property
    def allows(self) -> bool:
        return self.verdict in ("approved", "edited")

    @property
    def is_runwires(self) -> bool:
        """Whether Runwire asked, and so has to carry the decision out."""
        return is_runwires(self.approval.card.get("value"))


def question_about(name: str, args: Mapping[str, Any], schema: Any) -> dict[str, Any]:
    """Runwire's own question, in the form of the approval middleware, which clients can draw."""
    config = {"action_name": name, "allowed_decisions": ["approve", "reject"]}
    if schema:
        config |= {"allowed_decisions": ["approve", "edit", "reject"], "args_schema": schema}
    return {
        "action_requests": [{"name": name, "args": jsonable(args)}],
        "review_configs": [config],
        _ASKED_BY: _RUNWIRE,
    }


def is_runwires(question: Any) -> bool:
    return isinstance(question, dict) and question.get(_ASKED_BY) == _RUNWIRE


def decided_calls(approval: Approval) -> Iterator[DecidedCall]:
    """None, unless the approval showed its calls' arguments and has a verdict for each."""
    if not (approval.is_answered and approval.decision and approval.answer):
        return
    verdicts = approval.decision.get("verdicts", ())
    calls = zip(_calls(approval, approval.answer["value"]), verdicts, strict=False)
    for decided, card_id in zip_longest(calls, approval.card_ids):
        if decided:
            (name, shown, edit), verdict = decided
            edited = edit["args"] if verdict == "edited" else None
            yield DecidedCall(approval, card_id or "", name, shown, edited, verdict)


def edits_in(
    approval: Approval, answer: Any, verdicts: Sequence[Verdict]
) -> dict[int, dict[str, Any]]:
    """The arguments that an answer gives each call that it edits, by the call's position."""
    calls = enumerate(zip(_calls(approval, answer), verdicts, strict=False))
    return {at: edit["args"] for at, ((_, _, edit), verdict) in calls if verdict == "edited"}


def _calls(approval: Approval, answer: Any) -> Iterator[tuple[str, dict[str, Any], Any]]:
    """The name and arguments of each call, and where the answer has its edit."""
    asked: Any = approval.card.get("value")
    if "inbox" in approval.place:
        responses = answer if isinstance(answer, list) else [answer]
        for request, response in zip(inbox_cards.read_requests(asked), responses, strict=False):
            yield request.action, request.args, response.get("args")
    elif approval.card["kind"] == "tools":
        actions = asked.get("action_requests", [asked])
        for action, decision in zip(actions, answer.get("decisions", [answer]), strict=False):
            yield action["name"], action.get("args", {}), decision.get("edited_action")
