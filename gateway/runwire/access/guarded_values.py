"""Keeping guarded questions out of raw events.

LangGraph repeats a question wherever it reports the task that asked:

    {"__interrupt__": [{"value": {"amount": 50}, "id": "…"}]}
    {"name": "ask", "interrupts": [{"value": {"amount": 50}, "id": "…"}]}

It does so before there is an approval to say who may see it. So on a graph that has a guard, no raw
event has any question's value, whoever reads it. The `interrupt` event has it for those who may.
"""

from collections.abc import Iterator
from typing import Any

from runwire.policy import Policy

_MARKS = (b'"__interrupt__":[{', b'"interrupts":[{', b'"resume":')
_LISTS_OF_QUESTIONS = ("__interrupt__", "interrupts")
_COMMAND = {"graph", "update", "resume", "goto"}


def may_have_questions(encoded: bytes) -> bool:
    return any(mark in encoded for mark in _MARKS)


def without_questions(data: Any, policy: Policy) -> Any:
    """A copy of plain JSON data, less what guarded questions asked and any `Command` answered."""
    if isinstance(data, list):
        return [without_questions(each, policy) for each in data]
    if not isinstance(data, dict):
        return data
    shown = {key: without_questions(value, policy) for key, value in data.items()}
    for key in _LISTS_OF_QUESTIONS:
        if isinstance(shown.get(key), list):
            shown[key] = [_question(each, policy) for each in shown[key]]
    if shown.keys() == _COMMAND:
        shown["resume"] = None
    return shown


def guards_in(question: Any) -> Iterator[str]:
    """The scopes that a question's value asks for, itself or in each of its requests."""
    for each in question if isinstance(question, list) else [question]:
        given = each.get("required_scope") if isinstance(each, dict) else None
        for guard in given if isinstance(given, list) else [given]:
            yield from str(guard or "").split()


def _question(asked: Any, policy: Policy) -> Any:
    match asked:
        case {"id": str(question), "value": value} if policy.required_scopes or any(
            guards_in(value)
        ):
            return {"id": question, "value": None}
    return asked
