"""One of the server's own routes as an ASGI endpoint, so that ASGI middleware can wrap it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextvars import copy_context
from typing import Any

from starlette.types import Message, Receive, Scope, Send

from runwire.hosting.inner import Inner


async def forward(
    inner: Inner, path: str, known: Mapping[Any, Any], scope: Scope, receive: Receive, send: Send
) -> None:
    """Ask for the percent-encoded `path`. Raises ConnectionError if the answer is cut short."""
    first = await receive()
    if first["type"] != "http.request":
        return
    has_body = bool(first.get("body") or first.get("more_body"))
    body_is_read = asyncio.Event()
    client_is_gone = asyncio.Event()

    async def body(message: Message) -> AsyncIterator[bytes]:
        while message["type"] == "http.request":
            yield message.get("body", b"")
            if not message.get("more_body"):
                body_is_read.set()
                return
            message = await receive()
        client_is_gone.set()
        raise ConnectionResetError("The client left before its body was read.")

    async def listen() -> None:
        if has_body:
            await body_is_read.wait()
        while (await receive())["type"] != "http.disconnect":
            pass

    async def relay() -> bytes:
        """Send all but the last of the response, and return that."""
        query = scope["query_string"]
        target = path.encode() + (b"?" + query if query else b"")
        reply = await inner.request(
            scope["method"],
            target,
            scope["headers"],
            body(first) if has_body else None,
            known=known,
            context=copy_context(),
        )
        try:
            headers = list(reply.headers)
            if (b"content-type", b"text/event-stream") in headers:
                # Before Starlette 0.46, GZipMiddleware would hold the events back.
                headers.append((b"content-encoding", b"identity"))
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
            # What is not a stream goes as one message, which middleware may rely on.
            names = dict(reply.headers)
            is_stream = b"content-length" not in names or b"accept-ranges" in names
            whole = bytearray()
            while piece := await reply.read():
                if is_stream:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
                else:
                    whole += piece
        finally:
            await reply.close()
        return bytes(whole)

    relaying = asyncio.create_task(relay())
    tasks = [relaying, asyncio.create_task(listen()), asyncio.create_task(client_is_gone.wait())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if not relaying.cancelled():
        await send({"type": "http.response.body", "body": relaying.result()})
