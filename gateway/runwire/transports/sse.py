"""What the SSE routes share: the response, the caller, and cursors."""

from collections.abc import Awaitable, Callable
from functools import wraps

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from runwire.access.identity import User
from runwire.commands import credentials
from runwire.commands.credentials import Ticket
from runwire.transports.callers import caller
from runwire.transports.requests import SERVER
from runwire_protocol import Refusal, commands

CONTENT_TYPE = "text/event-stream"
RETRY = b"retry: 1000\n"

UNBUFFERED = {hdrs.CACHE_CONTROL: "no-cache, no-transform", "X-Accel-Buffering": "no"}
"""Headers that have a proxy pass each write on at once."""

_HEADERS = {hdrs.CONTENT_TYPE: CONTENT_TYPE, **UNBUFFERED}


def accepted(request: web.Request) -> bool:
    return CONTENT_TYPE in request.headers.get(hdrs.ACCEPT, "")


async def open_stream(
    request: web.Request, headers: dict[str, str] | None = None
) -> web.StreamResponse:
    response = web.StreamResponse(headers={**_HEADERS, **(headers or {})})
    await response.prepare(request)
    return response


def whole(messages: bytes) -> web.Response:
    """A stream that has nothing to wait for."""
    return web.Response(body=messages, headers=_HEADERS)


def for_eventsource(handler: Callable[[web.Request], Awaitable[web.StreamResponse]]) -> Handler:
    """EventSource gives up on any error status, so it is told to retry a temporary failure."""

    @wraps(handler)
    async def patient(request: web.Request) -> web.StreamResponse:
        try:
            if not request.app[SERVER].draining:
                return await handler(request)
        except Refusal as refusal:
            if refusal.code != "unavailable":
                raise
        return whole(RETRY + b"\n")

    return patient


async def holder(request: web.Request, upload_id: str | None = None) -> Ticket | None:
    """The ticket in the URL, if the server has auth and there is one."""
    server = request.app[SERVER]
    if server.auth is None or "ticket" not in request.query:
        return None
    ticket = await credentials.redeem_ticket(server, request.query["ticket"], upload_id)
    server.quotas.spend(ticket.user, request.protocol)
    return ticket


async def reader(request: web.Request, upload_id: str | None = None) -> User:
    """The caller of a route that only reads, by ticket or by header."""
    ticket = await holder(request, upload_id)
    return ticket.user if ticket else await caller(request)


def read_cursor(text: str, field: str) -> commands.Subscribe:
    """Read `<run_id>` or `<run_id>:<seq>`."""
    run_id, _, after = text.partition(":")
    try:
        return commands.Subscribe.parse({"run_id": run_id, "after": after or None}, strict=False)
    except Refusal:
        raise Refusal("invalid", f"{field}: write a cursor as <run_id>:<seq>.") from None
