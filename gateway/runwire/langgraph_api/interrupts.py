"""Approvals as interrupts, and a `resume` as answers to them.

An interrupt's id is made from its approval's. LangGraph's own would not do: it gives a node's
next interrupt the same id, so an answer that was sent twice would reach both.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from runwire.access.visibility import View
from runwire.delivery.receipts import INTERRUPT_IDS
from runwire.json_values import digest, with_integers
from runwire.store.rows import Approval
from runwire_protocol import Refusal

_ID = re.compile(r"[0-9a-f]{32}")
_CARD = ("action", "target", "reversible", "required_scope", "expires_at")


def interrupt_id(approval: Approval) -> str:
    """In LangGraph's form, by which a graph that calls this one tells ids from an answer."""
    return digest(approval.id)


def is_breakpoint(approval: Approval) -> bool:
    return approval.card["kind"] == "breakpoint"


def as_interrupts(view: View, approvals: Iterable[Approval]) -> list[dict[str, Any]]:
    """One who may not see what a guarded approval asks gets its card as the value."""
    found = []
    for approval in approvals:
        if not is_breakpoint(approval):
            shown: Mapping[str, Any] = view.record(approval)
            card = {key: shown[key] for key in _CARD if key in shown}
            integers = approval.place.get("integers", ())
            value = with_integers(shown["value"], integers) if "value" in shown else card
            if approval.answer is None:
                INTERRUPT_IDS.get({})[interrupt_id(approval).encode()] = approval.id
            found.append({"id": interrupt_id(approval), "value": value})
    return found


def names_any(approvals: Sequence[Approval], resume: Any) -> bool:
    """Whether a `resume` is answers by id, and not itself an answer. An approval's id does too."""
    ids = {approval.id for approval in approvals}
    return isinstance(resume, dict) and any(key in ids or _ID.fullmatch(key) for key in resume)


def paired(approvals: Sequence[Approval], answers: Mapping[str, Any]) -> list[tuple[Approval, Any]]:
    known = {key: each for each in approvals for key in (interrupt_id(each), each.id)}
    unknown = answers.keys() - known.keys()
    if unknown:
        raise Refusal("not_found", f"This thread has no interrupt {min(unknown)[:100]!r}.")
    return [(known[key], answer) for key, answer in answers.items()]


def plain(approval: Approval, answer: Any) -> Any:
    """An answer less the camel-case copy that the JavaScript clients add to an edit."""
    match approval.card["kind"], answer:
        case "tools", {"decisions": list(decisions)}:
            return {**answer, "decisions": [plain(approval, each) for each in decisions]}
        case "tools", {"edited_action": _}:
            return {key: value for key, value in answer.items() if key != "editedAction"}
    return answer
