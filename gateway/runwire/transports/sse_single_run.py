"""One run as named SSE events, for a page with nothing but `addEventListener`."""

import re
from functools import partial

import orjson
from aiohttp import hdrs, web

from runwire.access.identity import User
from runwire.commands.authorization import readable_run
from runwire.store import log
from runwire.store.rows import Run
from runwire.transports import sse
from runwire.transports.append_only import AppendedText, cannot_retract
from runwire.transports.connection import Connection
from runwire.transports.requests import SERVER
from runwire_protocol import Refusal, commands

routes = web.RouteTableDef()

_LOGGED = re.compile(rb'\{"event":"(\w+)","run_id":"[\w-]+","seq":(\d+),"data":')
_GIVEN_UP = 2**53
"""The `seq` in the id of a stream that must not be resumed."""


@routes.get("/runs/{run_id}/events", allow_head=False)
@sse.for_eventsource
async def _run_events(request: web.Request) -> web.StreamResponse:
    user = await sse.reader(request)
    given = {"run_id": request.match_info["run_id"], "after": request.query.get("after", 0)}
    wanted = commands.Subscribe.parse(given, strict=False)
    resumed = last_event(request)
    if resumed:
        if resumed.run_id != wanted.run_id:
            raise Refusal("invalid", "Last-Event-ID: it is from another run.")
        wanted = resumed
    user, run = await readable_run(request.app[SERVER], user, wanted.run_id)
    return await stream(request, user, run, wanted.after or 0)


def last_event(request: web.Request) -> commands.Subscribe | None:
    given = request.headers.get(hdrs.LAST_EVENT_ID)
    cursor = sse.read_cursor(given, "Last-Event-ID") if given else None
    if cursor and cursor.after is None:
        raise Refusal("invalid", "Last-Event-ID: send the id of an event, as it was given.")
    return cursor


async def stream(
    request: web.Request,
    user: User,
    run: Run,
    after: int,
    *,
    until_pause: bool = False,
    append_only: bool = False,
) -> web.StreamResponse:
    """Send a run's events until it ends or, with `until_pause`, waits.

    With `append_only`, the reader cannot take text back, so the stream ends where it must.
    """
    has_it_all = run.ended_at is not None and after == run.seq
    was_given_up = append_only and after == _GIVEN_UP
    if has_it_all or was_given_up:
        return web.Response(status=204)  # Which tells EventSource to stop reconnecting.

    async def still_reading() -> User:
        reader, _ = await readable_run(request.app[SERVER], await sse.reader(request), run.id)
        return reader

    with Connection(request, "sse", 1) as connection:
        connection.admit(user)
        connection.keep_checking(still_reading)
        connection.following.on_end = connection.outbox.close
        appended = AppendedText() if append_only else None
        # What such a page drew before it reconnected is read again, but not sent again.
        reread = after if append_only and await _is_in_log(request, run, after) else 0
        subscription = connection.following.subscribe(user, run, 0 if reread else after)
        response = await sse.open_stream(request)
        # An id before any event, so that the earliest of reconnects already names this run.
        await response.write(sse.RETRY + b"id: %b:%d\n\n" % (run.id.encode(), after))
        waiting = run.status == "waiting"

        async def write(lines: bytes) -> None:
            nonlocal waiting
            messages = []
            given_up = False
            for line in lines.split(b"\n"):
                name, seq, data = _parts(line)
                is_new_status = name == "status" and seq is not None and seq > run.seq
                if is_new_status:
                    waiting = orjson.loads(data)["status"] == "waiting"
                still_right = appended is None or appended.survives(name, data)
                if seq is not None and seq <= reread:
                    continue
                if not still_right:
                    messages.append(_message(run, "error", _GIVEN_UP, cannot_retract(run.id)))
                    given_up = True
                    break
                messages.append(_message(run, name, seq, data))
            has_sent_pause = waiting and subscription.cursor >= run.seq
            if given_up or (until_pause and has_sent_pause):
                connection.following.close()
                connection.outbox.close()
            await response.write(b"".join(messages))

        await connection.pump(write)
    return response


async def _is_in_log(request: web.Request, run: Run, seq: int) -> bool:
    in_gap = partial(log.is_in_gap, run=run, seq=seq)
    return 0 < seq <= run.seq and not await request.app[SERVER].database.read(in_gap)


def _parts(line: bytes) -> tuple[str, int | None, bytes]:
    """An envelope's name, its `seq` if it has one, and its encoded data."""
    logged = _LOGGED.match(line)
    if logged:
        return logged[1].decode(), int(logged[2]), line[logged.end() : -1]
    name = log.event_name(line)
    data = orjson.loads(line)["data"]
    seq = data["seq"] if name == "snapshot" else None
    return name, seq, orjson.dumps(data)


def _message(run: Run, name: str, seq: int | None, data: bytes) -> bytes:
    if name in ("ping", "synced"):
        return b": %b\n\n" % name.encode()
    identifier = b"id: %b:%d\n" % (run.id.encode(), seq) if seq else b""
    return b"event: %b\n%bdata: %b\n\n" % (name.encode(), identifier, data)
