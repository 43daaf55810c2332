"""Threads: making, finding, changing and deleting them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import web
from sqlalchemy import Connection

from runwire.access import permissions
from runwire.commands.authorization import for_new_thread, for_search, for_thread
from runwire.commands.delete_thread import delete_thread
from runwire.commands.update_thread import update_thread
from runwire.graphs.loading.run_config import assistant_id
from runwire.json_values import exact, timestamp
from runwire.langgraph_api import extracting, models
from runwire.langgraph_api.assistants import served_as
from runwire.langgraph_api.routes.arrays import array
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.run_requests import discard
from runwire.langgraph_api.search import contains
from runwire.langgraph_api.supersteps import write_supersteps
from runwire.langgraph_api.thread_copies import copy_thread
from runwire.langgraph_api.thread_lifetimes import describe_lifetime
from runwire.langgraph_api.thread_reader import ThreadReader
from runwire.langgraph_api.threads import change_lifetime, create_thread
from runwire.store import runs, threads
from runwire.store.keyring import KeyMissing
from runwire.store.paging import page_length
from runwire.store.rows import ListedThread, Thread
from runwire_protocol import Refusal, commands

routes = Routes()

_PAGE = 200
_SORTS: dict[str, threads.SortKey] = {
    "thread_id": "id",
    "created_at": "created_at",
    "updated_at": "updated_at",
    "state_updated_at": "updated_at",
}


@routes.on("POST", "/threads")
async def _create(call: Call) -> dict[str, Any]:
    body = await call.body(models.NewThread)
    graph = body.metadata.get("graph_id")
    if not isinstance(graph, str | None):
        raise Refusal("invalid", "metadata.graph_id: must be the name of a graph.")
    if body.supersteps:
        permissions.require_state_write(call.user, "`supersteps`")
    more = body.model_dump(include={"ttl"}, exclude_none=True)
    user = await for_new_thread(
        call.server, call.user, body.thread_id, body.metadata, body.if_exists, **more
    )
    thread, is_new = await create_thread(
        call.server,
        user,
        body.thread_id,
        graph=served_as(call.server, graph).name if graph else None,
        metadata=body.metadata,
        exist_ok=body.if_exists == "do_nothing",
        ttl=body.ttl,
    )
    _note_lifetime(call, body.ttl)
    if body.supersteps and not (thread.head_run_id or thread.checkpoint_id):
        try:
            writer = await for_thread(call.server, user, thread.id, "update")
            await write_supersteps(call.server, writer, thread, body.supersteps)
        except Refusal as refusal:
            if is_new and refusal.code != "conflict":  # Which says that it is in use.
                await discard(call.server, user, thread.id)
            raise
    return await _describe(replace(call, user=user), thread.id)


@routes.on("POST", "/threads/{thread_id}/copy")
async def _copy(call: Call) -> dict[str, Any]:
    user, copy_id = await copy_thread(call.server, call.user, call.thread_id)
    return await _describe(replace(call, user=user), copy_id)


@routes.on("POST", "/threads/search")
async def _search(call: Call) -> web.StreamResponse:
    return await array(call, _found(*await _searching(call)))


@routes.on("POST", "/threads/count")
async def _count(call: Call) -> int:
    return len([None async for _ in _matching(*await _searching(call))])


@routes.on("GET", "/threads/{thread_id}")
async def _get(call: Call) -> dict[str, Any]:
    includes_ttl = call.query(models.ThreadRead).includes("ttl")
    described = await _describe(call, call.thread_id)
    if includes_ttl:
        read = partial(describe_lifetime, thread_id=call.thread_id)
        described["ttl"] = await call.server.database.read(read)
    return described


@routes.on("PATCH", "/threads/{thread_id}", "/threads/{thread_id}/state")
async def _patch(call: Call) -> dict[str, Any] | None:
    body = await call.body(models.ThreadPatch)
    value = {"metadata": dict(body.metadata)}
    if body.ttl:  # Or one who may not delete a thread could have that done in a moment.
        deleter = await call.allowed_to("delete")
        permissions.own(deleter.user, await deleter.thread(), "thread")
    call = await call.allowed_to("update", value)
    command = commands.UpdateThread.parse(
        {"thread_id": call.thread_id, "metadata": exact(value["metadata"])}
    )
    await update_thread(call.server, call.user, command)
    if body.ttl:
        await change_lifetime(call.server, call.user, call.thread_id, body.ttl)
        _note_lifetime(call, body.ttl)
    minimal = call.request.headers.get("Prefer") == "return=minimal"
    return None if minimal else await _describe(call, call.thread_id)


@routes.on("DELETE", "/threads/{thread_id}")
async def _delete(call: Call) -> None:
    call = await call.allowed_to("delete")
    await delete_thread(call.server, call.user, commands.DeleteThread(thread_id=call.thread_id))


def _note_lifetime(call: Call, ttl: models.Ttl | None) -> None:
    if ttl:
        call.server.upkeep.look_by(time.time() + ttl.seconds)


async def _searching(call: Call) -> tuple[Call, models.ThreadSearch]:
    wanted = await call.body(models.ThreadSearch)
    value = wanted.model_dump(include={"metadata", "values", "status", "limit", "offset", "ids"})
    return replace(call, user=await for_search(call.server, call.user, **value)), wanted


async def _found(call: Call, wanted: models.ThreadSearch) -> AsyncGenerator[dict[str, Any], None]:
    to_skip = wanted.offset
    to_find = wanted.limit
    with_state = not wanted.select or not {"values", "interrupts"}.isdisjoint(wanted.select)
    with_state = with_state or extracting.needs_state(wanted.extract)
    async with aclosing(_matching(call, wanted)) as matching:
        async for thread in matching:
            if to_skip:
                to_skip -= 1
                continue
            described = await _still_there(call, thread, with_state=with_state)
            if described:
                keys = wanted.select or described
                shown = {key: described[key] for key in keys if key in described}
                if wanted.extract:
                    shown["extracted"] = extracting.extracted(described, wanted.extract)
                yield shown
                to_find -= 1
            if not to_find:
                return


async def _matching(call: Call, wanted: models.ThreadSearch) -> AsyncGenerator[ListedThread, None]:
    in_order = _by_status if wanted.sort_by == "status" else _candidates
    async with aclosing(in_order(call, wanted)) as candidates:
        async for thread in candidates:
            if wanted.status or wanted.values:
                now = await _still_there(call, thread, with_state=bool(wanted.values))
                if not now or wanted.status not in (None, now["status"]):
                    continue
                if not contains(now["values"], wanted.values):
                    continue
            yield thread


async def _by_status(call: Call, wanted: models.ThreadSearch) -> AsyncGenerator[ListedThread, None]:
    """No column has the status, so each thread must be looked at."""
    by_status: dict[str, list[ListedThread]] = defaultdict(list)
    newest_first = wanted.model_copy(update={"sort_by": "updated_at", "sort_order": "desc"})
    async for thread in _candidates(call, newest_first):
        described = await _still_there(call, thread, with_state=False)
        if described:
            by_status[described["status"]].append(thread)
    for status in sorted(by_status, reverse=wanted.sort_order == "desc"):
        for thread in by_status[status]:
            yield thread


async def _candidates(
    call: Call, wanted: models.ThreadSearch
) -> AsyncGenerator[ListedThread, None]:
    """The threads with those ids and that metadata, in order."""
    by = _SORTS[wanted.sort_by]
    read = partial(
        threads.page,
        among=permissions.reach(call.user),
        ids=wanted.ids,
        by=by,
        ascending=wanted.sort_order == "asc",
        limit=_PAGE,
    )
    beyond = None
    while page := await call.server.database.read(partial(read, beyond=beyond)):
        last = page[-1]
        if wanted.metadata:
            last, page = await call.server.database.read(partial(_having, wanted.metadata, page))
        beyond = (getattr(last, by), last.id)
        for thread in page:
            yield thread
        await asyncio.sleep(0)  # Reading SQLite never suspends.


def _having(
    wanted: dict[str, Any], page: list[ListedThread], sql: Connection
) -> tuple[ListedThread, list[ListedThread]]:
    """Look through a page's worth of metadata. Return the last thread seen, and the matches."""
    sizes = threads.metadata_sizes(sql, [thread.id for thread in page])
    seen = page[: page_length(sizes.get(thread.id, 0) for thread in page)]
    stored = threads.metadata_of(sql, [thread.id for thread in seen])
    matches = [t for t in seen if contains(_metadata(t, stored.get(t.id, {})), wanted)]
    return seen[-1], matches


async def _still_there(
    call: Call, thread: ListedThread, *, with_state: bool
) -> dict[str, Any] | None:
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
        "metadata": _metadata(thread, thread.metadata),
        "status": await _status(call, reader),
        "config": {},
        "values": state["values"],
        "interrupts": {t["id"]: t["interrupts"] for t in state["tasks"] if t["interrupts"]},
    }


async def _status(call: Call, reader: ThreadReader) -> models.ThreadStatus:
    if reader.queue:
        return "busy" if reader.busy else "interrupted"
    if await call.server.database.read(partial(runs.has_delayed, thread_id=reader.head.thread.id)):
        return "busy"
    head_id = reader.head.thread.head_run_id or ""
    head = await call.server.database.read(partial(runs.get, run_id=head_id))
    return "error" if head and head.status == "failed" else "idle"


def _metadata(thread: Thread | ListedThread, stored: dict[str, Any]) -> dict[str, Any]:
    if thread.graph is None:
        return stored
    its_assistant = thread.assistant_id or assistant_id(thread.graph)
    return {**stored, "graph_id": thread.graph, "assistant_id": its_assistant}
