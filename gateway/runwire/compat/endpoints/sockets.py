"""The channel protocol over a WebSocket."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count
from typing import Any

import orjson
from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from runwire import values
from runwire.commands.dispatch import as_refusal, command_id
from runwire.compat import bodies
from runwire.compat.bodies import Unsupported
from runwire.compat.endpoints.events import EVENTS, do, subscribe
from runwire.compat.endpoints.routing import BEARER_PROTOCOL, Call, Routes
from runwire.compat.endpoints.streaming import feed, items
from runwire.transports.connection import Connection
from runwire_protocol import Refusal

routes = Routes()

_ERRORS = {
    "forbidden": "permission_denied",
    "already_decided": "no_such_interrupt",
    "approval_expired": "no_such_interrupt",
    "internal": "unknown_error",
    "unavailable": "unknown_error",
}


@routes.on("GET", EVENTS)
async def _socket(call: Call) -> web.WebSocketResponse:
    settings = call.gateway.settings
    socket = web.WebSocketResponse(
        protocols=[BEARER_PROTOCOL],
        compress=False,
        max_msg_size=settings.max_command_bytes + 1,
        heartbeat=settings.stall_timeout,
    )
    with Connection(call.request, "websocket", 0) as connection:
        connection.admit(call.user)
        await socket.prepare(call.request)
        await _Socket(call, socket, connection).run()
    return socket


class _Socket:
    """Does a socket's commands in order, and owns a task for each of its subscriptions."""

    def __init__(self, call: Call, socket: web.WebSocketResponse, connection: Connection) -> None:
        self._call = call
        self._socket = socket
        self._connection = connection
        self._outbox = connection.outbox
        self._subscriptions: dict[str, asyncio.Task[None]] = {}
        self._numbers = count(1)

    async def run(self) -> None:
        writer = asyncio.create_task(self._write())
        try:
            async for said in self._socket:
                if said.type is WSMsgType.ERROR or self._connection.close_code is not None:
                    break
                self._outbox.put(orjson.dumps(await self._answer(said)))
                await asyncio.sleep(0)  # A command may never suspend, and others need their turn.
                if self._outbox.full and self._connection.close_code is None:
                    self._outbox.emptied.clear()
                    await self._outbox.emptied.wait()
        finally:
            for task in self._subscriptions.values():
                task.cancel()
            if self._connection.close_code is None:
                writer.cancel()
            await asyncio.wait([writer, *self._subscriptions.values()])

    async def _write(self) -> None:
        async def send(lines: bytes) -> None:
            for item in items(lines):
                await self._socket.send_frame(item, WSMsgType.TEXT)

        await self._connection.pump(send)
        self._connection.close(WSCloseCode.INTERNAL_ERROR)
        self._outbox.emptied.set()
        await self._socket.close(code=self._connection.close_code or WSCloseCode.OK)

    async def _answer(self, said: WSMessage) -> dict[str, Any]:
        gateway, number = self._call.gateway, None
        try:
            try:
                if said.type is not WSMsgType.TEXT:
                    raise Refusal("invalid", "Send commands as text frames, not binary ones.")
                await gateway.quotas.pace(self._call.user, self._connection, len(said.data))
                given = values.parse(said.data)
                number = command_id(given)
            finally:
                gateway.quotas.spend(self._call.user, self._connection)
            given = values.within_depth(given, gateway.settings.max_command_depth)
            result = await self._do(bodies.Envelope.parse(given))
        except Exception as error:
            return _error(number, as_refusal(error))
        return {"type": "success", "id": number, "result": result}

    async def _do(self, command: bodies.Envelope) -> dict[str, Any]:
        if command.method == "subscription.subscribe":
            limit = self._call.gateway.settings.max_sse_subscriptions
            if len(self._subscriptions) >= limit:
                raise Refusal("limit_exceeded", f"A socket has at most {limit} subscriptions.")
            found = await subscribe(self._call, bodies.Filter.read(command.params))
            name = f"s{next(self._numbers)}"
            self._subscriptions[name] = asyncio.create_task(self._follow(found))
            return {"subscription_id": name}
        if command.method == "subscription.unsubscribe":
            name = bodies.Unsubscribing.read(command.params).subscription_id
            if task := self._subscriptions.pop(name, None):
                task.cancel()
                await asyncio.wait([task])
            return {}
        return await do(self._call, command)

    async def _follow(self, found: AsyncGenerator[dict[str, Any], None]) -> None:
        try:
            async with aclosing(found):
                await feed(self._outbox, (_frame(event) async for event in found))
        except Exception as error:
            # The client subscribes again when it reconnects, and is then told what is wrong.
            self._outbox.put(orjson.dumps(_error(None, as_refusal(error))))
            self._connection.close(WSCloseCode.INTERNAL_ERROR)


def _frame(event: dict[str, Any]) -> bytes:
    """One subscription may bring a run's ending before another has brought its last values.

    After an ending, the client holds back whatever has a lower `seq`. What has none, it takes.
    """
    if event["method"] not in ("lifecycle", "input.requested"):
        del event["seq"]
    return orjson.dumps(event)


def _error(number: object, refusal: Refusal) -> dict[str, Any]:
    code = _ERRORS.get(refusal.code, "invalid_argument")
    if isinstance(refusal, Unsupported):
        code = "not_supported"
    return {"type": "error", "id": number, "error": code, "message": refusal.message}
