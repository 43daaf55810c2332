"""The connection by which a server hears of the others, and they of it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import psycopg
import structlog
from sqlalchemy import URL

from runwire.errors import StartupError
from runwire.store import keepalive
from runwire.store.earlier_servers import LATER_SERVER_LOCK, SERVER_LOCK
from runwire.store.notifications import CHANNEL
from runwire.store.postgres_engines import AWAY

log = structlog.get_logger()


class Session:
    """A server's one direct connection. It listens, and holds the lock that shows who is there.

    Servers share that lock, except that one with private checkpoints holds it `alone`.
    """

    def __init__(self, url: URL, alone: bool) -> None:
        self.alone = alone
        self._address = url.set(drivername="postgresql").render_as_string(hide_password=False)
        self._options = keepalive.on_client(url.query)
        self._connection: psycopg.AsyncConnection | None = None

    async def open(self) -> psycopg.AsyncConnection:
        connection = self._connection = await psycopg.AsyncConnection.connect(
            self._address, autocommit=True, **self._options
        )
        await connection.execute(keepalive.ON_SERVER)
        await connection.execute(f"SELECT pg_advisory_lock_shared({LATER_SERVER_LOCK})")
        function = "pg_try_advisory_lock" if self.alone else "pg_try_advisory_lock_shared"
        answer = await connection.execute(f"SELECT {function}({SERVER_LOCK})")
        if await answer.fetchone() != (True,):
            raise StartupError(
                "Another server is using this database, and memory or SQLite checkpoints cannot "
                "be shared. Give every server a postgresql:// or mongodb:// --checkpointer."
            )
        await connection.execute(f"LISTEN {CHANNEL}")
        return connection

    async def close(self) -> None:
        connection = self._connection
        self._connection = None
        if connection:
            await connection.close()

    async def listen(self) -> AsyncIterator[str]:
        while True:
            try:
                with suppress(*AWAY):
                    async for notification in (self._connection or await self.open()).notifies():
                        yield notification.payload
            except StartupError as error:
                log.error("database_contested", cause=str(error))
            await self.close()
            await asyncio.sleep(0.5)
