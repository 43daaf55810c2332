"""A thread's past states."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from runwire.langgraph_api import models
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.search import contains
from runwire.langgraph_api.state_json import state_of
from runwire.langgraph_api.thread_reader import ThreadReader
from runwire.store import checkpoints

routes = Routes()


@routes.on("POST", "/threads/{thread_id}/history")
async def _history(call: Call) -> list[dict[str, Any]]:
    body = await call.body(models.History)
    naming = None
    if not body.checkpoint.checkpoint_ns:  # Only the root graph's checkpoints are indexed.
        naming = body.checkpoint.checkpoint_id or body.before.checkpoint_id
    reader = await ThreadReader.settled(call.server, call.user, call.thread_id, naming)
    found: list[dict[str, Any]] = []
    if reader.head.checkpoint_id is not None:
        async with aclosing(_newest_first(call, reader, body)) as states:
            async for stored in states:
                state = await reader.with_metadata(call.server, stored)
                if contains(state["metadata"], body.metadata):
                    found.append(state)
                if len(found) == body.limit:
                    break
                await asyncio.sleep(0)  # Reading SQLite never suspends.
    return found


async def _newest_first(
    call: Call, reader: ThreadReader, body: models.History
) -> AsyncGenerator[dict[str, Any], None]:
    """Clients take the first for the head, so what a rollback left is passed over."""
    head = str(reader.head.checkpoint_id)
    approvals = await reader.all_approvals(call.server)
    at = body.checkpoint.checkpoint_id
    before = body.before.checkpoint_id
    ns = body.checkpoint.checkpoint_ns
    async with reader.opened(call.server) as state:
        if ns:
            within = await state.history_within(ns, at=at, before=before, limit=body.limit)
            for each in await reader.own(call.server, within):
                yield state_of(each, reader.view, approvals)
            return
        page = partial(checkpoints.page, thread_id=call.thread_id, ascending=False, limit=100)
        ids = []
        if at:
            ids = [at]
        elif not before:
            ids = [head]
        while True:
            for checkpoint_id in ids:
                if checkpoint_id == head:
                    yield await reader.state(call.server)
                elif past := await state.read_past(checkpoint_id):
                    yield state_of(past, reader.view, approvals)
            if at:
                return
            beyond = ids[-1] if ids else before
            refs = await call.server.database.read(partial(page, beyond=beyond))
            ids = [ref.id for ref in refs]
            if not ids:
                return
