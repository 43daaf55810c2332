"""What a paused graph is asking, as approval cards."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import structlog
from langchain_core.messages import ToolCall
from langgraph.constants import START
from langgraph.types import Interrupt, PregelTask, StateSnapshot
from pydantic import TypeAdapter, ValidationError

from runwire.access.guarded_values import guards_in
from runwire.graphs.approvals import card_texts, inbox_cards
from runwire.graphs.approvals.decided_calls import is_runwires
from runwire.graphs.approvals.questions import Asked
from runwire.graphs.approvals.reviewed_calls import is_review, reviewed
from runwire.graphs.events.tasks import node_names, path, segments
from runwire.graphs.events.tools import ToolCards
from runwire.graphs.langgraph_private import is_middleware
from runwire.graphs.loading.factories import Graph
from runwire.graphs.loading.tool_schemas import arguments_schema
from runwire.graphs.state.pending import GraphCheckpoint
from runwire.graphs.versions import response_schema
from runwire.json_schema import is_schema
from runwire.json_values import jsonable, large_integers, timestamp
from runwire.policy import Policy
from runwire.store.rows import Place, Request, Section, Wording
from runwire_protocol.events import ApprovalKind

log = structlog.get_logger()

_DATETIME = TypeAdapter(datetime)
_LAST_SECOND = 253_402_300_799  # Of the year 9999, where RFC 3339 ends.


@dataclass(frozen=True)
class NewApproval:
    """An approval, before it has an id. `card` has the other fields of its `interrupt` event."""

    place: Place
    card: dict[str, Any]
    expires_at: float | None
    calls: Sequence[ToolCall] = ()
    """The tool calls that wait for the answer."""


def interrupts(
    checkpoints: Sequence[GraphCheckpoint], policy: Policy, asked: Mapping[str, Asked]
) -> list[NewApproval]:
    """The open interrupts, each once. `asked` has those that this leg saw raised, by id."""
    return [
        _from_interrupt(checkpoints[0], checkpoint, task, saved, policy, asked.get(saved.id))
        for checkpoint in checkpoints
        for task in checkpoint.leaves
        for saved in task.interrupts
    ]


def show_waiting_calls(approval: NewApproval, asked: Mapping[str, Asked], cards: ToolCards) -> None:
    """Give each of an approval's calls a card that waits, and note which that is."""
    raised = asked.get(approval.place["question"])
    ns = raised.ns if raised else tuple(approval.card.get("ns", ()))
    running = raised.through if raised else ()
    card_ids = []
    for call in approval.calls:
        card = next((each for each in running if each.call == call), None)
        if card is None and call["id"]:
            card = cards.wait(call, ns)
        card_ids.append(card.id if card else "")
    approval.place["card_ids"] = card_ids


async def breakpoints(
    checkpoints: Sequence[GraphCheckpoint],
    policy: Policy,
    request: Request,
    passed: Collection[str],
) -> list[NewApproval]:
    """The breakpoints that the graph waits at. LangGraph would pass them if it were continued."""
    approvals = []
    for checkpoint in checkpoints:
        question = f"breakpoint:{checkpoint.checkpoint_id}"
        if checkpoint.unfinished and question not in passed:
            before, after = stops(
                checkpoint.graph, request if checkpoint is checkpoints[0] else None
            )
            nodes = _among(before, checkpoint.state.next)
            if after:
                nodes += _among(after, await _just_ran(checkpoints[0].graph, checkpoint.state))
            if nodes:
                approvals.append(breakpoint_at(checkpoints[0], checkpoint, question, policy, nodes))
    return approvals


def breakpoint_at(
    root: GraphCheckpoint,
    checkpoint: GraphCheckpoint,
    question: str,
    policy: Policy,
    nodes: Sequence[str],
) -> NewApproval:
    names = [*nodes, *_enclosing(checkpoint)]
    sections = [Section(kind="node", name=name, about={}) for name in names]
    return _new_approval(root, checkpoint, question, None, [], "breakpoint", None, policy, sections)


def stops(graph: Graph, request: Request | None) -> tuple[Any, Any]:
    """The nodes to stop before and after. A run's own add to those compiled in."""

    def both(compiled: Sequence[str], asked: Sequence[str] | None) -> Sequence[str]:
        if "*" in (compiled, asked):
            return "*"
        return [*compiled, *(asked or ())]

    return (
        both(graph.interrupt_before_nodes, request["interrupt_before"] if request else None),
        both(graph.interrupt_after_nodes, request["interrupt_after"] if request else None),
    )


def _among(wanted: Sequence[str], nodes: Sequence[str]) -> list[str]:
    return [node for node in nodes if node != START and (wanted == "*" or node in wanted)]


async def _just_ran(root: Graph, state: StateSnapshot) -> Sequence[str]:
    """The nodes whose step led to this state, looking past edits that left the same nodes next."""
    while state.parent_config and state.metadata and state.metadata["source"] != "input":
        parent = await root.aget_state(state.parent_config)
        names = [task.name for task in parent.tasks]
        if state.metadata["source"] != "update":
            return names
        if set(names) != set(state.next):
            break
        state = parent
    return []


def _from_interrupt(
    root: GraphCheckpoint,
    checkpoint: GraphCheckpoint,
    task: PregelTask,
    interrupt: Interrupt,
    policy: Policy,
    asked: Asked | None,
) -> NewApproval:
    due: Sequence[ToolCall] = checkpoint.calls
    if asked:
        interrupt = asked.interrupt  # As it was raised: storing it may have changed its value.
        through = [card.call for card in asked.through]
        from_tool = asked.from_tool
        if asked.ns != segments(checkpoint.ns):  # LangGraph cannot look into that graph.
            due = asked.due or due
    else:  # It was raised before a crash, so any call that is due may be the one that asked.
        through = [] if is_middleware(task.name) else checkpoint.calls
        from_tool = bool(through)
    value = jsonable(interrupt.value)
    asked_here = asked is not None and is_runwires(value)
    schema = jsonable(response_schema(interrupt))
    kind: ApprovalKind = "value"
    requests = inbox_cards.read_requests(value)
    named = inbox_cards.named_calls(requests, through if from_tool else due)
    terms = None
    match value:
        case {"action_requests": [_, *_] as actions, "review_configs": list(configs)} if is_review(
            actions, configs
        ):
            kind = "tools"
            calls = list(reviewed(actions, [*through[:1], *due] if asked_here else due))
            _add_schemas(checkpoint.graph, actions, configs)
        case {"type": "tool_approval", "tool_call_id": str(id_), "name": str(name), "args": dict()}:
            kind = "tools"
            calls = [ToolCall(id=id_, name=name, args=value["args"])]
            value["allowed_decisions"] = _allowed_decisions(schema)
        case {"form_type": str()} if _is_form(value):
            kind = "form"
            calls = list(through)
        case _ if schema is None and inbox_cards.is_checked(requests, policy):
            calls = inbox_cards.waiting_calls(named, through)
            ahead = not through or (not from_tool and any(named))
            terms = inbox_cards.terms(checkpoint.graph, policy, requests, named, ahead=ahead)
        case _:
            calls = list(through)
    about = value if isinstance(value, dict) else {}
    if isinstance(about.get("context"), dict):
        about = about["context"] | about
    if requests:
        about = requests[0].args | about
    sections = [
        Section(kind="tool", name=each.action, about=call["args"] if call else each.args, call=at)
        for at, (each, call) in enumerate(zip(requests, named, strict=True))
    ]
    reviewed_calls = calls if kind == "tools" else []
    sections += [
        Section(kind="tool", name=call["name"], about=call["args"], call=at)
        for at, call in enumerate(reviewed_calls)
    ]
    sections += [
        Section(kind="tool", name=call["name"], about=call["args"])
        for call in through
        if call not in named and call not in reviewed_calls
    ]
    nodes = dict.fromkeys([task.name, *_enclosing(checkpoint), *(asked.nodes if asked else ())])
    sections += [Section(kind="node", name=name, about=about) for name in nodes]
    approval = _new_approval(
        root, checkpoint, interrupt.id, task.id, calls, kind, value, policy, sections
    )
    if asked:
        approval.place["asking"] = asked.asking
    if terms:
        approval.card["choices"] = [request.choices for request in requests]
        approval.place["inbox"] = terms
        schemas = [inbox_cards.tool_schema(checkpoint.graph, each) for each in requests]
        if any(schemas):
            approval.card["args_schemas"] = schemas
    integers = large_integers(interrupt.value)
    if integers:
        approval.place["integers"] = approval.card["integers"] = integers
    if isinstance(schema, dict) and is_schema(schema):
        approval.card["schema"] = schema
    elif schema is not None:
        log.warning("response_schema_is_not_a_json_schema", node=task.name)
    return approval


def _new_approval(
    root: GraphCheckpoint,
    checkpoint: GraphCheckpoint,
    question: str,
    task_id: str | None,
    calls: Sequence[ToolCall],
    kind: ApprovalKind,
    value: Any,
    policy: Policy,
    sections: list[Section],
) -> NewApproval:
    """Make the card. The interrupt's wording overrides the policy's.

    Every scope that either of them requires applies, and so does the earliest deadline.
    """
    if isinstance(value, dict):
        objects = [value]
    else:
        objects = [request.whole for request in inbox_cards.read_requests(value)]

    def own(*keys: str) -> list[Any]:
        return [each[key] for each in objects for key in keys if each.get(key) is not None]

    ns = segments(checkpoint.ns)
    card = {
        "kind": kind,
        "value": value,
        "next": [t.name for t in checkpoint.unfinished],
        **path(ns),
    }
    wording = Wording(keys=[], sections=sections)
    for key in ("action", "target"):
        texts = [each for each in own(key) if isinstance(each, str)]
        if not texts:
            wording["keys"].append(key)
        elif any(texts):
            card[key] = card_texts.joined(texts)
    card |= card_texts.texts(policy, wording)
    rules = [card_texts.rule_of(policy, section) for section in sections]
    undoable = [*own("reversible"), *(rule.reversible for rule in rules)]
    stated = [each for each in undoable if isinstance(each, bool)]
    if stated:
        card["reversible"] = all(stated)
    scopes = {rule.required_scope for rule in rules if rule.required_scope}
    scopes.update(guards_in(objects))
    if scopes:
        card["required_scope"] = " ".join(sorted(scopes))
    lifetimes = [*own("expires_in"), *(rule.expires_in for rule in rules)]
    deadlines = [time.time() + float(each) for each in lifetimes if each is not None]
    deadlines += [_moment(each) for each in own("expires_at", "expiresAt") if each]
    expires_at = max(0.0, min(deadlines, default=math.inf))
    if expires_at < _LAST_SECOND:
        card["expires_at"] = timestamp(expires_at)
    place = Place(
        question=question,
        root_checkpoint_id=root.checkpoint_id,
        ns=checkpoint.ns,
        checkpoint_id=checkpoint.checkpoint_id,
        task_id=task_id,
        call_ids=[str(call["id"]) for call in calls],
    )
    if kept := card_texts.to_keep(policy, wording):
        place["wording"] = kept
    return NewApproval(place, card, expires_at if "expires_at" in card else None, calls)


def _moment(given: object) -> float:
    """Read a deadline: RFC 3339 (UTC if it names no zone), or a Unix time in s or ms."""
    with suppress(ValidationError):
        moment = _DATETIME.validate_python(given)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise ValueError(f"An interrupt's `expires_at` must be a time, not {given!r}.")


def _enclosing(checkpoint: GraphCheckpoint) -> list[str]:
    return node_names(segments(checkpoint.ns))


def _add_schemas(
    graph: Graph, actions: Sequence[Mapping[str, Any]], configs: Sequence[dict[str, Any]]
) -> None:
    """The batched middleware does not say what arguments an edit may give."""
    for action, config in zip(actions, configs, strict=True):
        wanted = "edit" in config["allowed_decisions"] and "args_schema" not in config
        schema = arguments_schema(graph, action["name"]) if wanted else None
        if schema:
            config["args_schema"] = schema


def _allowed_decisions(schema: Any) -> list[str]:
    """The per-call middleware says what it allows only through its response schema."""
    match schema:
        case {"discriminator": {"mapping": dict(allowed)}}:
            return list(allowed)
        case {"properties": {"type": {"const": str(only)}}}:
            return [only]
    return ["approve", "edit", "reject", "respond"]


def _is_form(value: Mapping[str, Any]) -> bool:
    fields = value.get("fields", [])
    return isinstance(fields, list) and all(
        isinstance(field, dict) and isinstance(field.get("name"), str) for field in fields
    )
