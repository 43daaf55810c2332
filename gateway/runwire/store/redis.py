"""Notifications through Redis or Valkey, which spares PostgreSQL the lock that `NOTIFY` takes.

Nothing is stored there, and no commit waits for it. One connection listens and another publishes.
If either fails both are made again, and what was not confirmed is published then.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis.asyncio import Connection, ConnectionPool
from redis.asyncio.connection import parse_url
from redis.exceptions import AuthenticationError, RedisError, ResponseError

from runwire.errors import StartupError
from runwire.store.addresses import shown
from runwire.store.notifications import Carrier, Notification

_PING_SECONDS = 3
_CONNECT_SECONDS = 3
_SILENT_SECONDS = 10
"""A connection that answers no ping for so long is lost, though nothing has closed it."""
_OPTIONS: dict[str, Any] = {"protocol": 2, "decode_responses": False, "socket_timeout": None}
"""The library's own time-out uses `wait_for`, which on Python 3.11 can swallow a cancellation."""
_BACKLOG = 10_000
"""Notifications that are kept while Redis is away. Older ones are left to the poll."""


class Redis(Carrier):
    is_transactional = False

    def __init__(self, url: str) -> None:
        super().__init__(shown(url))
        self._pool = ConnectionPool(**{**parse_url(url), **_OPTIONS})
        # Channels are common to all of a Redis's databases, unless they are told apart here.
        self._prefix = f"{self._pool.connection_kwargs.get('db', 0)}:"
        self._backlog: deque[Notification] = deque(maxlen=_BACKLOG)
        self._has_backlog = asyncio.Event()

    def publish(self, notifications: Sequence[Notification]) -> None:
        if notifications:
            self._backlog += notifications
            self._has_backlog.set()

    async def check(self) -> None:
        async with self._connected() as connection:
            await _ask(connection, [("PING",)])

    async def flush(self) -> None:
        """For a server that stops: others must hear of the legs that it has handed over."""
        if self._backlog:
            with suppress(RedisError, OSError):
                async with asyncio.timeout(1), self._connected() as connection:
                    await self._send_backlog(connection)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Connection]:
        connection = self._pool.make_connection()  # type: ignore[no-untyped-call]
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await connection.connect()
            yield connection
        finally:
            await connection.disconnect(nowait=True)

    async def _serve(self) -> None:
        async with (
            self._connected() as listening,
            self._connected() as publishing,
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(self._change_channels(listening))
            tasks.create_task(self._receive(listening))
            tasks.create_task(self._keep_publishing(publishing))

    async def _change_channels(self, connection: Connection) -> None:
        while True:
            added, dropped = self._take_changes()
            for command, channels in (("UNSUBSCRIBE", dropped), ("SUBSCRIBE", added)):
                if channels:
                    await connection.send_command(command, *(self._prefix + c for c in channels))
            if not await _comes_soon(self._stirred):
                await connection.send_command("PING")

    async def _receive(self, connection: Connection) -> None:
        while True:
            async with asyncio.timeout(_SILENT_SECONDS):
                message = await connection.read_response()
            match message:
                case [b"subscribe", channel, _] if self.receiver:
                    self._note_working()
                    self.receiver.listening(channel.decode().removeprefix(self._prefix))
                case [b"message", channel, payload] if self.receiver:
                    self.receiver.receive(channel.decode().removeprefix(self._prefix), payload)

    async def _keep_publishing(self, connection: Connection) -> None:
        while True:
            self._has_backlog.clear()
            await self._send_backlog(connection)
            if not await _comes_soon(self._has_backlog):
                await _ask(connection, [("PING",)])

    async def _send_backlog(self, connection: Connection) -> None:
        taken, self._backlog = self._backlog, deque(maxlen=_BACKLOG)
        try:
            await _ask(
                connection, [("PUBLISH", self._prefix + n.channel, n.payload) for n in taken]
            )
        except BaseException:
            taken += self._backlog
            self._backlog = taken
            raise


async def _ask(connection: Connection, commands: Sequence[tuple[Any, ...]]) -> None:
    """All in one round trip."""
    if commands:
        async with asyncio.timeout(_SILENT_SECONDS):
            await connection.send_packed_command(connection.pack_commands(commands))
            for _ in commands:
                await connection.read_response()


async def _comes_soon(event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(_PING_SECONDS):
            await event.wait()
    return event.is_set()


@asynccontextmanager
async def open_redis(url: str) -> AsyncIterator[Carrier]:
    """A Redis that is away stops no server from starting. One that refuses it does."""
    try:
        redis = Redis(url)
        await redis.check()
    except (ValueError, TypeError):
        raise StartupError(
            "The bus's URL cannot be read. Use redis://:password@host:6379."
        ) from None
    except (AuthenticationError, ResponseError) as error:
        raise StartupError(f"The bus {shown(url)} cannot be opened: {error}") from None
    except (RedisError, OSError):
        pass  # It is logged when the next attempt fails.
    try:
        async with redis.running():
            yield redis
    finally:
        await redis.flush()
