"""Checking the responses to an Agent Inbox interrupt, and putting them as its graph expects.

The Agent Inbox app edits every argument in a text box. So for `{"minutes": 30}` it may send

    [{"type": "edit", "args": {"action": "schedule", "args": {"minutes": "45"}}}]

A tool call gets its types back. Any other action gets the text, which its graph is written for.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson

from runwire.graphs.approvals.inbox_cards import InboxRequest, read_requests
from runwire.json_integers import first_rounded
from runwire.json_schema import faults
from runwire.json_text import outline_of
from runwire.store.rows import InboxTerms
from runwire_protocol.events import Verdict

_Schema = dict[str, Any]

_VERDICTS: Mapping[str, Verdict] = {
    "accept": "approved",
    "edit": "edited",
    "ignore": "rejected",
    "response": "responded",
}

_MAX_VALUES_IN_TEXT = 10_000
"""In all of an edit's arguments that are read as JSON. A command's own count has missed them."""


def find_faults(asked: Any, terms: InboxTerms, answer: Any) -> dict[str, str]:
    """What is wrong with an answer, by dotted path."""
    requests = read_requests(asked)
    responses = _listed(answer)
    if len(responses) != len(requests):
        return {"": f"must be a list with one response for each request, so {len(requests)} in all"}
    found = {}
    for index, response in enumerate(responses):
        position = [str(index)] if isinstance(answer, list) else []
        for path, fault in _faults(requests[index], terms["edit_schemas"][index], response).items():
            found[".".join(filter(None, [*position, path]))] = fault
    return found


def verdicts(answer: Any) -> list[Verdict]:
    return [_VERDICTS[response["type"]] for response in _listed(answer)]


def as_delivered(asked: Any, terms: InboxTerms, answer: Any) -> Any:
    """What the graph is given for an answer that has no faults."""
    each = zip(read_requests(asked), terms["edit_schemas"], _listed(answer), strict=True)
    responses = [_completed(request, schema, response) for request, schema, response in each]
    if terms["bare"]:
        return responses[0]
    # Of a request that is not in a list, only the caller can know how the graph reads the answer.
    in_a_list = isinstance(asked, list) or isinstance(answer, list)
    return responses if in_a_list else responses[0]


def _listed(answer: Any) -> Sequence[Any]:
    return answer if isinstance(answer, list) else [answer]


def _faults(request: InboxRequest, edit_schema: _Schema | None, response: Any) -> dict[str, str]:
    if not isinstance(response, dict):
        return {"": f'must be a response, such as {{"type": "{request.choices[0]}"}}'}
    if response.get("type") not in request.choices:
        return {"type": f"must be one of: {', '.join(request.choices)}"}
    given = response.get("args")
    match response["type"]:
        case "response" if not isinstance(given, str):
            return {"args": "must be text"}
        case "accept" if given:
            # Some graphs act on what an acceptance repeats, so it must not be a way to edit.
            return _changes(request, given, editable=False)
        case "edit":
            found = _changes(request, given, editable=True)
            return found or _edit_faults(request, edit_schema, response["args"].get("args"))
    return {}


def _changes(request: InboxRequest, given: Any, *, editable: bool) -> dict[str, str]:
    """Where `given` departs from the `action_request`. A graph may run any action that it names."""
    if not isinstance(given, dict):
        return {"args": "must be an object with `action` and `args`"}
    asked = request.whole["action_request"]
    found = {}
    for key, value in given.items():
        if key == "args":
            if not editable and _typed(request, value or {}) != request.args:
                found["args.args"] = "can only be changed by an edit"
        elif key not in asked:
            found[f"args.{key[:200]}"] = "is not a field here"
        elif value != asked[key]:
            found[f"args.{key}"] = "cannot be changed"
    return found


def _edit_faults(request: InboxRequest, schema: _Schema | None, args: Any) -> dict[str, str]:
    if not isinstance(args, dict):
        return {"args.args": "must be an object with the arguments"}
    found = faults(schema or {}, _typed(request, args))
    return {f"args.args.{path}".removesuffix("."): fault for path, fault in found.items()}


def _typed(request: InboxRequest, args: Any) -> Any:
    """Read text as JSON where the request had something other than text."""
    if not isinstance(args, dict):
        return args
    typed = dict(args)
    values_left = _MAX_VALUES_IN_TEXT
    for name, value in args.items():
        before = request.args.get(name, "")
        if isinstance(value, str) and not isinstance(before, str):
            outline = outline_of(value.encode(), values_left)
            values_left -= outline.values
            with suppress(orjson.JSONDecodeError, RecursionError):
                # Left as text, it is refused by name as a value of the wrong type.
                if values_left >= 0:
                    parsed = orjson.loads(value)
                    typed[name] = parsed if first_rounded(value, outline) is None else value
        if before is None and typed[name] is not None:
            typed[name] = value  # Null says nothing of the type, and "007" may well be text.
    return typed


def _completed(
    request: InboxRequest, edit_schema: _Schema | None, response: dict[str, Any]
) -> dict[str, Any]:
    """Fill in what a response may leave out."""
    asked = request.whole["action_request"]
    given = response.get("args")
    is_call = edit_schema is not None
    match response["type"]:
        case "accept" if "args" not in response or (given and is_call):
            return {**response, "args": asked}
        case "edit":
            edited = {**asked, **response["args"]}
            if is_call:
                edited["args"] = _typed(request, edited["args"])
            return {**response, "args": edited}
    return {"args": None, **response}
