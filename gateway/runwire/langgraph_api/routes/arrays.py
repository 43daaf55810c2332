"""Lists. This API's clients take a short page for the last, so a large one is streamed whole."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

import orjson
from aiohttp import web

from runwire.commands.dispatch import as_refusal
from runwire.langgraph_api.routes.routing import Call
from runwire.store.paging import PAGE_BYTES
from runwire.transports.requests import JSON_HEADERS, reply

_WRITE_BYTES = 64 * 1024


async def array(
    call: Call,
    items: AsyncGenerator[Any, None],
    *,
    under: str | None = None,
    headers: Mapping[str, str] = {},
) -> web.StreamResponse:
    """Send `items` as a JSON array, or as an object that has one `under` a key.

    Items are read as the client takes them. A fault after the first page cuts the connection, so
    that a part of the list cannot pass for the whole.
    """
    opening, closing = (b'{"%b":[' % under.encode(), b"]}") if under else (b"[", b"]")
    async with aclosing(items):
        page = await _page(items)
        if len(page) < PAGE_BYTES:
            whole = reply(orjson.Fragment(opening + page + closing))
            whole.headers.update(headers)
            return whole
        response = web.StreamResponse(headers={**JSON_HEADERS, **headers})
        await response.prepare(call.request)
        try:
            await _write(call, response, opening + page)
            while page := await _page(items):
                await _write(call, response, b"," + page)
            await _write(call, response, closing)
        except Exception as error:
            if call.request.transport:
                call.request.transport.abort()
            if not isinstance(error, ConnectionError | TimeoutError):
                as_refusal(error)  # For the log.
            raise ConnectionAbortedError from error
    return response


async def _page(items: AsyncGenerator[Any, None]) -> bytes:
    encoded: list[bytes] = []
    size = 0
    async for item in items:
        encoded.append(orjson.dumps(item))
        size += len(encoded[-1])
        if size >= PAGE_BYTES:
            break
        await asyncio.sleep(0)  # Reading SQLite never suspends.
    return b",".join(encoded)


async def _write(call: Call, response: web.StreamResponse, data: bytes) -> None:
    """Raises TimeoutError if the client has stopped reading."""
    await call.server.quotas.pace_reply(call.user, len(data))
    with call.server.receipts.sending(call.user, data):
        for start in range(0, len(data), _WRITE_BYTES):
            async with asyncio.timeout(call.server.settings.stall_timeout):
                await response.write(data[start : start + _WRITE_BYTES])
    await asyncio.sleep(0)
