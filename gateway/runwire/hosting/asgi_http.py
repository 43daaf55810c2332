"""One HTTP request, answered by an ASGI application."""

import asyncio

from aiohttp import hdrs, web
from starlette.types import ASGIApp, Message, Scope

from runwire.hosting.asgi_calls import Calls
from runwire.hosting.asgi_scope import as_text
from runwire.transports.requests import EARLY_BODY, SERVER, hang_up

_PIECE_BYTES = 64 * 1024


async def answer(
    request: web.Request, app: ASGIApp, scope: Scope, calls: Calls
) -> web.StreamResponse:
    """Return once the response is sent. The application may go on after that."""
    exchange = _Exchange(request)
    call = calls.start(app(scope, exchange.receive, exchange.send))
    call.add_done_callback(lambda _: exchange.over.set())
    try:
        await exchange.over.wait()
    finally:
        exchange.over.set()
    if not exchange.response.prepared:
        return web.Response(status=500, text="Internal Server Error")
    if not exchange.complete:
        hang_up(request)
    return exchange.response


async def answer_in_memory(
    app: ASGIApp, scope: Scope, calls: Calls, request_body: bytes = b""
) -> web.Response:
    """The response to a request, without sending it."""
    response = web.Response(status=500)
    body = bytearray()
    over = asyncio.Event()
    unread: list[Message] = [{"type": "http.request", "body": request_body, "more_body": False}]

    async def receive() -> Message:
        if unread:
            return unread.pop()
        await over.wait()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            begin(response, message)
        elif message["type"] == "http.response.body":
            body.extend(message.get("body", b""))
            if not message.get("more_body"):
                over.set()

    calls.start(app(scope, receive, send)).add_done_callback(lambda _: over.set())
    try:
        await over.wait()
    finally:
        over.set()
    response.body = bytes(body)
    return response


def begin(response: web.StreamResponse, start: Message) -> None:
    """Give a response the status and headers of an ASGI message."""
    response.set_status(start["status"])
    response.headers.extend(as_text(start.get("headers", ())))
    response.headers.popall(hdrs.TRANSFER_ENCODING, None)


class _Exchange:
    def __init__(self, request: web.Request) -> None:
        self.response = web.StreamResponse()
        self.complete = False
        self.over = asyncio.Event()
        """Set once the response is complete, or the client has gone."""
        self._request = request
        self._has_more_body = True

    async def receive(self) -> Message:
        if self._has_more_body and EARLY_BODY in self._request:
            self._has_more_body = False
            return {"type": "http.request", "body": self._request[EARLY_BODY], "more_body": False}
        if self._has_more_body and not self.over.is_set():
            content = self._request.content
            try:
                body = await content.readany()
            except (ConnectionError, web.RequestPayloadError):
                return {"type": "http.disconnect"}
            self._has_more_body = not content.at_eof()
            return {"type": "http.request", "body": body, "more_body": self._has_more_body}
        await self.over.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if self.over.is_set():
            await asyncio.sleep(0)  # A stream that never waits must still hear the disconnect.
            return
        try:
            if message["type"] == "http.response.start":
                begin(self.response, message)
                await self.response.prepare(self._request)
            elif message["type"] == "http.response.body":
                await self._write(message.get("body", b""))
                if not message.get("more_body"):
                    self.complete = True
                    self.over.set()
        except (ConnectionError, TimeoutError):
            if self._request.transport:
                self._request.transport.abort()
            self.over.set()

    async def _write(self, body: bytes) -> None:
        if self._request.method == hdrs.METH_HEAD or self.response.status in (204, 304):
            return
        # In pieces, so that a slow peer is not taken for one that reads nothing.
        for start in range(0, len(body), _PIECE_BYTES):
            async with asyncio.timeout(self._request.app[SERVER].settings.stall_timeout):
                await self.response.write(body[start : start + _PIECE_BYTES])
