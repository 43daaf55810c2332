"""The command loop of a WebSocket, whichever protocol it speaks."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from secrets import token_bytes
from typing import Any

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from runwire.commands import dispatch
from runwire.commands.order import Claim, Place
from runwire.json_text import command_id_in
from runwire.store.webhooks import Sighting
from runwire.tracing.tracer import tracer
from runwire.transports.connection import RECONNECT, Connection
from runwire.transports.requests import admit_frame, read_json
from runwire.transports.unanswered import Unanswered
from runwire_protocol import Refusal

CommandId = str | int | None

_PATIENCE = 5
"""Seconds that a large command may wait for its turn. No other is read meanwhile."""
_MAX_READ_WHILE_FULL = 1000
"""A cancel gets past a large reply on a slow link, but a peer that reads nothing is held up."""
_MAX_PINGS = 1000


@dataclass(frozen=True)
class Work:
    """A command that is ready for its turn."""

    name: str
    """For its span, so never text of the client's own."""
    claim: Claim
    do: Callable[[Place], Awaitable[None]]
    """Puts the result in the outbox, or raises to have the command refused."""


class Socket(ABC):
    """Reads commands in order, and does each in a task. TCP holds up a peer that is too fast."""

    def __init__(self, connection: Connection, protocols: Sequence[str] = ()) -> None:
        settings = connection.server.settings
        self.connection = connection
        self.unanswered = Unanswered(connection.outbox, settings)
        self._pings: list[tuple[bytes, list[Sighting]]] = []
        """Those that await their pongs, oldest first, each with what was written before it."""
        self.response = web.WebSocketResponse(
            protocols=protocols,
            # A close is confirmed only when the commands before it have taken effect.
            autoclose=False,
            autoping=False,  # Which would hide the pongs.
            # Deflate costs an idle socket 100 KiB, and every event its encoding again.
            compress=False,
            decode_text=False,  # It is measured and parsed as bytes.
            max_msg_size=settings.max_command_bytes + 1,
            heartbeat=settings.stall_timeout,
        )

    @abstractmethod
    async def accept(self, command_id: CommandId, parsed: Any) -> Work | None:
        """Check a command, or raise. No other is read meanwhile. None says that it is answered."""

    @abstractmethod
    def refuse(self, command_id: CommandId, refusal: Refusal) -> None:
        """Put a refusal in the outbox."""

    @abstractmethod
    async def send(self, lines: bytes) -> None:
        """Write what was taken from the outbox as frames."""

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        """Accept the socket, and return once either end has closed it."""
        await self.response.prepare(request)
        writer = asyncio.create_task(self._write())
        try:
            await self._read()
            if self.connection.close_code is None:
                await self.unanswered.finish_changes()
                await self.response.close(drain=False)
        finally:
            await self._end(writer)
        return self.response

    async def _end(self, writer: asyncio.Task[None]) -> None:
        """A peer that drops the connection cancels its handler. What it had sent still counts."""
        try:
            if self.connection.close_code != RECONNECT:
                await self.unanswered.finish_changes()
        finally:
            if self.connection.close_code is None:
                writer.cancel()
            await self.unanswered.cancel()
            await asyncio.wait([writer])

    async def _write(self) -> None:
        connection = self.connection
        try:
            await connection.pump(self.send, self._ping)
        except Exception as error:
            dispatch.as_refusal(error)  # Which logs it.
        connection.close(WSCloseCode.INTERNAL_ERROR)
        await self.response.close(code=connection.close_code or WSCloseCode.OK)

    async def _read(self) -> None:
        connection = self.connection
        read_while_full = 0
        async for message in self.response:
            if message.type is WSMsgType.ERROR or connection.close_code is not None:
                return
            if message.type is WSMsgType.PING:
                await self.response.pong(message.data)
            elif message.type is WSMsgType.PONG:
                self._confirm(message.data)
            else:
                await self._receive(message)
            read_while_full = read_while_full + 1 if connection.outbox.full else 0
            if read_while_full >= _MAX_READ_WHILE_FULL:
                await connection.outbox.room()
            await self.unanswered.room()

    async def _ping(self, sightings: list[Sighting]) -> None:
        payload = token_bytes(8)
        self._pings.append((payload, sightings))
        del self._pings[:-_MAX_PINGS]
        await self.response.ping(payload)

    def _confirm(self, pong: bytes) -> None:
        """A peer may answer only the last of several pings."""
        payloads = [payload for payload, _ in self._pings]
        if pong in payloads:
            answered = payloads.index(pong) + 1
            for _, sightings in self._pings[:answered]:
                self.connection.server.sightings.note(sightings)
            del self._pings[:answered]

    async def _receive(self, message: WSMessage) -> None:
        connection = self.connection
        server = connection.server
        command_id = None
        try:
            is_text = message.type is WSMsgType.TEXT
            text = message.data
            command_id = command_id_in(text) if is_text else None
            await admit_frame(server, connection.user, connection, text)
            if not is_text:
                raise Refusal("invalid", "Send commands as text frames, not binary ones.")
            parsed = await read_json(server, connection.user, connection, text, _PATIENCE)
            command_id = dispatch.command_id(parsed)
            if work := await self.accept(command_id, parsed):
                answer = partial(self._answer, command_id, parsed.get("traceparent"), work)
                self.unanswered.add(work.claim, len(message.data), answer)
        except Exception as error:
            self.refuse(command_id, dispatch.as_refusal(error))

    async def _answer(
        self, command_id: CommandId, traceparent: object, work: Work, place: Place
    ) -> None:
        with tracer().command(work.name, traceparent):
            try:
                await work.do(place)
            except Exception as error:
                self.refuse(command_id, dispatch.as_refusal(error))
