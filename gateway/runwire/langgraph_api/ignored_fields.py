"""Leaving out what stock clients send in passing, and saying so.

`@ag-ui/langgraph` adds `tools` to every input, whether or not the graph has such a key, and
LangGraph's own server runs regardless. Runwire's own API refuses such a key. Here it is left out,
and named in the log and in the response: `Runwire-Ignored: input.tools`.
"""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, TypeVar
from urllib.parse import quote

import structlog
from langchain_core.messages import ToolMessage
from langgraph.channels import LastValue
from langgraph.constants import START

from runwire.access import input_rules, permissions
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.commands.start_point import StartPoint
from runwire.graphs import messages
from runwire.graphs.loading import inputs
from runwire.graphs.loading.catalog import Served
from runwire.graphs.state.pending import current_checkpoints
from runwire.graphs.state.thread_state import ThreadState, thread_state
from runwire.langgraph_api import models
from runwire.langgraph_api.echoes import echoed_keys, echoed_messages, stand_in_results

log = structlog.get_logger()

HEADER = "Runwire-Ignored"

_Body = TypeVar("_Body", bound=models.Configured)
_MOST_NAMES = 20
_MOST_CHARS = 100


@dataclass
class Ignored:
    """The fields of one request that had no effect."""

    names: list[str] = field(default_factory=list)

    def report(self, thread_id: str) -> dict[str, str]:
        """Log them, and return the response's header. A proxy refuses one that is too long."""
        if not self.names:
            return {}
        shown = [
            quote(name[:_MOST_CHARS], safe="")[:_MOST_CHARS] for name in self.names[:_MOST_NAMES]
        ]
        more = len(self.names) - len(shown)
        if more:
            shown.append(f"and {more} more")
        log.info("fields_ignored", thread_id=thread_id, fields=shown)
        return {HEADER: ", ".join(shown)}


def sift_context(served: Served, user: User, body: _Body, ignored: Ignored) -> _Body:
    """A key that is not the caller's to set is refused if the graph declares it, else left out."""
    if permissions.may_set_values(user, served.policy):
        return body
    schema = served.schema.context_schema
    classes = schema.__mro__ if isinstance(schema, type) else ()
    declared = {name for each in classes for name in inspect.get_annotations(each)}
    chosen = input_rules.without_reserved(body.whole_context)
    unknown = sorted(chosen.keys() - declared - served.policy.context_keys)
    for key in unknown:
        sent_in = "context" if key in body.context else "config.configurable"
        ignored.names.append(f"{sent_in}.{key}")
    return body.without_context(unknown)


def sift_keys(served: Served, given: Any, ignored: Ignored) -> Any:
    """The input less the keys that the graph does not take."""
    taken = served.schema.input_keys
    if not isinstance(given, dict) or taken is None or "__root__" in taken:
        return given
    ignored.names += [f"input.{key}" for key in given if key not in taken]
    return {key: value for key, value in given.items() if key in taken}


async def sift_input(
    served: Served, user: User, head: StartPoint, at: str | None, given: Any, ignored: Ignored
) -> tuple[Any, list[dict[str, Any]]]:
    """The input less unknown keys and echoes, and any stored history to put before it."""
    if not isinstance(given, dict):
        return given, []
    given = sift_keys(served, given, ignored)
    if permissions.may_write(user, served.policy):  # A message replaces the one with its id.
        return given, []
    stored: Mapping[str, Any] = {}
    channel = None
    checkpoint_id = at or head.checkpoint_id
    if checkpoint_id:
        async with thread_state(served, head.thread.id, checkpoint_id, head.request) as state:
            stored = await _values(state, at)
            channel = state.graph.channels.get("messages")
    echoed = echoed_keys(given, stored, inputs.plainly_open_keys(served, user, given))
    ignored.names += [f"input.{key}" for key in sorted(echoed) if key not in stored]
    given = {key: value for key, value in given.items() if key not in echoed}
    written = given.get("messages")
    if not isinstance(written, list):
        return given, []
    history = messages.messages(stored)
    known = echoed_messages(written, history)
    if not known:
        return given, []
    ignored.names += [f"input.messages.{n}" for n, is_true in known.items() if not is_true]
    given["messages"] = [each for n, each in enumerate(written) if n not in known]
    has_reducer = channel is not None and type(channel) is not LastValue
    if has_reducer:
        return given, []
    # With no reducer, the input is all that the graph sees. A call that still waits must not run.
    while messages.unanswered_calls(history):
        history.pop()
    return given, [inputs.stored(message) for message in history]


async def sift_for_other_graph(
    server: Server, served: Served, user: User, head: StartPoint, given: Any, ignored: Ignored
) -> tuple[Any, list[dict[str, Any]]]:
    """As `sift_input`, for a graph that is handed some of another's conversation, by their ids.

    A guarded graph is not, since the other's model could be made to say anything.
    """
    given = sift_keys(served, given, ignored)
    written = given.get("messages") if isinstance(given, dict) else None
    is_checked_as_sent = permissions.may_write(user, served.policy) or served.policy.required_scopes
    if is_checked_as_sent or not isinstance(written, list) or head.checkpoint_id is None:
        return given, []
    own = server.catalog.get(head.thread.graph)
    async with thread_state(own, head.thread.id, head.checkpoint_id, head.request) as state:
        by_id = {each.id: each for each in messages.messages(await _values(state, None)) if each.id}
    named = (
        message and by_id.get(message.id or "") for message in map(messages.as_message, written)
    )
    history = [inputs.stored(each) for each in takewhile(bool, named) if each]
    return {**given, "messages": written[len(history) :]}, history


async def sift_results(
    served: Served, head: StartPoint, given: Any, ignored: Ignored, *, waiting: bool
) -> Any:
    """The input less results for calls that repair closes, which would then have two."""
    written = given.get("messages") if isinstance(given, dict) else None
    if not isinstance(written, list):
        return given
    results = stand_in_results(written)
    if not results:
        return given
    async with thread_state(served, head.thread.id, head.checkpoint_id, head.request) as state:
        current = await current_checkpoints(state.graph, state.at(""))
    stored = [
        each
        for checkpoint in current
        for each in checkpoint.messages
        if isinstance(each, ToolMessage)
    ]
    closed = {each.tool_call_id for each in stored if each.status == "error"}
    if waiting:
        closed |= {str(call["id"]) for checkpoint in current for call in checkpoint.calls}
    echoes = echoed_messages(written, current[0].messages if current else [])
    surplus = {n for n, call_id in results.items() if call_id in closed and n not in echoes}
    ignored.names += [f"input.messages.{n}" for n in sorted(surplus)]
    return {**given, "messages": [each for n, each in enumerate(written) if n not in surplus]}


async def sift_write(
    server: Server, head: StartPoint, values: Mapping[str, Any], ignored: Ignored
) -> dict[str, Any]:
    """A state write less its unknown keys. One that has no others is a mistake, to be refused."""
    served = server.catalog.get(head.thread.graph)
    async with thread_state(served, head.thread.id, head.checkpoint_id, head.request) as state:
        keys: Sequence[str] = state.graph.stream_channels_list
    known = {key: value for key, value in values.items() if key in keys}
    if not known:
        return dict(values)
    ignored.names += [f"values.{key}" for key in values if key not in known]
    return known


async def only_chooses_turn(
    server: Server, user: User, head: StartPoint, at: str, write: models.StateWrite
) -> bool:
    """Whether a write only repeats the state from before a turn's input.

    That is how `@ag-ui/langgraph` gets a checkpoint to regenerate from. The one named does as well.
    """
    values = write.values or {}
    is_input_without_messages = write.as_node == START and not values.get("messages")
    served = server.catalog.get(head.thread.graph)
    if not is_input_without_messages or permissions.may_write(user, served.policy):
        return False
    permissions.own(user, head.thread, "thread")
    async with thread_state(served, head.thread.id, at, head.request) as state:
        past = await state.read_past(at)
    if past is None:
        return False
    is_before_input = past.metadata is not None and past.metadata["source"] == "input"
    if not is_before_input:
        return False
    return values.keys() <= {"messages", *echoed_keys(values, past.values, ())}


async def _values(state: ThreadState, at: str | None) -> Mapping[str, Any]:
    if at:
        found = await state.read_past(at)
    else:
        found = await state.read()
    if found and isinstance(found.values, Mapping):
        return found.values
    return {}
