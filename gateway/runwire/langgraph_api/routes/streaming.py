"""Long responses, under the same limits as Runwire's own connections."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import ExitStack, aclosing

import orjson
from aiohttp import hdrs, web

from runwire.access.identity import User
from runwire.commands.dispatch import as_refusal
from runwire.delivery.outbox import LARGE_BYTES, Outbox
from runwire.langgraph_api.routes.routing import Call
from runwire.langgraph_api.streams.reading import FED_OUTBOX
from runwire.long_work import give_way
from runwire.transports import sse
from runwire.transports.connection import RECONNECT, Connection
from runwire.transports.requests import hang_up
from runwire_protocol import Refusal

_HANG_UP_SECONDS = 0.05
# An outbox holds one item to a line, and its own: a ping, a warning that the token expires, or
# a note of how far a run has been read.
_BREAK = b"\r"
_ITS_OWN = b'{"event":"'


def message(event: str, data: object, event_id: str | None = None) -> bytes:
    """One SSE message, as an item for an outbox. A name may hold that of a node."""
    name = " ".join(event.splitlines()).encode()
    id_field = (_BREAK, b"id: ", event_id.encode()) if event_id else ()
    # In one join, since the data may be a whole state.
    return b"".join((b"event: ", name, _BREAK, b"data: ", orjson.dumps(data), *id_field))


def items(lines: bytes) -> list[bytes]:
    return [line for line in lines.split(b"\n") if not line.startswith(_ITS_OWN)]


async def feed(outbox: Outbox, source: AsyncGenerator[bytes, None]) -> None:
    """Fill an outbox no faster than it is emptied. Give it a task of its own."""
    FED_OUTBOX.set(outbox)
    async with aclosing(source):
        async for item in source:
            outbox.put(item)
            await outbox.room()


class Stream:
    """Enter it before starting anything, so that a caller past their limit starts nothing."""

    def __init__(self, call: Call, *, starts_run: bool = False) -> None:
        """It lasts while its caller may read its thread or, if it `starts_run`, is admitted."""
        self._starts_run = starts_run
        self.finished = False
        """Whether all that there was to send has been."""
        self.headers: dict[str, str] = {}
        """To send beside those of the kind of response."""
        self._call = call
        self._connection = Connection(call.request, "sse", 0)

    def __enter__(self) -> "Stream":
        with ExitStack() as held:
            held.enter_context(self._connection).admit(self._call.user)
            self._held = held.pop_all()
        self._connection.keep_checking(self._still_allowed)
        return self

    async def _still_allowed(self) -> User:
        if self._starts_run:
            return await self._call.caller_now()
        call = await self._call.renewed()
        await call.head()
        return call.user

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @property
    def abandoned(self) -> bool:
        """Whether the client left, as opposed to being sent away."""
        return not self.finished and self._connection.close_code is None

    async def events(
        self,
        source: AsyncGenerator[bytes, None],
        headers: Mapping[str, str],
        *,
        eager: bool = False,
    ) -> web.StreamResponse:
        """Send `message`s. With `eager`, notice at once if the client hangs up."""

        def encode(lines: bytes) -> bytes:
            messages = (item.replace(_BREAK, b"\n") + b"\n\n" for item in items(lines))
            return b"".join(messages) or b": heartbeat\n\n"

        def failed(refusal: Refusal) -> bytes:
            return message("error", {"error": refusal.code, "message": refusal.message})

        headers = {hdrs.CONTENT_TYPE: sse.CONTENT_TYPE, **headers}
        return await self._send(source, headers, encode, failed, eager)

    async def result(
        self,
        source: AsyncGenerator[bytes, None],
        headers: Mapping[str, str],
        *,
        eager: bool = False,
    ) -> web.StreamResponse:
        """Send one JSON value when it comes, and blank lines to keep alive until then."""

        def failed(refusal: Refusal) -> bytes:
            return orjson.dumps({"__error__": {"error": refusal.code, "message": refusal.message}})

        # The space keeps a graph's values from passing for the outbox's own.
        spaced = (b" " + item async for item in source)
        headers = {hdrs.CONTENT_TYPE: "application/json", **headers}
        async with aclosing(source):
            return await self._send(
                spaced, headers, lambda lines: b"".join(items(lines)) or b"\n", failed, eager
            )

    async def _send(
        self,
        source: AsyncGenerator[bytes, None],
        headers: Mapping[str, str],
        encode: Callable[[bytes], bytes],
        failed: Callable[[Refusal], bytes],
        eager: bool,
    ) -> web.StreamResponse:
        request = self._call.request
        outbox = self._connection.outbox

        async def fill() -> None:
            try:
                await feed(outbox, source)
                self.finished = True
            except Exception as error:
                refusal = as_refusal(error)
                if refusal.retryable:
                    self._connection.close(RECONNECT)
                else:
                    outbox.put(failed(refusal))
                    self.finished = True
            outbox.close()

        async def watch() -> None:
            # Unless the server cancels handlers, a client that has gone shows only at a write.
            while request.transport and not request.transport.is_closing():  # noqa: ASYNC110
                await asyncio.sleep(_HANG_UP_SECONDS)
            outbox.close()

        async def write(lines: bytes) -> None:
            if len(lines) > LARGE_BYTES:
                await give_way()
            await response.write(encode(lines))

        response = web.StreamResponse(headers={**sse.UNBUFFERED, **self.headers, **headers})
        await response.prepare(request)
        tasks = [asyncio.create_task(fill())]
        if eager:
            tasks.append(asyncio.create_task(watch()))
        try:
            await self._connection.pump(write)
            ended_early = self._connection.close_code is not None or not self.finished
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if ended_early:
            # After a proper end, a client reconnects only if the run has not finished meanwhile.
            hang_up(request)
        return response
