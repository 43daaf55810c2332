"""Letting a message keep the id that its client gave it, where that can do no harm.

A message replaces the one with its id, so a caller without the write scope is given new ids. But a
client that has already drawn its message would then show it twice.
"""

from typing import Any

from sqlalchemy import Connection

from runwire.commands.context import Server
from runwire.graphs.loading import inputs
from runwire.graphs.state.pending import current_checkpoints
from runwire.graphs.state.thread_state import ThreadState
from runwire.store import log, runs
from runwire.store.rows import Request


async def keep_free_ids(
    server: Server, thread_id: str, state: ThreadState, request: Request, given: Any
) -> None:
    """Put the ids of the normalised input `given` back in the request, unless they are taken."""
    if "message" not in request:
        return
    taken = await _taken_ids(server, thread_id, state)
    for stored, theirs in zip(request["input"]["messages"], given["messages"], strict=True):
        if theirs["id"] not in taken:
            stored["id"] = theirs["id"]
    if said := inputs.last_said(request["input"]):
        request["message"] = said


async def _taken_ids(server: Server, thread_id: str, state: ThreadState) -> set[str]:
    """The ids of messages that are in the state, or on their way there."""

    def of_unfinished_runs(sql: Connection) -> set[str]:
        snapshots = (log.snapshot(sql, run) for run in runs.queue(sql, thread_id))
        return {message["message_id"] for each in snapshots for message in each["messages"]}

    coming = await server.database.read(of_unfinished_runs)
    current = await current_checkpoints(state.graph, (await state.read()).config)
    return coming | {str(message.id) for checkpoint in current for message in checkpoint.messages}
