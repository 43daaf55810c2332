"""A thread's own stream: each leg from the one under way, with ids `<leg id>:<position>`."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import hdrs, web

from runwire.langgraph_api import api_runs, models
from runwire.langgraph_api.api_runs import ApiRun
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.routes.streaming import Stream, message
from runwire.langgraph_api.streams.following import follow_thread
from runwire.langgraph_api.streams.modes import Modes, as_started
from runwire.langgraph_api.streams.parts import (
    ENDS,
    FROM_THE_START,
    Position,
    read_position,
    written,
)
from runwire.langgraph_api.streams.reading import read_parts

routes = Routes()


@routes.on("GET", "/threads/{thread_id}/stream")
async def _join_thread(call: Call) -> web.StreamResponse:
    wanted = call.query(models.ThreadStream).stream_mode
    thread = (await call.head()).thread
    last_id = call.request.headers.get(hdrs.LAST_EVENT_ID, "")
    first: ApiRun | None = None
    seen: Position = ()
    if not last_id:
        first = await call.current_api_run()
    elif last_id not in FROM_THE_START:
        api_run_id, _, position = last_id.partition(":")
        seen = read_position(position or "?")
        models.Path.read({"run_id": api_run_id})
        first = await api_runs.find(call.server, call.user, thread.id, api_run_id)
    inclusive = bool(last_id or (first and first.live))

    async def events() -> AsyncGenerator[bytes, None]:
        cursor = (first.run.position if first else (), *seen)
        following = follow_thread(call.server, call.user, thread, first, inclusive=inclusive)
        async with aclosing(following):
            async for api_run in following:
                async with aclosing(_thread_events(call, api_run, wanted)) as found:
                    async for position, name, data in found:
                        if (api_run.run.position, *position) > cursor:
                            cursor = (api_run.run.position, *position)
                            yield message(name, data, f"{api_run.id}:{written(position)}")

    with Stream(call) as stream:
        again = urlencode({"stream_mode": wanted}, doseq=True)
        location = f"/threads/{quote(thread.id, safe='')}/stream?{again}"
        return await stream.events(events(), {hdrs.LOCATION: location})


async def _thread_events(
    call: Call, api_run: ApiRun, wanted: Sequence[str]
) -> AsyncGenerator[tuple[Position, str, Any], None]:
    own, subgraphs = as_started(api_run)
    if "run_modes" not in wanted:
        own = []
    modes = Modes(api_run, own, subgraphs=subgraphs)
    needed = set(modes.wanted)
    if "state_update" in wanted:
        needed.add("values")
    async with aclosing(read_parts(call.server, call.user, api_run, needed)) as parts:
        async for part in parts:
            found = list(modes.events(part))
            is_root_state = part.mode == "values" and not part.ns
            if is_root_state and "state_update" in wanted:
                found.append(("state_update", {"values": part.data}))
            if part.mode in ENDS:
                found.append(("metadata", {"status": "run_done", "run_id": api_run.id}))
            for n, (name, data) in enumerate(found):
                yield (*part.position, n), name, data
