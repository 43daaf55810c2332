"""PostgreSQL, which many servers share, on the async driver.

Queries are the same plain functions as on SQLite. SQLAlchemy runs each in a greenlet, which gives
way to the event loop whenever it waits for the database.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import psycopg
from sqlalchemy import URL, Connection, Engine, exc
from sqlalchemy.ext.asyncio import AsyncEngine

from runwire.errors import StartupError
from runwire.store import postgres_engines, trials
from runwire.store.database import Database, T, Unavailable
from runwire.store.earlier_servers import refuse_earlier_servers
from runwire.store.faults import Faults
from runwire.store.keyring import keyring_of, share_keyring
from runwire.store.migrations import migrate
from runwire.store.notifications import Carrier
from runwire.store.postgres_engines import AWAY, CONNECTIONS
from runwire.store.postgres_session import Session

_MIGRATION_LOCK = 0x72756E01
_PAST_A_LIMIT = "54"
"""The class of errors such as a key too long for its index. Trying again would never help."""
_FOR_THE_JOURNAL = 3
"""Connections that nothing else may take, so that slow queries stop no token and no start."""


class Postgres(Database):
    remote = True

    def __init__(self, engine: AsyncEngine, blocking: Engine, session: Session, begin: str) -> None:
        self.shared = not session.alone
        self.keyring = keyring_of(engine.dialect)
        share_keyring(blocking.dialect, self.keyring)
        self._engine = engine
        self._blocking = blocking
        self._begin = begin
        self._for_others = asyncio.Semaphore(CONNECTIONS - _FOR_THE_JOURNAL)
        self._queries: set[asyncio.Task[Any]] = set()
        self._unreachable_at = 0.0
        self._faults = Faults("database")

    async def read(self, query: Callable[[Connection], T]) -> T:
        """Once begun, a query outlives its caller. Cutting it off would cost a connection."""
        asked_at = time.monotonic()
        await self._for_others.acquire()
        # Queries that queued behind a time-out would otherwise each wait for one of their own.
        if self._unreachable_at > asked_at:
            self._for_others.release()
            raise Unavailable
        task = asyncio.create_task(self.write_group(query))
        self._queries.add(task)
        task.add_done_callback(self._finished)
        return await asyncio.shield(task)

    async def write(self, query: Callable[[Connection], T]) -> T:
        return await self.read(partial(self._in_transaction, query))

    async def write_group(self, query: Callable[[Connection], T]) -> T:
        with _keeping_cancellation(), self._noting_faults():
            async with self._engine.connect() as sql:
                return await sql.run_sync(query)

    def write_blocking(self, query: Callable[[Connection], T]) -> T:
        with self._noting_faults(), self._blocking.connect() as sql:
            return self._in_transaction(query, sql)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[psycopg.AsyncConnection]:
        """Lend one of the driver's own connections, in autocommit."""
        async with self._for_others:
            with _keeping_cancellation(), self._noting_faults():
                async with self._engine.connect() as sql:
                    lent: Any = (await sql.get_raw_connection()).driver_connection
                    try:
                        yield lent
                    finally:
                        if lent.closed:
                            await sql.invalidate()

    async def flush(self) -> None:
        """A commit has waited for the disk already."""

    def flush_blocking(self) -> None: ...

    def erased(self) -> None:
        """PostgreSQL's files are its own affair."""

    async def check(self) -> None:
        """Through the same connections as all queries, so it waits if they are all taken."""
        self._faults.require_no_refused_writes()
        await self.read(lambda sql: sql.exec_driver_sql(trials.WRITABLE).close())
        if self._faults.was_full:
            with suppress(exc.ProgrammingError):  # The role may not make temporary tables.
                await self.write(lambda sql: sql.exec_driver_sql(trials.ROOM).close())
            self._faults.was_full = False

    async def close(self) -> None:
        if self._queries:
            await asyncio.wait(self._queries, timeout=1)
        for task in self._queries:
            task.cancel()
        await asyncio.gather(*self._queries, return_exceptions=True)
        await self._engine.dispose()
        self._blocking.dispose()

    def _finished(self, query: asyncio.Task[Any]) -> None:
        self._queries.discard(query)
        self._for_others.release()
        if not query.cancelled():
            query.exception()  # If its caller has left, asyncio would log it as a fault.

    def _in_transaction(self, query: Callable[[Connection], T], sql: Connection) -> T:
        """Connections are in autocommit. If `query` raises, the pool rolls it back."""
        sql.exec_driver_sql(self._begin)
        result = query(sql)
        sql.commit()
        return result

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except exc.TimeoutError as error:  # Of the wait for a connection.
            raise self._faults.note(error, full=False) from error
        except (exc.DBAPIError, psycopg.Error) as error:
            cause: Any = getattr(error, "orig", error)
            if (cause.sqlstate or "").startswith(_PAST_A_LIMIT):
                raise
            # psycopg raises this when a pooler passes on PostgreSQL's shutdown notice as a result.
            closed_behind_pooler = type(cause) is psycopg.InternalError
            if not (isinstance(cause, AWAY) or closed_behind_pooler):
                raise
            if cause.sqlstate is None:
                self._unreachable_at = time.monotonic()
            full = isinstance(cause, psycopg.errors.DiskFull)
            raise self._faults.note(cause, full=full) from cause


@asynccontextmanager
async def open_postgres(
    url: URL, direct: URL | None, redis: Carrier | None, alone: bool, patience: float
) -> AsyncIterator[Database]:
    """`direct` is the database's own address, if `url` is that of a pooler."""
    async with AsyncExitStack() as stack:
        session = Session(direct or url, alone)
        stack.push_async_callback(session.close)
        with _opening(direct or url):
            await session.open(refuse_pooler=redis is not None and direct is None)
        await stack.enter_async_context(session.running())
        # A frozen server must lose its row locks, and so must a blocked event loop.
        begin = f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = {int(patience * 1000)}"
        engine, blocking = postgres_engines.create(url, behind_pooler=direct is not None)
        database = Postgres(engine, blocking, session, begin)
        database.carrier = redis or session
        stack.push_async_callback(database.close)
        with _opening(url):
            # Alembic keeps its state in globals, so it must not give way to another migration.
            await asyncio.to_thread(database.write_blocking, _migrate)
        yield database


@contextmanager
def _keeping_cancellation() -> Iterator[None]:
    """On Python 3.11, psycopg 3.2 drops a cancellation that comes together with a reply."""
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    yield
    if task.cancelling() > before:
        raise asyncio.CancelledError


@contextmanager
def _opening(url: URL) -> Iterator[None]:
    try:
        yield
    except (psycopg.Error, exc.DBAPIError, Unavailable) as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        where = {key: url.query[key] for key in ("host", "port") if key in url.query}
        shown = unquote(url.set(query=where).render_as_string())
        raise StartupError(f"The database {shown} cannot be opened: {cause}") from None


def _migrate(sql: Connection) -> None:
    sql.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    sql.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    refuse_earlier_servers(sql)
    migrate(sql)
