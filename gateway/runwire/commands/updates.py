"""What `update_state` shares with the `update` of `resume` and `replay`."""

from functools import partial
from typing import Any

from runwire.access import input_rules, permissions
from runwire.access.identity import ProjectUser, User
from runwire.commands.context import Server
from runwire.commands.start_point import read_head
from runwire.commands.uploads import attach_ahead
from runwire.graphs.loading import inputs
from runwire.graphs.state.pending import current_checkpoints
from runwire.graphs.state.thread_state import thread_state
from runwire.runs.transaction import Transaction
from runwire.store import approvals
from runwire.store.rows import Run, Thread


async def checked_update(
    server: Server,
    user: User,
    thread: Thread,
    update: dict[str, Any] | None,
    field: str = "update",
    *,
    steers: bool = True,
) -> dict[str, Any] | None:
    """Refuse an update that the caller may not make, or return it in a form that can be stored.

    One that `steers` also decides what runs next.
    """
    permissions.own(user, thread, "thread")
    if steers or not isinstance(user, ProjectUser):
        permissions.require_state_write(user, "Changing state")
    served = server.catalog.get(thread.graph)
    policy = served.policy
    permissions.require_setting_values(user, policy, "Changing state")
    in_thread = await server.database.read(
        partial(approvals.of_thread, thread_id=thread.id, since=thread.created_at)
    )
    guards = [approval.required_scope for approval in in_thread]
    permissions.require_unguarded(user, guards, policy)
    normalised: dict[str, Any] | None = await inputs.normalised(update, field)
    inputs.require_within_limits(served, normalised, field)
    inputs.require_permitted(served, user, normalised)
    if not input_rules.may_choose_message_ids(user, served.policy):
        await _require_new_ids(server, user, thread, normalised or {})
    return await attach_ahead(server, user, thread.id, normalised)


async def _require_new_ids(
    server: Server, user: User, thread: Thread, update: dict[str, Any]
) -> None:
    ids = {message["id"] for message in update.get("messages", ())}
    if not ids:
        return
    head = await server.database.read(partial(read_head, user=user, thread_id=thread.id))
    served = server.catalog.get(thread.graph)
    async with thread_state(served, thread.id, head.checkpoint_id, head.request) as state:
        current = await current_checkpoints(state.graph, state.at(""))
    if any(message.id in ids for checkpoint in current for message in checkpoint.messages):
        permissions.require_state_write(user, "Replacing a message")


def show_update(transaction: Transaction, run: Run, update: dict[str, Any] | None) -> None:
    """Put the messages that an update adds in the transcript."""
    for message in inputs.transcript_messages(update):
        transaction.log(run, "message", {**message, "node": "__update__"})
