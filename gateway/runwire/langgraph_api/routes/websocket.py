"""The channel protocol over a WebSocket."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import orjson
from aiohttp import WSCloseCode, WSMsgType, web

from runwire.access.identity import User
from runwire.commands.dispatch import as_refusal
from runwire.commands.order import Claim, Place
from runwire.langgraph_api import models
from runwire.langgraph_api.models import Unsupported
from runwire.langgraph_api.routes.channel_methods import READS, STARTS
from runwire.langgraph_api.routes.channels import EVENTS, do, subscribe
from runwire.langgraph_api.routes.routing import BEARER_PROTOCOL, Call, Routes
from runwire.langgraph_api.routes.streaming import feed, items
from runwire.transports.command_loop import CommandId, Socket, Work
from runwire.transports.connection import Connection
from runwire_protocol import Refusal

routes = Routes()

_METHODS = {
    "run.start",
    "input.respond",
    "subscription.subscribe",
    "subscription.unsubscribe",
    *READS,
    *STARTS,
}
_ERRORS = {
    "forbidden": "permission_denied",
    "already_decided": "no_such_interrupt",
    "approval_expired": "no_such_interrupt",
    "internal": "unknown_error",
    "unavailable": "unknown_error",
}


@routes.on("GET", EVENTS)
async def _socket(call: Call) -> web.WebSocketResponse:
    with Connection(call.request, "websocket", 0) as connection:
        connection.admit(call.user)
        return await _Socket(call, connection).serve(call.request)


class _Socket(Socket):
    """Owns a task for each of its subscriptions."""

    def __init__(self, call: Call, connection: Connection) -> None:
        super().__init__(connection, protocols=[BEARER_PROTOCOL])
        self._call = call
        self._subscriptions: dict[str, asyncio.Task[None]] = {}
        self._numbers = count(1)
        connection.keep_checking(self._still_reading)

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        try:
            return await super().serve(request)
        finally:
            for task in self._subscriptions.values():
                task.cancel()
            await asyncio.gather(*self._subscriptions.values(), return_exceptions=True)

    async def accept(self, command_id: CommandId, received: Any) -> Work:
        """The socket has one thread, so its commands are done one at a time."""
        claim = Claim("change", frozenset([self._call.thread_id]))
        command = models.Envelope.parse(received)
        name = command.method if command.method in _METHODS else "unknown"
        return Work(name, claim, partial(self._succeed, command_id, command, time.monotonic()))

    def refuse(self, command_id: CommandId, refusal: Refusal) -> None:
        code = _ERRORS.get(refusal.code, "invalid_argument")
        if isinstance(refusal, Unsupported):
            code = "not_supported"
        self._put({"type": "error", "id": command_id, "error": code, "message": refusal.message})

    async def send(self, lines: bytes) -> None:
        for item in items(lines):
            await self.response.send_frame(item, WSMsgType.TEXT)

    async def _still_reading(self) -> User:
        self._call = await self._call.renewed()
        if self._subscriptions:  # Until then, its thread may not exist.
            await self._call.head()
        return self._call.user

    def _put(self, reply: dict[str, Any]) -> None:
        self.connection.outbox.put(orjson.dumps(reply))

    async def _succeed(
        self, command_id: CommandId, command: models.Envelope, arrived: float, _: Place
    ) -> None:
        self._put({"type": "success", "id": command_id, "result": await self._do(command, arrived)})

    async def _do(self, command: models.Envelope, arrived: float) -> dict[str, Any]:
        if command.method == "subscription.subscribe":
            limit = self._call.server.settings.max_sse_subscriptions
            if len(self._subscriptions) >= limit:
                raise Refusal("limit_exceeded", f"A socket has at most {limit} subscriptions.")
            reader = await self._call.allowed_to("read")
            found = await subscribe(reader, models.Filter.read(command.params))
            name = f"s{next(self._numbers)}"
            self._subscriptions[name] = asyncio.create_task(self._follow(found))
            return {"subscription_id": name}
        if command.method == "subscription.unsubscribe":
            name = models.Unsubscribing.read(command.params).subscription_id
            if task := self._subscriptions.pop(name, None):
                task.cancel()
                await asyncio.wait([task])
            return {}
        return await do(replace(self._call, arrived=arrived), command)

    async def _follow(self, found: AsyncGenerator[dict[str, Any], None]) -> None:
        try:
            async with aclosing(found):
                await feed(self.connection.outbox, (_frame(event) async for event in found))
        except Exception as error:
            # The client subscribes again when it reconnects, and is then told what is wrong.
            self.refuse(None, as_refusal(error))
            self.connection.close(WSCloseCode.INTERNAL_ERROR)


def _frame(event: dict[str, Any]) -> bytes:
    """One subscription may bring a run's ending before another has brought its last values.

    After an ending, the client holds back whatever has a lower `seq`. What has none, it takes.
    """
    if event["method"] not in ("lifecycle", "input.requested"):
        del event["seq"]
    return orjson.dumps(event)
