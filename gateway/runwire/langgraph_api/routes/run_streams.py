"""Following a run to its end, as events or for its result, from its start or by joining."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import orjson
from aiohttp import hdrs, web

from runwire.access import permissions
from runwire.commands.authorization import readable_run
from runwire.commands.cancel import cancel
from runwire.delivery.receipts import INTERRUPT_IDS
from runwire.langgraph_api import api_runs, models
from runwire.langgraph_api.api_runs import ApiRun
from runwire.langgraph_api.ignored_fields import Ignored
from runwire.langgraph_api.models import Unsupported
from runwire.langgraph_api.routes.authorizing import allowed_to_cancel, launch
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.routes.runs import RUN
from runwire.langgraph_api.routes.streaming import Stream, message
from runwire.langgraph_api.run_requests import discard
from runwire.langgraph_api.streams.modes import Modes, as_started, failure, with_interrupts
from runwire.langgraph_api.streams.parts import Position, read_position, written
from runwire.langgraph_api.streams.reading import read_parts
from runwire.store.rows import Receipt
from runwire_protocol import Refusal, commands

routes = Routes()

_ONLY_IF_LOGGED = {"tasks", "debug", "events"}


@routes.on("POST", "/threads/{thread_id}/runs/stream", "/runs/stream")
async def _stream(call: Call) -> web.StreamResponse:
    async with _launched(call) as (call, stream, api_run, body):
        wanted = [mode for mode in body.stream_mode or ["values"] if _has(api_run, mode)]
        modes = Modes(api_run, wanted, subgraphs=body.stream_subgraphs)
        eager = body.on_disconnect == "cancel"
        headers = _stream_headers(api_run, wanted, body.stream_subgraphs, eager)
        return await _send_events(call, stream, api_run, modes, (), headers, eager)


@routes.on("POST", "/threads/{thread_id}/runs/wait", "/runs/wait")
async def _wait(call: Call) -> web.StreamResponse:
    async with _launched(call) as (call, stream, api_run, body):
        eager = body.on_disconnect == "cancel"
        return await stream.result(_result(call, api_run), _wait_headers(api_run), eager=eager)


@routes.on("GET", RUN + "/stream", "/runs/{run_id}/stream")
async def _join_stream(call: Call) -> web.StreamResponse:
    if call.path.thread_id is None:
        user, run = await readable_run(
            call.server, call.user, str(call.path.run_id).partition(".")[0]
        )
        path = call.path.model_copy(update={"thread_id": run.thread_id})
        call = replace(call, user=user, path=path)
    query = call.query(models.Joining)
    after = read_position(call.request.headers.get(hdrs.LAST_EVENT_ID, ""))
    async with _joined(call, query) as (stream, api_run):
        wanted, subgraphs = as_started(api_run)
        wanted = [*query.stream_mode] or wanted
        if query.stream_subgraphs is not None:
            subgraphs = query.stream_subgraphs
        modes = Modes(api_run, wanted, subgraphs=subgraphs)
        eager = query.cancel_on_disconnect
        headers = _stream_headers(api_run, wanted, subgraphs, eager)
        return await _send_events(call, stream, api_run, modes, after, headers, eager)


@routes.on("GET", RUN + "/join")
async def _join(call: Call) -> web.StreamResponse:
    query = call.query(models.Joining)
    async with _joined(call, query) as (stream, api_run):
        eager = query.cancel_on_disconnect
        return await stream.result(_result(call, api_run), _wait_headers(api_run), eager=eager)


@asynccontextmanager
async def _launched(call: Call) -> AsyncIterator[tuple[Call, Stream, ApiRun, models.NewRun]]:
    body = await call.body(models.NewRun)
    with Stream(call, starts_run=True) as stream:
        ignored = Ignored()
        call, api_run = await launch(call, body, ignored)
        body = body.model_copy(update={"input": None})  # Or the stream would hold it to the end.
        stream.headers |= ignored.report(api_run.run.thread_id)
        has_temporary_thread = not call.path.thread_id and body.on_completion == "delete"
        try:
            yield call, stream, api_run, body
        finally:
            if stream.abandoned and body.on_disconnect == "cancel":
                await _abandon(call, api_run)
            elif stream.finished and has_temporary_thread:
                # One that waits for an answer is kept, since someone may yet give it.
                with suppress(Refusal):
                    if (await call.server.readable_run(call.user, api_run.run.id)).ended_at:
                        await discard(call.server, call.user, api_run.run.thread_id)


@asynccontextmanager
async def _joined(call: Call, query: models.Joining) -> AsyncIterator[tuple[Stream, ApiRun]]:
    api_run = await call.api_run()
    for mode in query.stream_mode:
        if not _has(api_run, mode):
            raise Unsupported(f"stream_mode {mode!r} for a run that was started without it")
    if query.cancel_on_disconnect:
        call = await allowed_to_cancel(call, [api_run.id])
        permissions.removable(call.user, api_run.run, "run")
    with Stream(call) as stream:
        try:
            yield stream, api_run
        finally:
            if stream.abandoned and query.cancel_on_disconnect:
                await _abandon(call, api_run)


async def _abandon(call: Call, api_run: ApiRun) -> None:
    with suppress(Refusal):  # Nobody is left to tell.
        if (await api_runs.find(call.server, call.user, api_run.run.thread_id, api_run.id)).live:
            await cancel(call.server, call.user, commands.Cancel(run_id=api_run.run.id))


async def _send_events(
    call: Call,
    stream: Stream,
    api_run: ApiRun,
    modes: Modes,
    after: Position,
    headers: dict[str, str],
    eager: bool,
) -> web.StreamResponse:
    response = await stream.events(_events(call, api_run, modes, after), headers, eager=eager)
    # These modes have a question as LangGraph wrote it, without the id that receipts look for.
    is_connected = call.request.transport and not call.request.transport.is_closing()
    if stream.finished and is_connected and not _ONLY_IF_LOGGED.isdisjoint(modes.wanted):
        asked = INTERRUPT_IDS.get().values()
        receipts = [Receipt(each, call.user.identity, "langgraph") for each in asked]
        call.server.receipts.note(receipts, time.monotonic())
    return response


async def _events(
    call: Call, api_run: ApiRun, modes: Modes, after: Position
) -> AsyncGenerator[bytes, None]:
    if not after:
        yield message(*modes.metadata(1), "0")
    async with aclosing(read_parts(call.server, call.user, api_run, modes.wanted)) as parts:
        async for part in parts:
            if part.mode == "begin" and part.data == 1:
                continue  # The first attempt's metadata was sent before the run began.
            for n, event in enumerate(modes.events(part)):
                position = (*part.position, n)
                if position > after:
                    yield message(*event, written(position))


async def _result(call: Call, api_run: ApiRun) -> AsyncGenerator[bytes, None]:
    result: Any = {}
    async with aclosing(read_parts(call.server, call.user, api_run, ["values"])) as parts:
        async for part in parts:
            if part.mode == "values" and not part.ns:
                result = part.data
            elif part.mode == "pause":
                asks = part.data["interrupts"]
                result = with_interrupts(part.data) if asks else part.data["values"]
            elif part.mode == "error":
                result = {"__error__": failure(part.data)}
    yield orjson.dumps(result)


def _has(api_run: ApiRun, mode: str) -> bool:
    return mode not in _ONLY_IF_LOGGED or mode in api_run.request["modes"]


def _stream_headers(
    api_run: ApiRun, modes: Sequence[str], subgraphs: bool, eager: bool
) -> dict[str, str]:
    query = {"stream_mode": modes, "stream_subgraphs": subgraphs, "cancel_on_disconnect": eager}
    again = f"{api_run.url}/stream?{urlencode(query, doseq=True)}"
    return {hdrs.CONTENT_LOCATION: api_run.url, hdrs.LOCATION: again}


def _wait_headers(api_run: ApiRun) -> dict[str, str]:
    return {hdrs.CONTENT_LOCATION: api_run.url, hdrs.LOCATION: f"{api_run.url}/join"}
