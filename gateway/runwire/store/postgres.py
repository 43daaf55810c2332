"""PostgreSQL, which many servers share. Queries run in threads, so the loop never waits for it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import psycopg
import structlog
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc

from runwire.errors import StartupError
from runwire.store import keepalive, trials
from runwire.store.database import Database, T, Unavailable
from runwire.store.faults import Faults
from runwire.store.migrations import migrate
from runwire.store.prepared import driver

log = structlog.get_logger()

_THREADS = 8
_CHANNEL = "runwire"
_MIGRATION_LOCK = 0x72756E01
_SERVER_LOCK = 0x72756E02
_NOTIFY = f"SELECT pg_notify('{_CHANNEL}', %s)"
_AWAY = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # A former primary, after a failover.
)


class Postgres(Database):
    remote = True

    def __init__(
        self, reader: Engine, writer: Engine, threads: ThreadPoolExecutor, session: "_Session"
    ) -> None:
        self.shared = not session.alone
        self._reader = reader
        self._writer = writer
        self._threads = threads
        self._session = session
        self._unreachable_at = 0.0
        self._faults = Faults("database")

    async def read(self, query: Callable[[Connection], T]) -> T:
        return await self._in_thread(self._reader, query)

    async def write(self, query: Callable[[Connection], T]) -> T:
        return await self._in_thread(self._writer, query)

    def write_blocking(self, query: Callable[[Connection], T]) -> T:
        return self._transact(self._writer, query, time.monotonic())

    async def flush(self) -> None:
        """A commit has waited for the disk already."""

    def flush_blocking(self) -> None: ...

    def erased(self) -> None:
        """PostgreSQL's files are its own affair."""

    async def check(self) -> None:
        """Through the same threads as all queries, so it waits if they are all taken."""
        self._faults.require_no_refused_writes()
        await self.read(lambda sql: sql.exec_driver_sql(trials.WRITABLE).close())
        if self._faults.was_full:
            with suppress(exc.ProgrammingError):  # The role may not make temporary tables.
                await self.write(lambda sql: sql.exec_driver_sql(trials.ROOM).close())
            self._faults.was_full = False

    def notify(self, sql: Connection, payload: str) -> None:
        driver(sql).execute(_NOTIFY, [payload])

    def listen(self) -> AsyncIterator[str]:
        return self._session.listen()

    def _in_thread(self, engine: Engine, query: Callable[[Connection], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._threads, self._transact, engine, query, time.monotonic())

    def _transact(self, engine: Engine, query: Callable[[Connection], T], asked_at: float) -> T:
        # Queries that queued behind a time-out would otherwise each wait for one of their own.
        if self._unreachable_at > asked_at:
            raise Unavailable
        try:
            with engine.begin() as sql:
                return query(sql)
        except (exc.DBAPIError, psycopg.Error) as error:
            cause: Any = getattr(error, "orig", error)
            # psycopg raises this when a pooler passes on PostgreSQL's shutdown notice as a result.
            closed_behind_pooler = type(cause) is psycopg.InternalError
            if not (isinstance(cause, _AWAY) or closed_behind_pooler):
                raise
            if cause.sqlstate is None:
                self._unreachable_at = time.monotonic()
            full = isinstance(cause, psycopg.errors.DiskFull)
            raise self._faults.note(cause, full=full) from cause


class _Session:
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
        function = "pg_try_advisory_lock" if self.alone else "pg_try_advisory_lock_shared"
        answer = await connection.execute(f"SELECT {function}({_SERVER_LOCK})")
        if await answer.fetchone() != (True,):
            raise StartupError(
                "Another server is using this database, and memory or SQLite checkpoints cannot "
                "be shared. Give every server a postgresql:// or mongodb:// --checkpointer."
            )
        await connection.execute(f"LISTEN {_CHANNEL}")
        return connection

    async def close(self) -> None:
        connection = self._connection
        self._connection = None
        if connection:
            await connection.close()

    async def listen(self) -> AsyncIterator[str]:
        while True:
            try:
                with suppress(*_AWAY):
                    async for notification in (self._connection or await self.open()).notifies():
                        yield notification.payload
            except StartupError as error:
                log.error("database_contested", cause=str(error))
            await self.close()
            await asyncio.sleep(0.5)


@asynccontextmanager
async def open_postgres(
    url: URL, bus: URL | None, alone: bool, patience: float
) -> AsyncIterator[Database]:
    async with AsyncExitStack() as stack:
        session = _Session(bus or url, alone)
        stack.push_async_callback(session.close)
        with _opening(bus or url):
            await session.open()
        reader, writer = _engines(url, pooled=bus is not None, patience=patience)
        stack.callback(writer.dispose)
        threads = stack.enter_context(ThreadPoolExecutor(_THREADS, "runwire-database"))
        database = Postgres(reader, writer, threads, session)
        with _opening(url):
            await database.write(_migrate)
        yield database


@contextmanager
def _opening(url: URL) -> Iterator[None]:
    try:
        yield
    except (psycopg.Error, exc.DBAPIError, Unavailable) as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        where = {key: url.query[key] for key in ("host", "port") if key in url.query}
        shown = unquote(url.set(query=where).render_as_string())
        raise StartupError(f"The database {shown} cannot be opened: {cause}") from None


def _engines(url: URL, *, pooled: bool, patience: float) -> tuple[Engine, Engine]:
    """One for reading and one for writing, over the same connections."""
    options = keepalive.on_client(url.query)
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_size=_THREADS + 1,  # One more, so that leases are renewed however busy the rest are.
        # A transaction pooler would send a prepared statement to a session that lacks it.
        connect_args=options | ({"prepare_threshold": None} if pooled else {}),
        hide_parameters=True,
    )
    reader = engine.execution_options(isolation_level="AUTOCOMMIT")
    writer = engine
    # A frozen server must lose its row locks along with its leases.
    limit = f"idle_in_transaction_session_timeout = {int(patience * 1000)}"

    def limit_session(connection: psycopg.Connection, _: object) -> None:
        connection.execute(f"SET {limit}; {keepalive.ON_SERVER}")
        connection.commit()

    if pooled:  # There a session lasts for one transaction, and then serves someone else.
        writer = engine.execution_options()
        event.listen(writer, "begin", lambda sql: sql.exec_driver_sql(f"SET LOCAL {limit}"))
    else:
        event.listen(engine, "connect", limit_session)
    return reader, writer


def _migrate(sql: Connection) -> None:
    sql.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    sql.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    migrate(sql)
