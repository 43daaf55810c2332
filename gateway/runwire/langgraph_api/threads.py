"""A thread apart from its runs: making an empty one, its metadata, and moving its head back."""

from collections.abc import Mapping
from typing import Any

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.cancel import requested_by
from runwire.commands.context import Server
from runwire.commands.start import open_thread
from runwire.commands.start_point import turn_to_undo
from runwire.langgraph_api import models
from runwire.langgraph_api.thread_lifetimes import set_lifetime
from runwire.runs import lifecycle
from runwire.runs.transaction import Transaction
from runwire.store.rows import Thread
from runwire_protocol import Refusal


async def create_thread(
    server: Server,
    user: User,
    thread_id: str | None,
    *,
    graph: str | None,
    metadata: Mapping[str, Any],
    exist_ok: bool,
    ttl: models.Ttl | None = None,
) -> tuple[Thread, bool]:
    """Return the thread, and whether it is new."""

    def create(transaction: Transaction) -> tuple[Thread, bool]:
        thread, is_new = open_thread(transaction, user, thread_id, metadata)
        if is_new:
            thread.graph = server.graph_of(thread, graph).name if graph else None
            if ttl:
                set_lifetime(transaction, thread, ttl)
        elif not exist_ok:
            raise Refusal("conflict", "thread_id: there is already such a thread.")
        return thread, is_new

    await server.require_usable_id(thread_id)
    return await server.journal.change(create)


async def change_lifetime(server: Server, user: User, thread_id: str, ttl: models.Ttl) -> None:
    def change(transaction: Transaction) -> None:
        thread = permissions.own(user, transaction.thread(thread_id), "thread")
        set_lifetime(transaction, thread, ttl)

    await server.journal.change(change)


async def roll_back(server: Server, user: User, run_id: str) -> None:
    """Cancel an unfinished run, and have the next one start from where its turn did."""

    def undo(transaction: Transaction) -> None:
        run = permissions.removable(user, transaction.run(run_id), "run")
        thread = transaction.thread_of(run)
        if run.ended_at is None and thread.head_run_id == run.id:
            thread.head_run_id = turn_to_undo(transaction.sql, run).parent_run_id
        lifecycle.cancel(transaction, run, requested_by(user))

    await server.journal.change(undo)
