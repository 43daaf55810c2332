"""Runs: starting one in the background, and reading, listing and cancelling them."""

import asyncio
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from aiohttp import hdrs, web

from runwire.access import permissions
from runwire.commands.cancel import cancel
from runwire.delivery.waiting import until
from runwire.langgraph_api import api_runs, models
from runwire.langgraph_api.api_runs import ApiRun
from runwire.langgraph_api.ignored_fields import Ignored
from runwire.langgraph_api.routes.arrays import array
from runwire.langgraph_api.routes.authorizing import allowed_to_cancel, launch
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.run_deletion import delete_run
from runwire.langgraph_api.threads import roll_back
from runwire.store import runs
from runwire.transports.requests import reply
from runwire_protocol import ENDED, commands

routes = Routes()

RUN = "/threads/{thread_id}/runs/{run_id}"


@routes.on("POST", "/threads/{thread_id}/runs", "/runs")
async def _create(call: Call) -> web.Response:
    body = await call.body(models.NewRun)
    ignored = Ignored()
    _, api_run = await launch(call, body, ignored)
    response = reply(api_run.describe())
    response.headers.update(
        {hdrs.CONTENT_LOCATION: api_run.url, **ignored.report(api_run.run.thread_id)}
    )
    return response


@routes.on("GET", RUN)
async def _get(call: Call) -> dict[str, Any]:
    return (await call.api_run()).describe()


@routes.on("GET", "/threads/{thread_id}/runs")
async def _list(call: Call) -> web.StreamResponse:
    query = call.query(models.RunList)
    await call.head()
    return await array(call, _found(call, query))


async def _found(call: Call, query: models.RunList) -> AsyncGenerator[dict[str, Any], None]:
    read = call.server.database.read
    end = query.offset + query.limit
    page = partial(runs.page, thread_id=call.thread_id, limit=min(end, 200))
    matches = 0
    before = None
    while some := await read(partial(page, before=before)):
        before = some[-1].key
        for run in some:
            await asyncio.sleep(0)  # Reading SQLite never suspends.
            for api_run in reversed(await read(partial(api_runs.of_run, run=run))):
                is_gone = api_run.request is None  # Its thread was deleted meanwhile.
                if is_gone or query.status not in (None, api_run.status):
                    continue
                matches += 1
                if matches > query.offset:
                    yield api_run.describe()
                if matches == end:
                    return


@routes.on("DELETE", RUN)
async def _delete(call: Call) -> None:
    """A leg's id stands for its whole run."""
    call = await call.allowed_to("delete", {"run_id": call.path.run_id})
    await delete_run(call.server, call.user, (await call.api_run()).run.id)


@routes.on("POST", RUN + "/cancel")
async def _cancel(call: Call) -> None:
    query = call.query(models.Cancelling)
    call = await allowed_to_cancel(call, [str(call.path.run_id)], query.action)
    api_run = await call.api_run()
    if await cancel_leg(call, api_run, query.action) and query.wait:
        await until(call.server.source, api_run.run.id, ENDED)


async def cancel_leg(call: Call, api_run: ApiRun, action: str) -> bool:
    """A Stop may arrive just after its leg has paused. False says that a later leg has begun."""
    permissions.removable(call.user, api_run.run, "run")
    last = await api_runs.last(call.server, api_run.run)
    is_earlier_leg = not api_run.live and api_run.opened_at != last.opened_at
    if is_earlier_leg:
        return False
    if action == "rollback":
        await roll_back(call.server, call.user, api_run.run.id)
    else:
        await cancel(call.server, call.user, commands.Cancel(run_id=api_run.run.id))
    return True
