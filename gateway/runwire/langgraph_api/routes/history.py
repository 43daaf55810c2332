"""A thread's past states."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from aiohttp import web

from runwire.commands.asked import Asked
from runwire.langgraph_api import models
from runwire.langgraph_api.routes.arrays import array
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.search import contains
from runwire.langgraph_api.state_json import state_of
from runwire.langgraph_api.thread_reader import ThreadReader
from runwire.store import checkpoints

routes = Routes()


@routes.on("POST", "/threads/{thread_id}/history")
async def _history(call: Call) -> web.StreamResponse:
    body = await call.body(models.History)
    naming = None
    if not body.checkpoint.checkpoint_ns:  # Only the root graph's checkpoints are indexed.
        naming = body.checkpoint.checkpoint_id or body.before.checkpoint_id
    reader = await ThreadReader.settled(call.server, call.user, call.thread_id, naming)
    return await array(call, past_states(call, reader, body))


async def past_states(
    call: Call, reader: ThreadReader, body: models.History
) -> AsyncGenerator[dict[str, Any], None]:
    if reader.head.checkpoint_id is None:
        return
    to_find = body.limit
    async with aclosing(_newest_first(call, reader, body)) as states:
        async for stored in states:
            state = await reader.with_metadata(call.server, stored)
            if contains(state["metadata"], body.metadata):
                yield state
                to_find -= 1
            if not to_find:
                return
            await asyncio.sleep(0)  # Reading SQLite never suspends.


async def _newest_first(
    call: Call, reader: ThreadReader, body: models.History
) -> AsyncGenerator[dict[str, Any], None]:
    """Clients take the first for the head, so what a rollback left is passed over."""
    head = str(reader.head.checkpoint_id)
    asked = Asked(call.server.database, reader.head.thread)
    at = body.checkpoint.checkpoint_id
    before = body.before.checkpoint_id
    ns = body.checkpoint.checkpoint_ns
    async with reader.opened(call.server) as state:
        if ns:
            while found := await state.history_within(ns, at=at, before=before):
                for each in await reader.own(call.server, found):
                    yield state_of(each, reader.view, await asked.at(each))
                await asyncio.sleep(0)
                before = found[0].config["configurable"]["checkpoint_id"]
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
                    yield state_of(past, reader.view, await asked.at(past))
            if at:
                return
            beyond = ids[-1] if ids else before
            refs = await call.server.database.read(partial(page, beyond=beyond))
            ids = [ref.id for ref in refs]
            if not ids:
                return
