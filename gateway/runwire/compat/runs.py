"""Runs: starting, streaming, waiting for, listing and cancelling them."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from aiohttp import hdrs, web
from sqlalchemy import Connection

from runwire.access import permissions
from runwire.commands.heads import read_head
from runwire.commands.stopping import cancel
from runwire.commands.threads import roll_back
from runwire.compat import bodies, legs
from runwire.compat.bodies import Unsupported
from runwire.compat.launching import discard, launch
from runwire.compat.legs import Leg
from runwire.compat.modes import Modes, failure, with_interrupts
from runwire.compat.parts import ENDS, Position, written
from runwire.compat.reading import read_leg, read_legs
from runwire.compat.routing import Call, Routes
from runwire.compat.streaming import Stream, message
from runwire.delivery.waiting import until
from runwire.store import runs
from runwire.transports.requests import reply
from runwire_protocol import ENDED, Refusal, commands

routes = Routes()

_RUN = "/threads/{thread_id}/runs/{run_id}"
_POSITION = re.compile(r"[0-9]{1,16}(-[0-9]{1,16}){0,9}")
_FROM_THE_START = ("", "-", "-1")
_ONLY_IF_LOGGED = {"tasks", "debug", "events"}
_USUAL_MODES = ["values", "messages-tuple", "updates", "custom"]
"""For a run that began elsewhere, joined by a client that names none."""


@routes.on("POST", "/threads/{thread_id}/runs", "/runs")
async def _create(call: Call) -> web.Response:
    body = await call.body(bodies.NewRun)
    leg = await launch(call.gateway, call.user, call.path.thread_id, body)
    response = reply(leg.describe())
    response.headers[hdrs.CONTENT_LOCATION] = leg.url
    return response


@routes.on("POST", "/threads/{thread_id}/runs/stream", "/runs/stream")
async def _stream(call: Call) -> web.StreamResponse:
    async with _launched(call) as (stream, leg, body):
        wanted = [mode for mode in body.stream_mode or ["values"] if _has(leg, mode)]
        modes = Modes(leg, wanted, subgraphs=body.stream_subgraphs)
        eager = body.on_disconnect == "cancel"
        headers = _stream_headers(leg, wanted, body.stream_subgraphs, eager)
        return await stream.events(_events(call, leg, modes, ()), headers, eager=eager)


@routes.on("POST", "/threads/{thread_id}/runs/wait", "/runs/wait")
async def _wait(call: Call) -> web.StreamResponse:
    async with _launched(call) as (stream, leg, body):
        eager = body.on_disconnect == "cancel"
        return await stream.result(_result(call, leg), _wait_headers(leg), eager=eager)


@routes.on("GET", _RUN + "/stream")
async def _join_stream(call: Call) -> web.StreamResponse:
    query = call.query(bodies.Joining)
    after = _position(call.request.headers.get(hdrs.LAST_EVENT_ID, ""))
    for mode in query.stream_mode:
        if not _has(await _leg(call), mode):
            raise Unsupported(f"stream_mode {mode!r} for a run that was started without it")
    async with _joined(call, query) as (stream, leg):
        wanted, subgraphs = _as_started(leg)
        wanted = [*query.stream_mode] or wanted
        subgraphs = subgraphs if query.stream_subgraphs is None else query.stream_subgraphs
        modes, eager = Modes(leg, wanted, subgraphs=subgraphs), query.cancel_on_disconnect
        headers = _stream_headers(leg, wanted, subgraphs, eager)
        return await stream.events(_events(call, leg, modes, after), headers, eager=eager)


@routes.on("GET", _RUN + "/join")
async def _join(call: Call) -> web.StreamResponse:
    query = call.query(bodies.Joining)
    async with _joined(call, query) as (stream, leg):
        eager = query.cancel_on_disconnect
        return await stream.result(_result(call, leg), _wait_headers(leg), eager=eager)


@routes.on("GET", _RUN)
async def _get(call: Call) -> dict[str, Any]:
    return (await _leg(call)).describe()


@routes.on("GET", "/threads/{thread_id}/runs")
async def _list(call: Call) -> list[dict[str, Any]]:
    query = call.query(bodies.RunList)
    end = query.offset + query.limit

    def read(sql: Connection) -> list[Leg]:
        page = partial(runs.page, sql, owner=None, thread_id=call.thread_id, limit=min(end, 200))
        read_head(sql, call.user, call.thread_id)
        found: list[Leg] = []
        before = None
        while len(found) < end and (some := page(before=before)):
            every = (leg for run in some for leg in reversed(legs.of_run(sql, run)))
            found += [leg for leg in every if query.status in (None, leg.status)]
            before = some[-1].key
        return found[query.offset : end]

    return [leg.describe() for leg in await call.gateway.database.read(read)]


@routes.on("POST", _RUN + "/cancel")
async def _cancel(call: Call) -> None:
    """A Stop may arrive just after its leg has paused. One for an earlier leg is too late."""
    query, leg = call.query(bodies.Cancelling), await _leg(call)
    permissions.removable(call.user, leg.run, "run")
    last = (await call.gateway.database.read(partial(legs.of_run, run=leg.run)))[-1]
    if not leg.live and leg.opened_at != last.opened_at:
        return
    if query.action == "rollback":
        await roll_back(call.gateway, call.user, leg.run.id)
    else:
        await cancel(call.gateway, call.user, commands.Cancel(run_id=leg.run.id))
    if query.wait:
        await until(call.gateway.source, leg.run.id, ENDED)


@routes.on("GET", "/threads/{thread_id}/stream")
async def _join_thread(call: Call) -> web.StreamResponse:
    """Follow a thread from the leg that is under way. An event's id is `<leg id>:<position>`."""
    wanted, thread = call.query(bodies.ThreadStream).stream_mode, (await call.head()).thread
    last_id = call.request.headers.get(hdrs.LAST_EVENT_ID, "")
    first: Leg | None = None
    seen: Position = ()
    if not last_id:
        first = await call.gateway.database.read(partial(legs.current, thread_id=thread.id))
    elif last_id not in _FROM_THE_START:
        leg_id, _, position = last_id.partition(":")
        seen = _position(position or "?")
        first = await _leg(call, bodies.Path.read({"run_id": leg_id}).run_id)
    inclusive = bool(last_id or (first and first.live))

    async def events() -> AsyncGenerator[bytes, None]:
        cursor = (first.run.key if first else 0, *seen)
        following = read_legs(call.gateway, call.user, thread, first, inclusive=inclusive)
        async with aclosing(following):
            async for leg in following:
                async with aclosing(_thread_events(call, leg, wanted)) as found:
                    async for position, name, data in found:
                        if (leg.run.key, *position) > cursor:
                            cursor = (leg.run.key, *position)
                            yield message(name, data, f"{leg.id}:{written(position)}")

    with Stream(call) as stream:
        again = urlencode({"stream_mode": wanted}, doseq=True)
        location = f"/threads/{quote(thread.id, safe='')}/stream?{again}"
        return await stream.events(events(), {hdrs.LOCATION: location})


async def _thread_events(
    call: Call, leg: Leg, wanted: Sequence[str]
) -> AsyncGenerator[tuple[Position, str, Any], None]:
    own, subgraphs = _as_started(leg)
    modes = Modes(leg, own if "run_modes" in wanted else [], subgraphs=subgraphs)
    needed = {*modes.wanted, *(["values"] if "state_update" in wanted else [])}
    async with aclosing(read_leg(call.gateway, call.user, leg, needed)) as parts:
        async for part in parts:
            found = list(modes.events(part))
            if part.mode == "values" and not part.ns and "state_update" in wanted:
                found.append(("state_update", {"values": part.data}))
            if part.mode in ENDS:
                found.append(("metadata", {"status": "run_done", "run_id": leg.id}))
            for n, (name, data) in enumerate(found):
                yield (*part.position, n), name, data


@asynccontextmanager
async def _launched(call: Call) -> AsyncIterator[tuple[Stream, Leg, bodies.NewRun]]:
    body = await call.body(bodies.NewRun)
    with Stream(call) as stream:
        leg = await launch(call.gateway, call.user, call.path.thread_id, body)
        try:
            yield stream, leg, body
        finally:
            if stream.abandoned and body.on_disconnect == "cancel":
                await _abandon(call, leg)
            elif stream.finished and not call.path.thread_id and body.on_completion == "delete":
                # One that waits for an answer is kept, since someone may yet give it.
                with suppress(Refusal):
                    if (await call.gateway.readable_run(call.user, leg.run.id)).ended_at:
                        await discard(call.gateway, call.user, leg.run.thread_id)


@asynccontextmanager
async def _joined(call: Call, query: bodies.Joining) -> AsyncIterator[tuple[Stream, Leg]]:
    leg = await _leg(call)
    if query.cancel_on_disconnect:
        permissions.removable(call.user, leg.run, "run")
    with Stream(call) as stream:
        try:
            yield stream, leg
        finally:
            if stream.abandoned and query.cancel_on_disconnect:
                await _abandon(call, leg)


async def _abandon(call: Call, leg: Leg) -> None:
    find = partial(legs.find, user=call.user, thread_id=leg.run.thread_id, leg_id=leg.id)
    with suppress(Refusal):  # Nobody is left to tell.
        if (await call.gateway.database.read(find)).live:
            await cancel(call.gateway, call.user, commands.Cancel(run_id=leg.run.id))


async def _events(
    call: Call, leg: Leg, modes: Modes, after: Position
) -> AsyncGenerator[bytes, None]:
    if not after:
        yield message(*modes.metadata(1), "0")
    async with aclosing(read_leg(call.gateway, call.user, leg, modes.wanted)) as parts:
        async for part in parts:
            if (part.mode, part.data) != ("begin", 1):
                for n, event in enumerate(modes.events(part)):
                    if (position := (*part.position, n)) > after:
                        yield message(*event, written(position))


async def _result(call: Call, leg: Leg) -> AsyncGenerator[bytes, None]:
    result: Any = {}
    async with aclosing(read_leg(call.gateway, call.user, leg, ["values"])) as parts:
        async for part in parts:
            if part.mode == "values" and not part.ns:
                result = part.data
            elif part.mode == "pause":
                asks = part.data["interrupts"]
                result = with_interrupts(part.data) if asks else part.data["values"]
            elif part.mode == "error":
                result = {"__error__": failure(part.data)}
    yield orjson.dumps(result)


async def _leg(call: Call, leg_id: str | None = None) -> Leg:
    leg_id = leg_id or str(call.path.run_id)
    return await call.gateway.database.read(
        partial(legs.find, user=call.user, thread_id=call.thread_id, leg_id=leg_id)
    )


def _has(leg: Leg, mode: str) -> bool:
    return mode not in _ONLY_IF_LOGGED or mode in leg.request["modes"]


def _as_started(leg: Leg) -> tuple[list[str], bool]:
    """The modes that a run was started with, and whether it streams its subgraphs."""
    match leg.options:
        case {"stream_mode": list(modes), "stream_subgraphs": bool(subgraphs)}:
            return [str(mode) for mode in modes] or ["values"], subgraphs
    return _USUAL_MODES, True


def _position(event_id: str) -> Position:
    if event_id in _FROM_THE_START:
        return ()
    if not _POSITION.fullmatch(event_id):
        raise Refusal("invalid", "Last-Event-ID: send the id of an event, or -1 for all of them.")
    return tuple(map(int, event_id.split("-")))


def _stream_headers(leg: Leg, modes: Sequence[str], subgraphs: bool, eager: bool) -> dict[str, str]:
    query = {"stream_mode": modes, "stream_subgraphs": subgraphs, "cancel_on_disconnect": eager}
    again = f"{leg.url}/stream?{urlencode(query, doseq=True)}"
    return {hdrs.CONTENT_LOCATION: leg.url, hdrs.LOCATION: again}


def _wait_headers(leg: Leg) -> dict[str, str]:
    return {hdrs.CONTENT_LOCATION: leg.url, hdrs.LOCATION: f"{leg.url}/join"}
