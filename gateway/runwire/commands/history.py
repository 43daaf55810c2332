"""`get_history` and `get_state`: reading a thread's checkpoints."""

import asyncio
from functools import partial

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.access.visibility import View
from runwire.commands.context import Server
from runwire.commands.start_point import StartPoint, read_head
from runwire.graphs.state.thread_state import describe, outline, thread_state
from runwire.json_values import jsonable
from runwire.store import approvals, checkpoints, log, runs
from runwire.store.rows import Approval, CheckpointRef
from runwire_protocol import Refusal, commands, results


async def get_history(server: Server, user: User, command: commands.GetHistory) -> results.History:
    def read(sql: Connection) -> tuple[StartPoint, int, list[CheckpointRef], dict[str, str]]:
        head = read_head(sql, user, command.thread_id, command.before)
        if command.values:
            permissions.require_state_read(user, "Reading state")
        page = checkpoints.page(
            sql,
            head.thread.id,
            beyond=command.before,
            ascending=command.order == "asc",
            limit=command.limit,
        )
        return head, checkpoints.count(sql, head.thread.id), page, _transcript(sql, page)

    head, total, page, transcript = await server.database.read(read)
    history = results.History(thread_id=head.thread.id, total_checkpoints=total, checkpoints=[])
    if not page:
        return history
    served = server.catalog.get(head.thread.graph)
    view = View(user, head.thread.owner, served.exposure)
    async with thread_state(served, head.thread.id, head.checkpoint_id, head.request) as state:
        for ref in page:
            await asyncio.sleep(0)  # A long thread's state takes tens of milliseconds to read.
            past = await state.read_past(ref.id)
            if past is None or past.metadata is None:
                continue
            messages = outline(past.values)
            parent = past.parent_config
            entry = results.Checkpoint(
                checkpoint_id=ref.id,
                parent_checkpoint_id=parent["configurable"]["checkpoint_id"] if parent else None,
                run_id=ref.run_id,
                created_at=str(past.created_at).replace("+00:00", "Z"),
                source=past.metadata["source"],
                step=past.metadata["step"],
                next=[task.name for task in past.tasks],
                message_count=len(messages),
                last_message=jsonable(view.last_message(messages, transcript)),
            )
            if command.values:
                entry["values"] = jsonable(past.values)
            history["checkpoints"].append(entry)
    return history


def _transcript(sql: Connection, page: list[CheckpointRef]) -> dict[str, str]:
    """What these checkpoints' runs showed, and their parents, whose state a turn begins with."""
    own = runs.get_many(sql, {ref.run_id for ref in page if ref.run_id})
    parents = {run.parent_run_id for run in own if run.parent_run_id} - {run.id for run in own}
    return {
        message["message_id"]: message["text"]
        for run in [*runs.get_many(sql, parents), *own]
        for message in log.snapshot(sql, run)["messages"]
    }


async def get_state(server: Server, user: User, command: commands.GetState) -> results.State:
    head = await server.database.read(
        partial(read_head, user=user, thread_id=command.thread_id, naming=command.checkpoint_id)
    )
    permissions.require_state_read(user, "Reading state")
    served = server.catalog.get(head.thread.graph)
    thread = head.thread
    is_head = command.checkpoint_id in (None, head.checkpoint_id)
    async with thread_state(served, thread.id, head.checkpoint_id, head.request) as state:
        read = state.read if is_head else partial(state.read_past, str(command.checkpoint_id))
        found = await read(subgraphs=command.subgraphs)
    if found is None:
        raise Refusal("not_found", "The checkpointer no longer has this checkpoint.")
    asked: list[Approval] = []
    if any(task.interrupts for task in found.tasks):
        asked = await server.database.read(
            partial(approvals.of_thread, thread_id=thread.id, since=thread.created_at)
        )
    return describe(found, View(user, thread.owner, served.exposure), asked, live=is_head)


async def count_messages(server: Server, user: User, run_id: str) -> int:
    """How many messages the graph's state has where a run left it."""
    run = await server.readable_run(user, run_id)
    served = server.catalog.get(run.graph)
    request = await server.database.read(partial(runs.request, run=run))
    async with thread_state(served, run.thread_id, run.checkpoint_id, request) as state:
        return len(outline((await state.read()).values))
