"""The embedded database: one process, held by a file lock.

Queries run on the event loop. They take microseconds, where a writer thread would wait for the
GIL on every row and so multiply the delay of each token.
"""

import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, StaticPool, create_engine
from sqlalchemy.exc import DBAPIError

from runwire.errors import StartupError
from runwire.store import log, power_cuts
from runwire.store.database import Database, T, Unavailable
from runwire.store.keyring import keyring_of
from runwire.store.migrations import migrate
from runwire.store.sqlite_file import SqliteFile, open_sqlite_file


class Sqlite(Database):
    shared = False
    remote = False

    def __init__(self, sql: Connection, file: SqliteFile) -> None:
        self.keyring = keyring_of(sql.dialect)
        self._sql = sql
        self._file = file

    async def read(self, query: Callable[[Connection], T]) -> T:
        return await self._file.run(partial(self._transact, query))

    async def write(self, query: Callable[[Connection], T]) -> T:
        return await self._file.run(partial(self._transact, query))

    write_group = write

    def write_blocking(self, query: Callable[[Connection], T]) -> T:
        return self._file.run_blocking(partial(self._transact, query))

    async def flush(self) -> None:
        await self._file.flush()

    def flush_blocking(self) -> None:
        self._file.flush_blocking()

    def erased(self) -> None:
        self._file.erased()

    async def check(self) -> None:
        await self._file.check()

    def _transact(self, query: Callable[[Connection], T]) -> T:
        with self._sql.begin():
            return query(self._sql)


@asynccontextmanager
async def open_sqlite(url: URL) -> AsyncIterator[Database]:
    path = _path(url)
    async with AsyncExitStack() as stack:
        try:
            database = await _open(path, stack)
        except Timeout:
            raise StartupError(
                f"Another Runwire process is using {path}. Stop it, or choose another --database. "
                "Several processes can share only PostgreSQL."
            ) from None
        except (OSError, DBAPIError, sqlite3.Error, Unavailable) as error:
            cause = error.__cause__ or error
            raise StartupError(f"The database {path} cannot be opened: {cause}") from None
        yield database


def _path(url: URL) -> Path:
    if url.database in (None, "", ":memory:"):
        raise StartupError("The database needs a file, as in sqlite:///.runwire/runwire.db.")
    return Path(str(url.database)).expanduser().resolve()


async def _open(path: Path, stack: AsyncExitStack) -> Sqlite:
    path.parent.mkdir(parents=True, exist_ok=True)
    stack.enter_context(FileLock(f"{path}.lock", blocking=False))
    file = await stack.enter_async_context(open_sqlite_file(path, "database"))
    engine = create_engine(
        "sqlite://", creator=lambda: file.connection, poolclass=StaticPool, hide_parameters=True
    )
    sql = stack.enter_context(await file.run(engine.connect))
    database = Sqlite(sql, file)
    await database.write(_migrate)
    if power_cuts.may_have_lost_writes(path):
        await database.write(log.leave_gaps)
    await stack.enter_async_context(power_cuts.in_use(path, file))
    return database


def _migrate(sql: Connection) -> None:
    sql.exec_driver_sql("BEGIN")  # The driver would otherwise commit each statement by itself.
    migrate(sql)
