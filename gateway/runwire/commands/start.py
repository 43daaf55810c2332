"""`start`: a new turn."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from uuid import uuid4

from runwire.access import input_rules, permissions
from runwire.access.callers import as_caller
from runwire.access.identity import ProjectUser, User
from runwire.commands.context import Server
from runwire.commands.create_run import Plan, create_run
from runwire.commands.start_point import Placement, place, turn_in
from runwire.commands.update_thread import take_title
from runwire.graphs.loading import inputs
from runwire.graphs.loading.catalog import Served
from runwire.graphs.loading.context import check_context
from runwire.runs.transaction import Transaction
from runwire.store.rows import Request, Thread
from runwire_protocol import Refusal, commands
from runwire_protocol.results import Started


async def start(server: Server, user: User, command: commands.Start) -> Started:
    await server.require_usable_id(command.thread_id)
    given = command.input if command.message is None else inputs.from_message(command.message)
    plan = partial(_plan, server, user, command, await inputs.normalised(given, "input"))
    return await create_run(server, user, command, plan)


def _plan(
    server: Server, user: User, command: commands.Start, given: Any, transaction: Transaction
) -> Plan:
    """Built in the run's own transaction, so that a refused `start` leaves no new thread."""
    thread, is_new = open_thread(transaction, user, command.thread_id)
    served = server.graph_of(thread, command.graph)
    request = request_for(served, user, command)
    if command.message is not None:
        inputs.require_chat(served)
    inputs.require_within_limits(served, given, "input")
    request = with_input(request, served, user, given)
    if command.parent_run_id and command.parent_run_id != _latest_run_id(transaction, thread):
        raise Refusal("conflict", "parent_run_id is not this thread's latest run. Reload it.")
    placement = _after(transaction, thread, command.after_run_id) if command.after_run_id else None
    return Plan(
        thread.id,
        request,
        placement,
        graph=served.name,
        thread_is_new=is_new,
        if_busy=command.if_busy,
        origin=placement.checkpoint_id if placement else None,
    )


def open_thread(
    transaction: Transaction,
    user: User,
    thread_id: str | None,
    metadata: Mapping[str, Any] | None = None,
) -> tuple[Thread, bool]:
    """Lock one of the caller's threads or create it. Return it, and whether it is new."""
    thread = Thread(thread_id or str(uuid4()), user.identity, transaction.now, transaction.now)
    thread.metadata = dict(metadata or {})
    if isinstance(user, ProjectUser):
        grant = user.grant
        if grant is None or grant.new_metadata is None:
            return permissions.own(user, transaction.thread(thread.id), "thread"), False
        thread.id = grant.thread_id
        thread.metadata = grant.new_metadata
    take_title(thread, thread.metadata)
    if transaction.add_thread(thread):
        return thread, True
    found = transaction.thread(thread.id)
    if found is None or found.deleted_at is not None:
        raise Refusal("unavailable", "This thread is being deleted. Try again.")
    return permissions.own(user, found, "thread"), False


def request_for(served: Served, user: User, command: commands.Start) -> Request:
    """Check all that a `start` asks for but its input."""
    input_rules.check_context(user, command.context or {}, served.policy)
    check_context(served.schema.context_schema, command.context)
    if set(command.modes) - {"custom"}:
        permissions.require_state_read(user, "A raw mode")
    for field in ("interrupt_before", "interrupt_after"):
        nodes = getattr(command, field)
        if nodes:
            permissions.require_state_write(user, "Setting a breakpoint")
            inputs.check_nodes(served, field, nodes)
    return Request(
        caller=as_caller(user),
        context=command.context,
        metadata=command.metadata,
        modes=[*command.modes],
        interrupt_before=command.interrupt_before,
        interrupt_after=command.interrupt_after,
    )


def with_input(request: Request, served: Served, user: User, given: Any) -> Request:
    """Check normalised input, and return the request with that input in place of any other."""
    if not input_rules.may_choose_message_ids(user, served.policy):
        given = inputs.with_new_ids(given)
    inputs.require_permitted(served, user, given)
    inputs.check(served, given)
    request = {**request, "input": given}
    request.pop("message", None)
    if said := inputs.abridged_message(given):
        request["message"] = said
    return request


def _latest_run_id(transaction: Transaction, thread: Thread) -> str | None:
    queue = [run for run in transaction.queue(thread) if not run.aside]
    return queue[-1].id if queue else thread.head_run_id


def _after(transaction: Transaction, thread: Thread, run_id: str) -> Placement | None:
    """After the latest run, a turn needs no place of its own, and so may wait in the queue."""
    if run_id == _latest_run_id(transaction, thread):
        return None
    run = turn_in(transaction.sql, thread, run_id)
    if not run.placed or run.ended_at is None:
        raise Refusal("conflict", "after_run_id must be the latest run, or a turn that has ended.")
    return place(run, run.checkpoint_id, follows=True)
