"""Agent Inbox interrupts: what they ask, and which tool calls they are about.

A graph passes `interrupt()` one request or a list of them, each like this:

    {"action_request": {"action": "send_email", "args": {"to": "ada@example.com"}},
     "config": {"allow_accept": True, "allow_edit": True, "allow_ignore": True}}

`action` may be a tool's name or any title, and no request carries a call's id.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolCall

from runwire.graphs.loading.factories import Graph
from runwire.graphs.loading.tool_schemas import arguments_schema
from runwire.json_schema import faults
from runwire.json_values import jsonable
from runwire.policy import Policy
from runwire.store.rows import InboxTerms
from runwire_protocol.events import Choice

_FLAGS: Mapping[Choice, str] = {
    "accept": "allow_accept",
    "edit": "allow_edit",
    "response": "allow_respond",
    "ignore": "allow_ignore",
}
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


@dataclass(frozen=True)
class InboxRequest:
    action: str
    args: dict[str, Any]
    choices: list[Choice]
    whole: dict[str, Any]
    """The request as the graph wrote it."""


def read_requests(value: Any) -> list[InboxRequest]:
    """The requests of an interrupt's value. Empty unless it consists of nothing else."""
    requests = []
    items = value if isinstance(value, list) else [value]
    for each in items:
        match each:
            case {"action_request": {"action": str(action)} as asked, "config": dict(config)}:
                args = asked.get("args") or {}
                if not isinstance(args, dict):
                    return []
                choices = [choice for choice, flag in _FLAGS.items() if config.get(flag)]
                requests.append(InboxRequest(action, args, choices, each))
            case _:
                return []
    return requests


def named_calls(requests: Sequence[InboxRequest], due: Sequence[ToolCall]) -> list[ToolCall | None]:
    """For each request, the call that it names. Arguments tell calls of one tool apart."""
    remaining = list(due)
    found = []
    for request in requests:
        named = [call for call in remaining if call["name"] == request.action]
        if len(named) > 1:
            named = [call for call in named if _agrees(call, request)]
        if named:
            remaining.remove(named[0])
        found.append(named[0] if named else None)
    return found


def is_checked(requests: Sequence[InboxRequest], policy: Policy) -> bool:
    """A request that allows no response could never be answered, if answers were checked."""
    can_be_answered = bool(requests) and all(request.choices for request in requests)
    return can_be_answered and policy.inbox_answers != "unchecked"


def waiting_calls(named: Sequence[ToolCall | None], through: Sequence[ToolCall]) -> list[ToolCall]:
    """The calls that the requests name, then the others that the interrupt passed through."""
    if not any(named):
        return list(through)
    # Verdicts are matched to calls by position, so a request that names none keeps a place.
    calls = [call or ToolCall(id="", name="", args={}) for call in named]
    return calls + [call for call in through if call not in calls]


def terms(
    graph: Graph,
    policy: Policy,
    requests: Sequence[InboxRequest],
    named: Sequence[ToolCall | None],
    *,
    ahead: bool,
) -> InboxTerms:
    return InboxTerms(
        bare=policy.inbox_answers == "bare" and len(requests) == 1,
        ahead=ahead,
        edit_schemas=[
            _edit_schema(graph, request) if call else None
            for request, call in zip(requests, named, strict=True)
        ],
    )


def tool_schema(graph: Graph, request: InboxRequest) -> dict[str, Any] | None:
    """The tool's own schema, if the graph shows it and the request has the tool's arguments."""
    schema = arguments_schema(graph, request.action)
    return schema if schema and not faults(schema, request.args) else None


def _edit_schema(graph: Graph, request: InboxRequest) -> dict[str, Any]:
    """What a call's edit must fit. Without the tool's schema, what is not text keeps its type."""
    if schema := tool_schema(graph, request):
        return schema
    types = {name: _JSON_TYPES.get(type(value)) for name, value in request.args.items()}
    return {"properties": {name: {"type": [kind, "null"]} for name, kind in types.items() if kind}}


def _agrees(call: ToolCall, request: InboxRequest) -> bool:
    """A request may leave out some of a call's arguments, or add the tool's defaults."""
    args = jsonable(call["args"])
    return all(args[name] == request.args[name] for name in args.keys() & request.args.keys())
