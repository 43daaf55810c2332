"""Giving a new thread a history of state, as `threads.create(supersteps=…)` does."""

from collections.abc import Sequence
from functools import partial

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.commands.start_point import read_head
from runwire.commands.updates import checked_update
from runwire.graphs.state.supersteps import NodeResult, apply_superstep
from runwire.graphs.state.thread_state import thread_state
from runwire.langgraph_api import models
from runwire.runs.at_rest import changed_meanwhile
from runwire.runs.transaction import Transaction
from runwire.store import checkpoints
from runwire.store.rows import CheckpointRef, Thread
from runwire_protocol import Refusal


async def write_supersteps(
    server: Server, user: User, thread: Thread, supersteps: Sequence[models.Superstep]
) -> None:
    """Each update is checked as a state write with `as_node` is. The thread gets all or none."""
    steps = [
        [await _checked(server, user, thread, f"supersteps.{n}", each) for each in step.updates]
        for n, step in enumerate(supersteps)
    ]
    served = server.catalog.get(thread.graph)
    head = await server.database.read(partial(read_head, user=user, thread_id=thread.id))
    async with thread_state(served, thread.id, None, head.request, "threads.update") as state:
        for n, results in enumerate(steps):
            await apply_superstep(state, results, f"supersteps.{n}")

    def record(transaction: Transaction) -> None:
        locked = permissions.own(user, transaction.thread(thread.id), "thread")
        if locked.head_run_id or locked.checkpoint_id or transaction.queue(locked):
            raise changed_meanwhile()
        locked.graph = served.name
        locked.checkpoint_id = state.branch_head.head
        refs = [CheckpointRef(thread.id, each, None) for each in state.branch_head.saved]
        checkpoints.add(transaction.sql, refs)

    await server.journal.change(record)


async def _checked(
    server: Server, user: User, thread: Thread, field: str, update: models.StepUpdate
) -> NodeResult:
    command = update.command
    if command.resume is not None:
        raise Refusal("invalid", f"{field}: a new thread has no question for `command.resume`.")
    if update.values and command.update:
        raise Refusal("invalid", f"{field}: give either `values` or `command.update`.")
    given = command.update or update.values
    values = await checked_update(server, user, thread, given, field)
    return NodeResult(update.as_node, values, command.targets)
