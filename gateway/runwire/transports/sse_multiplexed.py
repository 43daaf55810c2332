"""`GET /events`: the socket's frames over SSE, for many runs."""

import math
import re
from functools import partial

from aiohttp import hdrs, web

from runwire.commands.authorization import readable_run
from runwire.commands.handler_actions import authorized
from runwire.delivery.outbox import LARGE_BYTES, frame, warning_of
from runwire.delivery.subscription import Subscription
from runwire.transports import sse
from runwire.transports.connection import Connection
from runwire.transports.requests import SERVER
from runwire_protocol import Refusal, commands

routes = web.RouteTableDef()


@routes.get("/events", allow_head=False)
@sse.for_eventsource
async def _events(request: web.Request) -> web.StreamResponse:
    server = request.app[SERVER]
    user = await sse.reader(request)
    limit = server.settings.max_sse_subscriptions
    wanted = _cursors(request)
    watch = _watch(request)
    if len(wanted) > limit:
        raise Refusal("limit_exceeded", f"A stream has at most {limit} subscriptions.")
    with Connection(request, "sse", limit + 1, _heartbeat(request)) as connection:
        connection.admit(user)
        connection.keep_checking(partial(sse.reader, request))
        connection.say_hello()
        subscriptions: list[Subscription] = []
        for run_id, after in wanted.items():
            try:
                reader, run = await readable_run(server, user, run_id)
                subscriptions.append(connection.following.subscribe(reader, run, after))
            except Refusal as refusal:
                if refusal.retryable:
                    raise
                connection.outbox.refuse_run(run_id, refusal)
        if watch:
            connection.following.watch(*await authorized(server, user, watch))
        response = await sse.open_stream(request)
        preamble = sse.RETRY

        async def write(lines: bytes) -> None:
            # A frame holds all that the subscriptions have put, so their cursors describe it.
            nonlocal preamble
            cursors = ",".join(
                f"{each.run.id}:{each.cursor}" if each.placed else each.run.id
                for each in subscriptions
            )
            is_first = bool(preamble)
            if is_first and len(lines) > LARGE_BYTES:  # Not even a warning comes before `hello`.
                hello, _, lines = lines.partition(b"\n")
                preamble += b"data: %b\n\n" % frame(hello)
            if warning := warning_of(lines):
                preamble += b"data: %b\n\n" % warning
            message = b"%bid: %b\ndata: %b\n\n" % (preamble, cursors.encode(), frame(lines))
            preamble = b""
            await response.write(message)

        await connection.pump(write)
    return response


def _cursors(request: web.Request) -> dict[str, int | None]:
    """What the URL asks for, moved on by what the client says it has had."""
    given = [("run", text) for text in request.query.getall("run", ())]
    for field, cursors in (
        ("cursor", request.query.get("cursor", "")),
        ("Last-Event-ID", request.headers.get(hdrs.LAST_EVENT_ID, "")),
    ):
        given += [(field, text) for text in cursors.split(",") if text]
    parsed = [sse.read_cursor(text, field) for field, text in given]
    return {each.run_id: each.after for each in parsed}


def _heartbeat(request: web.Request) -> float:
    """A stream can't be sent a `ping`, so its client finds a dead link by asking for more."""
    seconds = request.query.get("heartbeat")
    if seconds is None:
        return math.inf
    if not re.fullmatch("[1-9][0-9]{0,3}", seconds):
        raise Refusal("invalid", "heartbeat: give a whole number of seconds, from 1 to 9999.")
    return int(seconds)


def _watch(request: web.Request) -> commands.Watch | None:
    if request.query.get("watch", "0") in ("0", "false"):
        return None
    filters = {
        key: request.query[key] for key in commands.Watch.model_fields if key in request.query
    }
    return commands.Watch.parse(filters, strict=False)
