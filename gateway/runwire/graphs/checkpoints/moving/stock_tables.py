"""The stock checkpointer's tables that go with a database: in a file beside it, or inside it.

Each method takes a connection to Runwire's database, so that on PostgreSQL both sides of a move
are in one transaction.
"""

from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, NullPool, create_engine, exc, inspect, text

from runwire.errors import StartupError
from runwire.graphs.checkpoints.moving.stock_reading import (
    FileReader,
    PostgresReader,
    StockReader,
    columns_of,
)
from runwire.store import moves
from runwire.store.batches import BATCH_ROWS
from runwire.store.database import Database


class StockTables(StockReader):
    def __init__(self) -> None:
        self.thread_ids: set[str] = set()
        """Those of Runwire's threads that are still to be moved from here."""

    @abstractmethod
    def erase_some(self, sql: Connection, thread_id: str) -> bool:
        """Return whether more may be left. Checkpoints go first, so that none is left in part."""

    def finish(self) -> None:
        """Every thread has been moved."""
        self.thread_ids = set()


class _InPostgres(PostgresReader, StockTables):
    _TABLES = ("checkpoints", "checkpoint_writes", "checkpoint_blobs")

    def find_threads(self, sql: Connection) -> None:
        """Tables that this role may not read are another application's."""
        for table in self._TABLES:
            if not sql.scalar(
                text(f"SELECT has_table_privilege(to_regclass('{table}'), 'SELECT')")
            ):
                return
        query = "SELECT id FROM runwire_threads WHERE id IN (SELECT thread_id FROM checkpoints)"
        is_stock = "checkpoint_ns" in columns_of(sql, "checkpoints")
        self.learn_format(sql)
        self.thread_ids = moves.due(sql, sql.scalars(text(query)).all() if is_stock else [])

    def erase_some(self, sql: Connection, thread_id: str) -> bool:
        return any(_delete_some(sql, table, "ctid", thread_id) for table in self._TABLES)


class _InFile(FileReader, StockTables):
    _TABLES = ("checkpoints", "writes")

    def __init__(self, path: Path, file: Connection) -> None:
        super().__init__(file)
        self._path = path

    def find_threads(self, sql: Connection) -> None:
        with self._file.begin():
            if not set(self._TABLES) <= set(inspect(self._file).get_table_names()):
                return
            self.learn_format(self._file)
            self._file.exec_driver_sql("PRAGMA secure_delete = ON").close()
        query = "SELECT thread_id FROM checkpoints UNION SELECT thread_id FROM writes"
        self.thread_ids = moves.due(sql, [row[0] for row in self._select(sql, query, {})])

    def erase_some(self, sql: Connection, thread_id: str) -> bool:
        with self._file.begin():
            return any(_delete_some(self._file, each, "rowid", thread_id) for each in self._TABLES)

    def finish(self) -> None:
        """Remove the file, unless another application has rows in it or has it open."""
        super().finish()
        run = self._file.exec_driver_sql
        with suppress(exc.OperationalError), self._file.begin():
            run("PRAGMA busy_timeout = 0").close()
            run("PRAGMA wal_checkpoint(TRUNCATE)").close()
            tables = inspect(self._file).get_table_names()
            is_empty = set(tables) <= set(self._TABLES) and not any(
                run(f"SELECT 1 FROM {table} LIMIT 1").first() for table in tables
            )
            # Only a file's sole user can take it out of WAL mode.
            if is_empty and run("PRAGMA journal_mode = DELETE").scalar() == "delete":
                self._path.unlink()
        self._file.close()


@asynccontextmanager
async def open_stock_tables(
    database: Database, path: Path | None
) -> AsyncIterator[StockTables | None]:
    """`path` is where a SQLite database's file of checkpoints would be. Raises StartupError."""
    if path is None:
        inside = _InPostgres()
        await database.read(inside.find_threads)
        yield inside
    elif path.exists():  # noqa: ASYNC240
        url = URL.create("sqlite", database=str(path))
        with create_engine(url, poolclass=NullPool, hide_parameters=True).connect() as file:
            beside = _InFile(path, file)
            try:
                await database.read(beside.find_threads)
            except exc.DBAPIError as error:
                raise StartupError(
                    f"The checkpoints in {path} cannot be read: {error.orig}"
                ) from None
            yield beside
    else:
        yield None


def _delete_some(sql: Connection, table: str, key: str, thread_id: str) -> bool:
    some = f"SELECT {key} FROM {table} WHERE thread_id = :thread_id LIMIT {BATCH_ROWS}"
    deleting = text(f"DELETE FROM {table} WHERE {key} IN ({some})")
    return sql.execute(deleting, {"thread_id": thread_id}).rowcount == BATCH_ROWS
