"""Letting a message keep the id that its client gave it, where that can do no harm.

A message replaces the one with its id, so a caller without the write scope is given new ids. But a
client that has already drawn its message would then show it twice.
"""

import asyncio
from functools import partial
from typing import Any

from runwire.commands.context import Server
from runwire.graphs.loading import inputs
from runwire.graphs.state.pending import current_checkpoints
from runwire.graphs.state.thread_state import ThreadState
from runwire.store import runs, snapshots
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
    if said := inputs.abridged_message(request["input"]):
        request["message"] = said


async def _taken_ids(server: Server, thread_id: str, state: ThreadState) -> set[str]:
    """The ids of messages that are in the state, or on their way there."""
    coming: set[str] = set()
    queue = await server.database.read(partial(runs.queue, thread_id=thread_id))
    while queue:
        page = await snapshots.page(server.database, queue)
        coming.update(message["message_id"] for each in page for message in each["messages"])
        queue = queue[len(page) :]
        await asyncio.sleep(0)  # Reading SQLite never suspends.
    current = await current_checkpoints(state.graph, (await state.read()).config)
    return coming | {str(message.id) for checkpoint in current for message in checkpoint.messages}
