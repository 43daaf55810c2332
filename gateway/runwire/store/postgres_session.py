"""The connection by which a server hears of the others, and they of it."""

import asyncio

import psycopg
import structlog
from sqlalchemy import URL

from runwire.errors import StartupError
from runwire.store import keepalive
from runwire.store.addresses import shown
from runwire.store.earlier_servers import LATER_SERVER_LOCK, SERVER_LOCK
from runwire.store.notifications import Carrier

log = structlog.get_logger()


class Session(Carrier):
    """A server's one direct connection. It listens, and holds the lock that shows who is there.

    Servers share that lock, except that one with private checkpoints holds it `alone`.
    """

    is_transactional = True

    def __init__(self, url: URL, alone: bool) -> None:
        self.alone = alone
        self._address = url.set(drivername="postgresql").render_as_string(hide_password=False)
        self._options = keepalive.on_client(url.query)
        self._connection: psycopg.AsyncConnection | None = None
        super().__init__(shown(self._address))

    async def open(self, *, refuse_pooler: bool = False) -> psycopg.AsyncConnection:
        connection = self._connection = await psycopg.AsyncConnection.connect(
            self._address, autocommit=True, prepare_threshold=None, **self._options
        )
        if refuse_pooler and await _is_pooled(connection):
            raise StartupError(
                "The --database seems to be a connection pooler, where a server cannot hold its "
                "lock. Beside Redis, give the database's direct address as a second --bus."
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
        connection.add_notify_handler(lambda each: self._receive(each.channel, each.payload))
        return connection

    async def close(self) -> None:
        connection = self._connection
        self._connection = None
        if connection:
            await connection.close()

    async def _serve(self) -> None:
        try:
            connection = self._connection or await self.open()
            self._note_working()
            while not self._is_closed:
                await self._change_channels(connection)
                await self._receive_some(connection)
        except StartupError as error:
            log.error("database_contested", cause=str(error))
        finally:
            await self.close()

    async def _change_channels(self, connection: psycopg.AsyncConnection) -> None:
        added, dropped = self._take_changes()
        statements = [*map("UNLISTEN {}".format, dropped), *map("LISTEN {}".format, added)]
        if statements:
            await connection.execute(";".join(statements))
        if self.receiver:
            for channel in added:
                self.receiver.listening(channel)

    async def _receive_some(self, connection: psycopg.AsyncConnection) -> None:
        """Not with the driver's `notifies`, which keeps the connection from any other use."""
        while notification := connection.pgconn.notifies():
            self._receive(notification.relname.decode(), notification.extra)
        loop = asyncio.get_running_loop()
        socket = connection.fileno()
        loop.add_reader(socket, self._stirred.set)
        try:
            await self._stirred.wait()
        finally:
            loop.remove_reader(socket)
        connection.pgconn.consume_input()

    def _receive(self, channel: str, payload: str | bytes) -> None:
        if self.receiver:
            self.receiver.receive(channel, payload)


async def _is_pooled(connection: psycopg.AsyncConnection) -> bool:
    """A pooler greets its client with a process id of its own making."""
    answer = await connection.execute("SELECT pg_backend_pid()")
    return await answer.fetchone() != (connection.info.backend_pid,)
