"""Checking an answer before the graph sees it.

LangGraph saves an answer before the node reads it. If the node then raises, corrected answers
fail in the same way, so a bad one must never get that far.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from runwire.graphs.loading.tool_schemas import schemas_on, with_schemas
from runwire.json_schema import faults
from runwire.json_values import with_integers
from runwire.runs import inbox_answers
from runwire.runs.currencies import decimal_places
from runwire.store.rows import Approval
from runwire_protocol import Refusal
from runwire_protocol.events import Verdict

_Schema = dict[str, Any]

_VERDICTS: Mapping[str, Verdict] = {
    "approve": "approved",
    "edit": "edited",
    "reject": "rejected",
    "respond": "responded",
}
_FIELD_TYPES: Mapping[str, _Schema] = {
    "text": {"type": "string"},
    "textarea": {"type": "string"},
    "number": {"type": "number"},
    "currency": {"type": "number", "exclusiveMinimum": 0},
    "boolean": {"type": "boolean"},
    "date": {"type": "string", "format": "date"},
}


def check(approval: Approval, answer: Any) -> list[Verdict]:
    """Return an answer's verdicts, or raise `invalid_answer` with the fields at fault."""
    found = _find_faults(approval, answer)
    if not found and "schema" in approval.card:
        found = faults(approval.card["schema"], answer)
    if found:
        listed = "; ".join(f"{field or 'the answer'}: {fault}" for field, fault in found.items())
        raise Refusal("invalid_answer", f"This answer does not fit. {listed}", found)
    return _verdicts(approval, answer)


def with_known_schemas(approval: Approval, in_thread: Callable[[], Sequence[Approval]]) -> Approval:
    """The approval, with the schemas that its card lacks taken from the thread's earlier cards.

    A retry or a replay asks again without calling the model, so its leg never sees a tool that
    exists only in the model's request.
    """
    lacking = {name for name, schema in schemas_on(approval.card).items() if schema is None}
    if not lacking:
        return approval
    known = {
        name: schema
        for earlier in in_thread()
        for name, schema in schemas_on(earlier.card).items()
        if schema and name in lacking
    }
    return replace(approval, card=with_schemas(approval.card, known.get))


def as_delivered(approval: Approval, answer: Any) -> Any:
    """What the graph is given for an answer that `check` has passed."""
    asked: Any = approval.card.get("value")
    if approval.card["kind"] == "form":
        return _filled_in(asked.get("fields", []), answer)
    terms = approval.place.get("inbox")
    if terms:
        return inbox_answers.as_delivered(_exact_value(approval), terms, answer)
    return answer


def _find_faults(approval: Approval, answer: Any) -> dict[str, str]:
    """What is wrong with an answer for this kind of approval, by dotted path."""
    card = approval.card
    asked: Any = card.get("value")
    inbox_terms = approval.place.get("inbox")
    match card["kind"]:
        case "breakpoint" if answer is not None:
            return {"": "a breakpoint is answered with null"}
        case "form":
            return _form_faults(_exact_value(approval).get("fields", []), answer)
        case "tools" if "action_requests" in asked:
            return faults(_batch_schema(asked), answer)
        case "tools":
            tool = card.get("schema", {}).get("$defs", {})
            arguments = tool.get("EditedAction", {}).get("properties", {}).get("args", {})
            schema = _decision_schema(asked["name"], asked["allowed_decisions"], arguments)
            return faults({**schema, "$defs": tool}, answer)
        case "value" if inbox_terms:
            return inbox_answers.find_faults(_exact_value(approval), inbox_terms, answer)
    return {}


def _verdicts(approval: Approval, answer: Any) -> list[Verdict]:
    """Of an answer that has no faults. A breakpoint and a plain value have none."""
    asked: Any = approval.card.get("value")
    match approval.card["kind"]:
        case "form":
            return ["approved" if answer["approved"] else "rejected"]
        case "tools" if "action_requests" in asked:
            return [_VERDICTS[each["type"]] for each in answer["decisions"]]
        case "tools":
            return [_VERDICTS[answer["type"]]]
        case "value" if approval.place.get("inbox"):
            return inbox_answers.verdicts(answer)
    return []


def _exact_value(approval: Approval) -> Any:
    """A graph may act on the arguments that it gets back, so a large integer must be one again."""
    return with_integers(approval.card.get("value"), approval.place.get("integers", ()))


def _batch_schema(asked: Mapping[str, Any]) -> _Schema:
    each = [
        _decision_schema(action["name"], config["allowed_decisions"], config.get("args_schema", {}))
        for action, config in zip(asked["action_requests"], asked["review_configs"], strict=True)
    ]
    decisions = {"type": "array", "prefixItems": each, "minItems": len(each), "maxItems": len(each)}
    return _object({"decisions": decisions}, required=["decisions"])


def _decision_schema(tool: str, allowed: Sequence[str], arguments: _Schema) -> _Schema:
    # The middleware would run whichever tool an edit names, even one that needs approval itself.
    action = {"name": {"const": tool}, "args": {"type": "object", **arguments}}
    schemas = {
        "approve": _object({"type": {}}),
        "edit": _object(
            {"type": {}, "edited_action": _object(action, required=["name", "args"])},
            required=["edited_action"],
        ),
        "reject": _object({"type": {}, "message": {"type": "string"}}),
        "respond": _object({"type": {}, "message": {"type": "string"}}, required=["message"]),
    }
    return {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"enum": [kind for kind in schemas if kind in allowed]}},
        "allOf": [
            {"if": {"properties": {"type": {"const": kind}}, "required": ["type"]}, "then": schema}
            for kind, schema in schemas.items()
            if kind in allowed
        ],
    }


def form_schema(fields: Sequence[Mapping[str, Any]]) -> _Schema:
    """What any answer must fit. One that approves must also have the required fields."""
    properties = {field["name"]: _field_schema(field) for field in fields}
    return _object(properties | {"approved": {"type": "boolean"}}, required=["approved"])


def _form_faults(fields: Sequence[Mapping[str, Any]], answer: Any) -> dict[str, str]:
    schema = form_schema(fields)
    if not isinstance(answer, dict):
        return faults(schema, answer)
    given = _filled_in(fields, answer)
    approves = given.get("approved") is True
    if approves:
        schema["required"] += [field["name"] for field in fields if field.get("required")]
    found = faults(schema, given)
    for field in fields:
        name = field["name"]
        has_its_type = name in given and name not in found
        if has_its_type and (fault := _field_fault(field, given[name], approves=approves)):
            found[name] = fault
    return found


def _field_fault(field: Mapping[str, Any], value: Any, *, approves: bool) -> str | None:
    """What a JSON Schema can't say, or not in words for a person."""
    match field.get("type"), value:
        # ISO dates sort as text.
        case "date", str() if value < str(field.get("min") or ""):
            return f"is before {field['min']}"
        case "date", str() if field.get("max") and value > str(field["max"]):
            return f"is after {field['max']}"
        case "boolean", False if approves and field.get("required") and "options" not in field:
            return "must be ticked"
        # What the graph itself has offered may be a sum of floats, such as 0.30000000000000004.
        case "currency", float() if value not in (field.get("default"), field.get("max")):
            places = field.get("decimals")
            if not isinstance(places, int):
                places = decimal_places(field.get("currency"))
            if places is not None and round(value, places) != value:
                return f"may have at most {places} decimal places"
    return None


def _filled_in(fields: Sequence[Mapping[str, Any]], answer: Mapping[str, Any]) -> dict[str, Any]:
    """A form sends what was left blank as null or "", which is the same as leaving it out."""
    declared = {field["name"] for field in fields}
    return {k: v for k, v in answer.items() if k not in declared or not _is_blank(v)}


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _field_schema(field: Mapping[str, Any]) -> _Schema:
    kind = str(field.get("type", "text"))
    schema = dict(_FIELD_TYPES.get(kind, {}))
    if kind in ("number", "currency"):
        for ours, theirs in (("min", "minimum"), ("max", "maximum")):
            # A bound that is no number must not make the form impossible to answer.
            with suppress(KeyError, TypeError, ValueError):
                schema[theirs] = _number(field[ours])
    if isinstance(field.get("max_length"), int):
        schema["maxLength"] = field["max_length"]
    options = field.get("options")
    if isinstance(options, list):
        schema.pop("type", None)  # Whatever is offered can be chosen.
        schema["enum"] = [each.get("value") if isinstance(each, dict) else each for each in options]
    return schema


def _number(bound: float | str) -> float:
    """A bound that the graph gave as a `Decimal` has become text on the card."""
    return bound if isinstance(bound, int) else float(bound)


def _object(properties: _Schema, required: Sequence[str] = ()) -> _Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }
