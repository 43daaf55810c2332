"""Changes to a graph's state: `update_state`, and the `update` of `resume` and `replay`."""

from functools import partial
from typing import Any

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.admission import require_no_leg
from runwire.commands.gateway import Gateway
from runwire.commands.heads import Head, read_head
from runwire.graphs import inputs
from runwire.graphs.state import thread_state
from runwire.runs import lifecycle
from runwire.runs.change import Change
from runwire.store import approvals, checkpoints, runs
from runwire.store.rows import CheckpointRef, Run, Thread
from runwire_protocol import Refusal, commands
from runwire_protocol.results import Updated


async def update_state(gateway: Gateway, user: User, command: commands.UpdateState) -> Updated:
    def read(sql: Connection) -> Head:
        head = read_head(sql, user, command.thread_id, command.checkpoint_id)
        permissions.own(user, head.thread, "thread")
        permissions.require_state_write(user, "Changing state")
        require_no_leg(runs.queue(sql, head.thread.id))
        return head

    head = await gateway.database.read(read)
    values = await checked_update(gateway, user, head.thread, command.values, "values")
    if command.expected_checkpoint_id not in (None, head.checkpoint_id):
        raise _moved()
    served = gateway.catalog.get(head.thread.graph)
    base = command.checkpoint_id or head.checkpoint_id
    async with thread_state(served, head.thread.id, base, head.request) as state:
        if base != head.checkpoint_id:
            await state.branch()
        made = await state.update(values, "values", command.as_node, command.ns)

    def record(change: Change) -> None:
        thread = permissions.own(user, change.thread(command.thread_id), "thread")
        require_no_leg(change.queue(thread))
        run = change.run(thread.head_run_id, thread.id) if thread.head_run_id else None
        if (run or thread).checkpoint_id != head.checkpoint_id:
            raise _moved()
        (run or thread).checkpoint_id = state.trail.head
        thread.graph, thread.updated_at = served.name, change.now
        refs = [CheckpointRef(thread.id, each, thread.head_run_id) for each in state.trail.saved]
        checkpoints.add(change.sql, refs)
        if run is not None and run.status == "waiting":
            lifecycle.withdraw(change, run)
            show_update(change, run, values)
            lifecycle.proceed(change, run)

    await gateway.journal.change(record)
    return Updated(checkpoint_id=made)


async def checked_update(
    gateway: Gateway,
    user: User,
    thread: Thread,
    update: dict[str, Any] | None,
    field: str = "update",
) -> dict[str, Any] | None:
    """Refuse an update that the caller may not make, or return it in a form that can be stored."""
    permissions.own(user, thread, "thread")
    permissions.require_state_write(user, "Changing state")
    policy = gateway.catalog.get(thread.graph).policy
    asked = await gateway.database.read(
        partial(approvals.of_thread, thread_id=thread.id, since=thread.created_at)
    )
    guards = [*policy.required_scopes, *(approval.required_scope for approval in asked)]
    permissions.require_unguarded(user, thread.owner, guards, policy)
    normalised: dict[str, Any] | None = inputs.normalised(update, field)
    return normalised


def show_update(change: Change, run: Run, update: dict[str, Any] | None) -> None:
    """Put the messages that an update adds in the transcript."""
    for message in inputs.spoken(update):
        change.log(run, "message", {**message, "node": "__update__"})


def _moved() -> Refusal:
    return Refusal("conflict", "The thread has moved on from the checkpoint that was expected.")
