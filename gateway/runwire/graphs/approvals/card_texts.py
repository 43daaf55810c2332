"""A card's `action` and `target` as a policy words them, when asked and again after an edit.

    asked     pay(account="Ada")      target = "{account}" gives "Ada"
    edited    pay(account="Bob")      the decision has the target "Bob"

Those who may not see the arguments still see these texts, so the server must word them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from runwire.graphs.approvals.decided_calls import edits_in
from runwire.graphs.events.tools import worded
from runwire.json_values import exact
from runwire.policy import NodePolicy, Policy
from runwire.store.rows import Approval, Section, Wording
from runwire_protocol.events import Verdict


def rule_of(policy: Policy, section: Section) -> NodePolicy:
    find = policy.tool if section["kind"] == "tool" else policy.node
    return find(section["name"])


def texts(policy: Policy, wording: Wording) -> dict[str, str]:
    found = {}
    for key in wording["keys"]:
        each = [worded(getattr(rule_of(policy, s), key), s["about"]) for s in wording["sections"]]
        found[key] = joined(each)
    return {key: text for key, text in found.items() if text}


def joined(parts: Sequence[str | None]) -> str:
    return "; ".join(filter(None, dict.fromkeys(parts)))


def to_keep(policy: Policy, wording: Wording) -> Wording | None:
    """What is needed to word the card again, as JSON."""
    sections = [
        section
        for section in wording["sections"]
        if any(getattr(rule_of(policy, section), key) for key in wording["keys"])
    ]
    return Wording(keys=wording["keys"], sections=exact(sections)) if sections else None


def after_answer(
    policy: Policy, approval: Approval, answer: Any, verdicts: Sequence[Verdict]
) -> dict[str, str]:
    """The texts for the calls that go ahead, or those that a form's fields have changed."""
    wording = approval.place.get("wording")
    if not wording:
        return {}
    edits = edits_in(approval, answer, verdicts)
    declined = {at for at, each in enumerate(verdicts) if each in ("rejected", "responded")}
    only_some_go_ahead = 0 < len(declined) < len(verdicts)
    if edits or only_some_go_ahead:
        sections = [
            _edited(approval, section, edits)
            for section in wording["sections"]
            if section.get("call") not in declined
        ]
        return texts(policy, {**wording, "sections": sections})
    fields = _fields_in(approval.card, answer)
    if not fields:
        return {}
    sections = [_with_changes(section, fields) for section in wording["sections"]]
    found = texts(policy, {**wording, "sections": sections})
    return {key: text for key, text in found.items() if text != approval.card.get(key)}


def _fields_in(card: Mapping[str, Any], answer: Any) -> Mapping[str, Any]:
    """What was asked for and given. A schema lets other keys pass, and the graph ignores them."""
    if card["kind"] == "form":
        return answer if answer["approved"] else {}
    if card["kind"] != "value" or not isinstance(answer, dict):
        return {}
    declared = card.get("schema", {}).get("properties", {})
    return {key: value for key, value in answer.items() if key in declared}


def _edited(approval: Approval, section: Section, edits: Mapping[int, dict[str, Any]]) -> Section:
    if section["kind"] == "tool":
        return {**section, "about": edits.get(section.get("call", -1), section["about"])}
    if "inbox" in approval.place:
        return _with_changes(section, edits.get(0, {}))
    actions = [
        {**action, "args": edits[index]} if index in edits else action
        for index, action in enumerate(section["about"].get("action_requests", ()))
    ]
    args = edits.get(0, section["about"].get("args"))
    return _with_changes(section, {"action_requests": actions, "args": args})


def _with_changes(section: Section, changes: Mapping[str, Any]) -> Section:
    """No key is added, so a text that shows all that it is given can't show a private remark."""
    about = {key: changes.get(key, value) for key, value in section["about"].items()}
    return {**section, "about": about}
