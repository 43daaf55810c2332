"""Assistants: writing and finding them, their versions, and what their graphs look like."""

import asyncio
import heapq
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any
from uuid import UUID

from aiohttp import web
from langgraph.pregel import Pregel

from runwire.access import input_rules
from runwire.access.filters import Rule
from runwire.commands.authorization import assistants_rule, default_rule
from runwire.commands.record_access import reach
from runwire.commands.start_point import blank_request
from runwire.graphs.loading.schemas import schemas_of
from runwire.graphs.state.thread_state import ThreadState, thread_state
from runwire.json_values import jsonable, timestamp
from runwire.langgraph_api import assistant_models, assistant_writes, assistants, models
from runwire.langgraph_api.assistant_models import AssistantSearch
from runwire.langgraph_api.routes.arrays import array
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.search import contains, selected
from runwire.store import assistants as stored
from runwire.store.labels import labels_of
from runwire.store.rows import Assistant
from runwire_protocol import Refusal

routes = Routes()

ASSISTANT = "/assistants/{assistant_id}"

_COLUMNS = {"assistant_id": "id", "graph_id": "graph"}


@routes.on("POST", "/assistants")
async def _create(call: Call) -> dict[str, Any]:
    body = await call.body(assistant_models.NewAssistant)
    return _described(await assistant_writes.create(call.server, call.user, body))


@routes.on("POST", "/assistants/search")
async def _search(call: Call) -> web.StreamResponse:
    wanted = await call.body(AssistantSearch)
    of_graphs, search = await _allowed_search(call, wanted)
    by = _COLUMNS.get(wanted.sort_by, wanted.sort_by)
    descending = wanted.sort_order == "desc"
    end = wanted.offset + wanted.limit
    first = partial(stored.first, search=search, by=by, descending=descending, limit=end + 1)
    written = await call.server.database.read(first)
    fixed = [(getattr(each, by), each.id) for each in of_graphs.values()]
    fixed.sort(key=lambda pair: pair[0], reverse=descending)
    in_order = heapq.merge(written, fixed, key=lambda pair: pair[0], reverse=descending)
    ids = [assistant_id for _, assistant_id in in_order]

    async def found() -> AsyncGenerator[dict[str, Any], None]:
        for each in ids[wanted.offset : end]:
            read = partial(stored.get, assistant_id=each)
            if assistant := of_graphs.get(each) or await call.server.database.read(read):
                yield selected(_described(assistant), wanted.select)

    headers = {"X-Pagination-Next": str(end)} if len(ids) > end else {}
    return await array(call, found(), headers=headers)


@routes.on("POST", "/assistants/count")
async def _count(call: Call) -> int:
    of_graphs, search = await _allowed_search(call, await call.body(AssistantSearch))
    return len(of_graphs) + await call.server.database.read(partial(stored.count, search=search))


@routes.on("GET", ASSISTANT)
async def _get(call: Call) -> dict[str, Any]:
    return _described(await _named(call))


@routes.on("PATCH", ASSISTANT)
async def _update(call: Call) -> dict[str, Any]:
    body = await call.body(assistant_models.AssistantPatch)
    return _described(await assistant_writes.update(call.server, call.user, _id(call), body))


@routes.on("DELETE", ASSISTANT)
async def _delete(call: Call) -> None:
    with_threads = call.query(assistant_models.AssistantDeletion).delete_threads
    await assistant_writes.delete(call.server, call.user, _id(call), with_threads=with_threads)


@routes.on("POST", ASSISTANT + "/latest")
async def _set_latest(call: Call) -> dict[str, Any]:
    number = (await call.body(assistant_models.VersionChoice)).version
    return _described(await assistant_writes.set_latest(call.server, call.user, _id(call), number))


@routes.on("POST", ASSISTANT + "/versions")
async def _versions(call: Call) -> web.StreamResponse:
    wanted = await call.body(assistant_models.VersionSearch)
    return await array(call, _versions_found(call, await _named(call), wanted))


@routes.on("GET", ASSISTANT + "/graph")
async def _drawing(call: Call) -> Any:
    xray = call.query(models.Drawing).xray
    async with _opened(call, await _named(call)) as state:
        return jsonable((await state.graph.aget_graph(xray=xray)).to_json())


@routes.on("GET", ASSISTANT + "/schemas")
async def _schemas(call: Call) -> dict[str, Any]:
    assistant = await _named(call)
    async with _opened(call, assistant) as state:
        return {"graph_id": assistant.graph, **schemas_of(state.graph)}


@routes.on("GET", ASSISTANT + "/subgraphs", ASSISTANT + "/subgraphs/{namespace}")
async def _subgraphs(call: Call) -> dict[str, Any]:
    recurse = call.query(assistant_models.SubgraphSearch).recurse
    assistant = await _named(call)
    async with _opened(call, assistant) as state:
        found = state.graph.get_subgraphs(namespace=call.path.namespace, recurse=recurse)
        # A remote graph has no schemas here.
        return {
            namespace: {"graph_id": assistant.graph, **schemas_of(graph)}
            for namespace, graph in found
            if isinstance(graph, Pregel)
        }


def _id(call: Call) -> str:
    return assistants.canonical_id(call.server, str(call.path.assistant_id))


def _opened(call: Call, assistant: Assistant) -> AbstractAsyncContextManager[ThreadState]:
    """A factory may give each user, and each assistant, a graph of their own."""
    served = call.server.catalog.get(assistant.graph)
    request = blank_request(call.user)
    if context := assistant.definition["context"]:
        input_rules.check_context(call.user, context, served.policy)
        request["context"] = context
    request["assistant_id"] = assistant.id
    return thread_state(served, "", None, request, "assistants.read")


async def _named(call: Call) -> Assistant:
    assistant = await assistants.find(call.server, call.user, str(call.path.assistant_id))
    if not assistant.owner:
        naming = {"assistant_id": UUID(assistant.id)}
        if not _admits_graphs(await assistants_rule(call.server, call.user, "read", naming)):
            raise Refusal(
                "not_found", "The project's auth handlers do not show you this assistant."
            )
    return assistant


def _admits_graphs(rule: Rule | None) -> bool:
    """Graphs' own assistants have the same metadata, so a filter admits all of them or none."""
    return rule is None or rule.as_own.holds("", labels_of(assistants.GRAPHS_METADATA))


async def _allowed_search(
    call: Call, wanted: AssistantSearch
) -> tuple[dict[str, Assistant], stored.Search]:
    """The graphs' own assistants that match, by id, and the search for written ones."""
    value = wanted.model_dump(include={"graph_id", "metadata", "limit", "offset"})
    rule = await assistants_rule(call.server, call.user, "search", value)
    graphs = call.server.catalog.graphs.values() if _admits_graphs(rule) else ()
    of_graphs = {
        each.id: each
        for each in map(assistants.of_graph, graphs)
        if wanted.graph_id in (None, each.graph)
        and wanted.called.casefold() in each.name.casefold()
        and contains(each.metadata, wanted.metadata)
    }
    among = reach(call.user, rule or default_rule(call.user), wanted.metadata, value)
    return of_graphs, stored.Search(among, wanted.metadata, wanted.graph_id, wanted.called)


async def _versions_found(
    call: Call, assistant: Assistant, wanted: assistant_models.VersionSearch
) -> AsyncGenerator[dict[str, Any], None]:
    read = call.server.database.read
    if not assistant.owner:  # A graph's own has only the one.
        if not wanted.offset and contains(assistant.metadata, wanted.metadata):
            yield _described(assistant)
        return
    to_skip = wanted.offset
    to_find = wanted.limit
    for number in await read(partial(stored.version_numbers, assistant_id=assistant.id)):
        await asyncio.sleep(0)  # Reading SQLite never suspends.
        version = await read(partial(stored.version, assistant_id=assistant.id, number=number))
        if version is None or not contains(version.metadata, wanted.metadata):
            continue
        if to_skip:
            to_skip -= 1
            continue
        yield {**_described(version), "created_at": timestamp(version.updated_at)}
        to_find -= 1
        if not to_find:
            return


def _described(assistant: Assistant) -> dict[str, Any]:
    """One whose key is lost has no definition, but can still be found and deleted."""
    context = assistant.definition.get("context", {})
    configurable = {"configurable": context} if context else {}
    return {
        "assistant_id": assistant.id,
        "graph_id": assistant.graph,
        "name": assistant.name,
        "description": assistant.definition.get("description"),
        "config": assistant.definition.get("config", {}) | configurable,
        "context": context,
        "metadata": assistant.metadata,
        "version": assistant.version,
        "created_at": timestamp(assistant.created_at),
        "updated_at": timestamp(assistant.updated_at),
    }
