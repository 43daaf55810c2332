"""Crons: writing and finding them."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from aiohttp import web

from runwire.commands.authorization import as_id, record_rule
from runwire.commands.crons import delete_cron
from runwire.commands.record_access import reach
from runwire.json_values import timestamp
from runwire.langgraph_api.assistants import canonical_id
from runwire.langgraph_api.crons import writes
from runwire.langgraph_api.crons.models import CronPatch, CronSearch, NewCron
from runwire.langgraph_api.ignored_fields import Ignored
from runwire.langgraph_api.routes.arrays import array
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.search import selected
from runwire.store import crons
from runwire.store.rows import Cron
from runwire.transports.requests import reply
from runwire_protocol.commands import DeleteCron

routes = Routes()

_COLUMNS = {"cron_id": "id", "next_run_date": "due_at"}


@routes.on("POST", "/threads/{thread_id}/runs/crons", "/runs/crons")
async def _create(call: Call) -> web.Response:
    ignored = Ignored()
    body = await call.body(NewCron)
    cron = await writes.create(call.server, call.user, call.path.thread_id, body, ignored)
    return _reply(cron, ignored)


@routes.on("POST", "/runs/crons/search")
async def _search(call: Call) -> web.StreamResponse:
    return await array(call, _found(call, await call.body(CronSearch)))


@routes.on("POST", "/runs/crons/count")
async def _count(call: Call) -> int:
    search = await _allowed_search(call, await call.body(CronSearch))
    return await call.server.database.read(partial(crons.count, search=search))


@routes.on("PATCH", "/runs/crons/{cron_id}")
async def _update(call: Call) -> web.Response:
    ignored = Ignored()
    body = await call.body(CronPatch)
    cron = await writes.update(call.server, call.user, str(call.path.cron_id), body, ignored)
    return _reply(cron, ignored)


@routes.on("DELETE", "/runs/crons/{cron_id}")
async def _delete(call: Call) -> None:
    await delete_cron(call.server, call.user, DeleteCron(cron_id=str(call.path.cron_id)))


async def _allowed_search(call: Call, wanted: CronSearch) -> crons.Search:
    assistant_id = wanted.assistant_id and canonical_id(call.server, wanted.assistant_id)
    value = wanted.model_dump(include={"metadata", "limit", "offset"}) | {
        "assistant_id": assistant_id and as_id(assistant_id),
        "thread_id": wanted.thread_id and as_id(wanted.thread_id),
    }
    rule = await record_rule(call.server, call.user, "crons", "search", value)
    among = reach(call.user, rule, wanted.metadata, value)
    columns = wanted.model_dump(include={"thread_id", "enabled"}) | {"assistant_id": assistant_id}
    given = {name: each for name, each in columns.items() if each is not None}
    return crons.Search(among, wanted.metadata, given)


async def _found(call: Call, wanted: CronSearch) -> AsyncGenerator[dict[str, Any], None]:
    read = call.server.database.read
    page = partial(
        crons.page,
        search=await _allowed_search(call, wanted),
        by=_COLUMNS.get(wanted.sort_by, wanted.sort_by),
        descending=wanted.sort_order == "desc",
        offset=wanted.offset,
        limit=wanted.limit,
    )
    for cron_id in await read(page):
        if cron := await read(partial(crons.get, cron_id=cron_id)):
            yield selected(_described(cron), wanted.select)


def _reply(cron: Cron, ignored: Ignored) -> web.Response:
    response = reply(_described(cron))
    response.headers.update(ignored.report(cron.thread_id or ""))
    return response


def _described(cron: Cron) -> dict[str, Any]:
    afterwards = "keep" if cron.keeps_threads else "delete"
    return {
        "cron_id": cron.id,
        "assistant_id": cron.assistant_id,
        "thread_id": cron.thread_id,
        "user_id": cron.caller.get("identity", cron.owner),  # A lost key leaves no caller.
        "schedule": cron.schedule,
        "timezone": cron.timezone,
        "enabled": cron.enabled,
        "end_time": None if cron.end_time is None else timestamp(cron.end_time),
        "next_run_date": None if cron.due_at is None else timestamp(cron.due_at),
        "on_run_completed": None if cron.thread_id else afterwards,
        "metadata": cron.metadata,
        "payload": {**cron.payload, "assistant_id": cron.assistant_id, "metadata": cron.metadata},
        "created_at": timestamp(cron.created_at),
        "updated_at": timestamp(cron.updated_at),
    }
