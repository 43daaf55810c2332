"""Threads: making, finding, changing and deleting them."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from runwire.access import permissions
from runwire.commands.authorization import for_new_thread, for_search
from runwire.commands.delete_thread import delete_thread
from runwire.graphs.loading.run_config import assistant_id
from runwire.json_values import exact, timestamp
from runwire.langgraph_api import models
from runwire.langgraph_api.assistants import served_as
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.search import contains
from runwire.langgraph_api.thread_reader import ThreadReader
from runwire.langgraph_api.threads import add_metadata, create_thread
from runwire.store import runs, threads
from runwire.store.keyring import KeyMissing
from runwire.store.rows import Thread
from runwire_protocol import Refusal, commands

routes = Routes()

_PAGE = 200
_SORTS = {"thread_id": "id", "state_updated_at": "updated_at"}


@routes.on("POST", "/threads")
async def _create(call: Call) -> dict[str, Any]:
    body = await call.body(models.NewThread)
    graph = body.metadata.get("graph_id")
    if not isinstance(graph, str | None):
        raise Refusal("invalid", "metadata.graph_id: must be the name of a graph.")
    user = await for_new_thread(
        call.server, call.user, body.thread_id, body.metadata, body.if_exists
    )
    thread = await create_thread(
        call.server,
        user,
        body.thread_id,
        graph=served_as(call.server, graph).name if graph else None,
        metadata=body.metadata,
        exist_ok=body.if_exists == "do_nothing",
    )
    return await _describe(replace(call, user=user), thread.id)


@routes.on("POST", "/threads/search")
async def _search(call: Call) -> list[dict[str, Any]]:
    call, wanted = await _searching(call)
    found = []
    to_skip = wanted.offset
    with_state = not wanted.select or not {"values", "interrupts"}.isdisjoint(wanted.select)
    async with aclosing(_matching(call, wanted)) as matching:
        async for thread in matching:
            if to_skip:
                to_skip -= 1
                continue
            described = await _still_there(call, thread, with_state=with_state)
            if described:
                keys = wanted.select or described
                found.append({key: described[key] for key in keys if key in described})
            if len(found) == wanted.limit:
                break
    return found


@routes.on("POST", "/threads/count")
async def _count(call: Call) -> int:
    return len([None async for _ in _matching(*await _searching(call))])


@routes.on("GET", "/threads/{thread_id}")
async def _get(call: Call) -> dict[str, Any]:
    return await _describe(call, call.thread_id)


@routes.on("PATCH", "/threads/{thread_id}")
async def _patch(call: Call) -> dict[str, Any] | None:
    value = {"metadata": dict((await call.body(models.ThreadPatch)).metadata)}
    call = await call.allowed_to("update", value)
    await add_metadata(call.server, call.user, call.thread_id, exact(value["metadata"]))
    minimal = call.request.headers.get("Prefer") == "return=minimal"
    return None if minimal else await _describe(call, call.thread_id)


@routes.on("DELETE", "/threads/{thread_id}")
async def _delete(call: Call) -> None:
    call = await call.allowed_to("delete")
    await delete_thread(call.server, call.user, commands.DeleteThread(thread_id=call.thread_id))


async def _searching(call: Call) -> tuple[Call, models.ThreadSearch]:
    wanted = await call.body(models.ThreadSearch)
    value = wanted.model_dump(include={"metadata", "values", "status", "limit", "offset", "ids"})
    return replace(call, user=await for_search(call.server, call.user, **value)), wanted


async def _matching(call: Call, wanted: models.ThreadSearch) -> AsyncGenerator[Thread, None]:
    ids = None if wanted.ids is None else set(wanted.ids)
    candidates = (
        thread
        async for thread in _in_order(call, wanted)
        if (ids is None or thread.id in ids) and contains(_metadata(thread), wanted.metadata)
    )
    async with aclosing(candidates):
        async for thread in candidates:
            if wanted.status or wanted.values:
                now = await _still_there(call, thread, with_state=bool(wanted.values))
                if not now or wanted.status not in (None, now["status"]):
                    continue
                if not contains(now["values"], wanted.values):
                    continue
            yield thread


async def _in_order(call: Call, wanted: models.ThreadSearch) -> AsyncGenerator[Thread, None]:
    field = _SORTS.get(wanted.sort_by, wanted.sort_by)
    as_stored = (field, wanted.sort_order) == ("updated_at", "desc")
    read = partial(threads.page, among=permissions.reach(call.user), graph=None, limit=_PAGE)
    before = None
    every = []
    while page := await call.server.database.read(partial(read, before=before)):
        before = (page[-1].updated_at, page[-1].id)
        for thread in page:
            if as_stored:
                yield thread
            else:
                every.append(thread)
        await asyncio.sleep(0)  # Reading SQLite never suspends.
    if field == "status":
        now = [(await _still_there(call, thread, with_state=False), thread) for thread in every]
        ranked = [(described["status"], thread) for described, thread in now if described]
    else:
        ranked = [(getattr(thread, field), thread) for thread in every]
    for _, thread in sorted(ranked, key=itemgetter(0), reverse=wanted.sort_order == "desc"):
        yield thread


async def _still_there(call: Call, thread: Thread, *, with_state: bool) -> dict[str, Any] | None:
    await asyncio.sleep(0)
    call = replace(call, user=permissions.as_finder(call.user, thread))
    try:
        return await _describe(call, thread.id, with_state=with_state)
    except KeyMissing:  # One such thread must not fail a search of all the others.
        return None
    except Refusal as refusal:
        if refusal.code != "not_found":
            raise
        return None


async def _describe(call: Call, thread_id: str, *, with_state: bool = True) -> dict[str, Any]:
    server = call.server
    reader = await ThreadReader.read(server, call.user, thread_id)
    thread = reader.head.thread
    state: dict[str, Any] = {"values": {}, "tasks": []}
    if with_state and thread.graph in server.catalog.graphs:
        state = await reader.state(server)
    return {
        "thread_id": thread.id,
        "created_at": timestamp(thread.created_at),
        "updated_at": timestamp(thread.updated_at),
        "state_updated_at": timestamp(thread.updated_at),
        "metadata": _metadata(thread),
        "status": await _status(call, reader),
        "config": {},
        "values": state["values"],
        "interrupts": {t["id"]: t["interrupts"] for t in state["tasks"] if t["interrupts"]},
    }


async def _status(call: Call, reader: ThreadReader) -> models.ThreadStatus:
    if reader.queue:
        return "busy" if reader.busy else "interrupted"
    head_id = reader.head.thread.head_run_id or ""
    head = await call.server.database.read(partial(runs.get, run_id=head_id))
    return "error" if head and head.status == "failed" else "idle"


def _metadata(thread: Thread) -> dict[str, Any]:
    if thread.graph is None:
        return thread.metadata
    return {**thread.metadata, "graph_id": thread.graph, "assistant_id": assistant_id(thread.graph)}
