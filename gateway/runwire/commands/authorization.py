"""Asking a project's `on` handlers about a thread, before a command touches it.

Handlers are coroutines, and permissions are checked inside transactions, which cannot wait. So the
handlers go first, and their answer travels with the user as a `Grant`. For a cancel:

    user = await for_thread(server, user, thread_id, "update", {"action": "interrupt"})

A project's user who has no grant for a thread cannot see it, so a route that forgets to ask fails
closed. With no handlers, and for the project's own lifespan, the user is returned as they came.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from uuid import UUID, uuid4

import structlog

from runwire.access import permissions
from runwire.access.filters import EVERYTHING, Rule, owners_only, read_filter
from runwire.access.grants import Edits, Grant
from runwire.access.identity import LocalUser, ProjectUser, User
from runwire.commands.context import Server
from runwire.graphs.loading.run_config import assistant_id
from runwire.json_values import exact
from runwire.store import labels, threads
from runwire.store.rows import Run, RunConfig, Thread
from runwire_protocol import Refusal

log = structlog.get_logger()

_BREAKPOINTS = ("interrupt_before", "interrupt_after")


@dataclass(frozen=True)
class ProposedRun:
    """A run, or an answer, as a `create_run` handler is told of it."""

    graph: str | None = None
    assistant_id: str | None = None
    """If it is not the graph's own."""
    run_id: str | None = None
    after_seconds: float = 0
    input: Any = None
    command: dict[str, Any] | None = None
    context: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    if_busy: str = "reject"
    may_create_thread: bool = False
    more: dict[str, Any] = field(default_factory=dict)
    """Its other `kwargs`, such as `stream_mode`."""


async def for_thread(
    server: Server,
    user: User,
    thread_id: str,
    action: str = "read",
    value: dict[str, Any] | None = None,
) -> User:
    """The user, allowed one action on a thread. The handler may change `value`."""
    if server.handlers is None or isinstance(user, LocalUser):
        return user
    asker = _asker(user)
    reading = await _rule(server, asker, "read", {"thread_id": as_id(thread_id)})
    acting = None
    if action != "read":
        value = {} if value is None else value
        value["thread_id"] = as_id(thread_id)
        if "run_id" in value:
            value["run_id"] = as_id(value["run_id"])
        acting = await _rule(server, asker, action, value)
    thread = await _find(server, thread_id)
    if thread is None:
        return asker
    return replace(asker, grant=_grant(asker, thread, reading, acting))


async def for_copying(server: Server, user: User, thread_id: str) -> User:
    """The user, allowed to copy a thread that the `read` handler admits them to by no scope."""
    if server.handlers is None or isinstance(user, LocalUser):
        return user
    asker = _asker(user)
    reading = await _rule(server, asker, "read", {"thread_id": as_id(thread_id)})
    thread = await _find(server, thread_id)
    return replace(asker, grant=_grant(asker, thread, reading, reading) if thread else None)


async def for_many(server: Server, user: User, action: str, value: dict[str, Any]) -> User:
    """The user, allowed to look for threads to act on. Each must still be asked about."""
    if server.handlers is None or isinstance(user, LocalUser):
        return user
    asker = _asker(user)
    return replace(asker, search=await _rule(server, asker, action, value))


async def for_new_thread(
    server: Server,
    user: User,
    thread_id: str | None,
    metadata: dict[str, Any],
    if_exists: str,
    **more: Any,
) -> User:
    """The user, allowed to create a thread, or else to be given the one that has this id."""
    if server.handlers is None or isinstance(user, LocalUser):
        return user
    asker = _asker(user)
    thread_id = thread_id or str(uuid4())
    value = {"thread_id": as_id(thread_id), "metadata": deepcopy(metadata), "if_exists": if_exists}
    value |= more
    creating = await _rule(server, asker, "create", value)
    thread = await _find(server, thread_id)
    if thread is not None:
        reading = await _rule(server, asker, "read", {"thread_id": as_id(thread_id)})
        return replace(asker, grant=_grant(asker, thread, reading, creating))
    stamped = exact(value.get("metadata") or {})
    require_indexable(stamped)
    grant = Grant(thread_id, asker.identity, reads=True, acts=True, new_metadata=stamped)
    return replace(asker, grant=grant)


async def for_run(
    server: Server, user: User, thread_id: str | None, proposed: ProposedRun
) -> tuple[User, Any]:
    """The user, allowed to start or answer a run, and its input as the handler left it."""
    if server.handlers is None or isinstance(user, LocalUser):
        return user, proposed.input
    asker = _asker(user)
    thread_id = thread_id or str(uuid4())
    thread = await _find(server, thread_id)
    threads_graph = thread.graph if thread else None
    graph = proposed.graph or threads_graph or server.catalog.default
    before = _run_value(asker, thread_id, graph, proposed)
    # A claim may be a client, which has no copy. `exact` copies large JSON far sooner.
    copies = {id(each): exact(each) for each in (proposed.input, proposed.command)}
    value = deepcopy(before, {id(asker): asker, **copies})
    reading = await _rule(server, asker, "read", {"thread_id": as_id(thread_id)})
    acting = await _rule(server, asker, "create_run", value)
    if value["kwargs"].get("command") != proposed.command:
        raise NotImplementedError("An auth handler changed a run's `command`. It can only refuse.")

    if thread is not None:
        grant: Grant | None = _grant(asker, thread, reading, acting)
    elif proposed.may_create_thread:
        # As on LangGraph's server, a thread that a run creates has that run's metadata.
        creator = await for_new_thread(server, user, thread_id, value["metadata"], "do_nothing")
        grant = _grant_to_create(creator)
    else:
        grant = None
    if grant is not None:
        grant = _with_edits(grant, before, value)
    given = value["kwargs"].get("input")
    allowed = replace(asker, grant=grant)
    if given == proposed.input:
        return allowed, proposed.input  # The same object, by which callers know it is unchanged.
    return allowed, exact(given)


async def for_search(server: Server, user: User, **value: Any) -> User:
    """The user, allowed to list or watch the threads that the `search` handler admits."""
    if server.handlers is None or isinstance(user, LocalUser):
        return user
    asker = _asker(user)
    value = {"metadata": {}, "values": {}, "status": None, "limit": 0, "offset": 0, **value}
    if value.get("thread_id"):
        value["thread_id"] = as_id(value["thread_id"])
    edited = deepcopy(value)
    verdict = await server.handlers.ask(asker, "threads", "search", edited)
    if verdict == {}:  # With no filter, it may have narrowed the search itself.
        verdict = Edits.between(value["metadata"], edited.get("metadata") or {}).added
    return replace(asker, search=_as_rule(asker, verdict))


async def readable_run(server: Server, user: User, run_id: str) -> tuple[User, Run]:
    """A run that the caller may read, and the user who is allowed to."""
    run = await server.runs.get(run_id)
    if run is not None:
        user = await for_thread(server, user, run.thread_id)
    return user, permissions.readable(user, run, "run")


async def assistants_rule(
    server: Server, user: User, action: str, value: dict[str, Any]
) -> Rule | None:
    """What the project says of assistants, or None if it says nothing."""
    if server.handlers is None or isinstance(user, LocalUser):
        return None
    verdict = await server.handlers.ask(_asker(user), "assistants", action, value)
    return None if verdict is None else read_filter(verdict, user.identity)


async def record_rule(
    server: Server, user: User, resource: str, action: str, value: dict[str, Any]
) -> Rule:
    """The written assistants, or the crons, open to this action. A handler may change `value`."""
    if server.handlers is None or isinstance(user, LocalUser):
        return default_rule(user)
    return _as_rule(user, await server.handlers.ask(_asker(user), resource, action, value))


def default_rule(user: User) -> Rule:
    """That for assistants and crons where no handler applies."""
    return EVERYTHING if isinstance(user, LocalUser) else owners_only(user.identity)


async def rules_the_store(server: Server, user: User, action: str, value: dict[str, Any]) -> bool:
    """Put an operation to the handlers, which may refuse it or change `value`.

    Return whether they have said who reaches what. One that only gives a filter such as
    `{"owner": …}` has not: it means to keep users apart, but items have no metadata to match.
    """
    if server.handlers is None or isinstance(user, LocalUser):
        return False
    namespace = value["namespace"]
    verdict = await server.handlers.ask(_asker(user), "store", action, value)
    return verdict == {} or value["namespace"] != namespace


def require_indexable(metadata: dict[str, Any]) -> None:
    """Refuse so many keys that those which filters rely on could be left out of the index."""
    if labels.count(metadata) > labels.MAX_LABELS:
        most = labels.MAX_LABELS
        raise Refusal("invalid", f"metadata: a thread has at most {most} keys and list items.")


def as_admitted(server: Server, user: User) -> User:
    """A stored user, as the kind of caller that this server's auth would make of them."""
    return user if server.handlers is None or isinstance(user, LocalUser) else _asker(user)


def _asker(user: User) -> ProjectUser:
    """The user, less any earlier grant. A stored one may be from before there were handlers."""
    return ProjectUser(user.identity, user.scopes, user.expires_at, user.claims)


def _grant_to_create(user: User) -> Grant:
    """That of a new thread. One that appeared meanwhile was not put to the run's handler."""
    grant = permissions.grant_of(user)
    if grant is None or grant.new_metadata is None:
        raise Refusal("unavailable", "This thread has just been created. Try again.")
    return grant


async def _rule(server: Server, user: ProjectUser, action: str, value: dict[str, Any]) -> Rule:
    assert server.handlers is not None
    return _as_rule(user, await server.handlers.ask(user, "threads", action, value))


def _as_rule(user: User, verdict: Mapping[str, Any] | None) -> Rule:
    return owners_only(user.identity) if verdict is None else read_filter(verdict, user.identity)


async def _find(server: Server, thread_id: str) -> Thread | None:
    return await server.database.read(partial(threads.get, thread_id=thread_id))


def _grant(user: User, thread: Thread, reading: Rule, acting: Rule | None) -> Grant:
    """Nobody acts on a thread that they could not read: a run's stream shows its state."""
    facts = (thread.owner, labels.labels_of(thread.metadata))
    reads = permissions.readable_under(user, reading).holds(*facts)
    if acting is None:
        return Grant(thread.id, thread.owner, reads)
    acts = reading.as_own.holds(*facts) and acting.as_own.holds(*facts)
    in_scope = reading.by_scope.holds(*facts) and acting.by_scope.holds(*facts)
    return Grant(thread.id, thread.owner, reads, acts, in_scope)


def as_id(text: str) -> UUID | str:
    """Handlers expect a UUID. Runwire's ids may be any text, and differ by their spelling."""
    try:
        return UUID(text) if str(UUID(text)) == text else text
    except ValueError:
        return text


def _run_value(
    user: User, thread_id: str, graph: str | None, proposed: ProposedRun
) -> dict[str, Any]:
    """The SDK's `RunsCreate`. A graph finds context and metadata in two places, so both show."""
    caller = {
        "langgraph_auth_user": user,
        "langgraph_auth_user_id": user.identity,
        "langgraph_auth_permissions": user["permissions"],
    }
    config = {"configurable": proposed.context | caller, "metadata": dict(proposed.metadata)}
    return {
        "thread_id": as_id(thread_id),
        "assistant_id": graph and UUID(proposed.assistant_id or assistant_id(graph)),
        "run_id": as_id(proposed.run_id) if proposed.run_id else uuid4(),
        "status": "pending",
        "metadata": proposed.metadata,
        "prevent_insert_if_inflight": proposed.if_busy == "reject",
        "multitask_strategy": proposed.if_busy,
        "if_not_exists": "create" if proposed.may_create_thread else "reject",
        "after_seconds": proposed.after_seconds,
        "kwargs": {
            "input": proposed.input,
            "command": proposed.command,
            "config": proposed.config | config,
            "context": proposed.context,
            "interrupt_before": None,
            "interrupt_after": None,
            **proposed.more,
        },
    }


def _with_edits(grant: Grant, before: dict[str, Any], after: dict[str, Any]) -> Grant:
    """The grant, with what a `create_run` handler did to the run."""

    def at(*path: str) -> Edits:
        old = before
        new = after
        for key in path:
            old = old[key]
            new = new.get(key) or {}
        return Edits.between(old, new)

    config = at("kwargs", "config")
    kwargs = at("kwargs")
    applied = {"metadata", "kwargs", "config", "configurable", "context", "input", *_BREAKPOINTS}
    changed = {*at().added, *kwargs.added, *config.added}
    others = sorted(changed - applied - RunConfig.__annotations__.keys())
    if others:
        log.warning("auth_handler_change_has_no_effect", keys=others)
    stops = Edits({key: kwargs.added[key] for key in _BREAKPOINTS if key in kwargs.added})
    return replace(
        grant,
        run_metadata=at("kwargs", "config", "metadata") | at("metadata"),
        run_context=at("kwargs", "config", "configurable") | at("kwargs", "context"),
        run_settings=config.among(RunConfig.__annotations__) | stops,
    )
