"""PostgreSQL, which many nodes share. Queries run in threads, so the loop never waits for it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import psycopg
import structlog
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url, text

from runwire.startup import StartupError
from runwire.store.database import Database, T, Unavailable
from runwire.store.migrations import migrate

log = structlog.get_logger()

_THREADS = 8
_CHANNEL = "runwire"
_MIGRATION_LOCK, _NODE_LOCK = 0x72756E01, 0x72756E02
_NOTIFY = text(f"SELECT pg_notify('{_CHANNEL}', :payload)")
# Without these, a server that vanishes holds a query for as long as TCP cares to wait.
_TIMEOUTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}
_AWAY = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # A former primary, after a failover.
)


class Postgres(Database):
    remote = True

    def __init__(self, engine: Engine, threads: ThreadPoolExecutor, direct: str, alone: bool):
        self.shared = not alone
        self._engine = engine
        self._reader = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._threads = threads
        self._direct = direct

    async def read(self, query: Callable[[Connection], T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, _transact, self._reader, query)

    async def write(self, query: Callable[[Connection], T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, _transact, self._engine, query)

    def write_blocking(self, query: Callable[[Connection], T]) -> T:
        return _transact(self._engine, query)

    def notify(self, sql: Connection, payload: str) -> None:
        sql.execute(_NOTIFY, {"payload": payload})

    async def listen(self) -> AsyncIterator[str]:
        while True:
            with suppress(*_AWAY):
                async with await _connect(self._direct) as connection:
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    async for notification in connection.notifies():
                        yield notification.payload
            await asyncio.sleep(0.5)


def _transact(engine: Engine, query: Callable[[Connection], T]) -> T:
    try:
        with engine.begin() as sql:
            return query(sql)
    except (exc.DBAPIError, psycopg.Error) as error:
        cause = getattr(error, "orig", error)
        if not isinstance(cause, _AWAY):
            raise
        log.warning("database_unavailable", cause=str(cause).partition("\n")[0])
        raise Unavailable(full=isinstance(cause, psycopg.errors.DiskFull)) from cause


async def _connect(address: str) -> psycopg.AsyncConnection:
    return await psycopg.AsyncConnection.connect(address, autocommit=True, **_TIMEOUTS)


@asynccontextmanager
async def open_postgres(
    url: URL, bus: str | None, alone: bool, patience: float
) -> AsyncIterator[Database]:
    direct = make_url(bus or url).set(drivername="postgresql").render_as_string(False)
    async with AsyncExitStack() as stack:
        engine = _engine(url, pooled=bus is not None, patience=patience)
        stack.callback(engine.dispose)
        threads = stack.enter_context(ThreadPoolExecutor(_THREADS, "runwire-database"))
        database = Postgres(engine, threads, direct, alone)
        try:
            await _join(await stack.enter_async_context(await _connect(direct)), alone)
            await database.write(_migrate)
        except (psycopg.Error, exc.DBAPIError, Unavailable) as error:
            cause = str(error.__cause__ or error).partition("\n")[0]
            shown = url.set(query={}).render_as_string()
            raise StartupError(f"The database {shown} cannot be opened: {cause}") from None
        yield database


def _engine(url: URL, *, pooled: bool, patience: float) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_size=_THREADS + 1,  # One more, so that leases are renewed however busy the rest are.
        # A transaction pooler would send a prepared statement to a server that lacks it.
        connect_args=_TIMEOUTS | ({"prepare_threshold": None} if pooled else {}),
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def limit_idle_transactions(connection: psycopg.Connection, _: object) -> None:
        """A frozen node must lose its row locks along with its leases."""
        connection.execute(f"SET idle_in_transaction_session_timeout = {int(patience * 1000)}")
        connection.commit()

    return engine


async def _join(connection: psycopg.AsyncConnection, alone: bool) -> None:
    """Take the lock that nodes share, or that one with private checkpoints holds alone."""
    function = "pg_try_advisory_lock" if alone else "pg_try_advisory_lock_shared"
    answer = await connection.execute(f"SELECT {function}({_NODE_LOCK})")
    if await answer.fetchone() != (True,):
        raise StartupError(
            "Another node is using this database, and memory or SQLite checkpoints cannot be "
            "shared. Give every node a postgresql:// or mongodb:// --checkpointer."
        )


def _migrate(sql: Connection) -> None:
    sql.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    sql.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    migrate(sql)
