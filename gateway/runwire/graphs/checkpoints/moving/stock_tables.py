"""The stock checkpointer's tables that go with a database: in a file beside it, or inside it.

Each method takes a connection to Runwire's database, so that on PostgreSQL both sides of a move
are in one transaction.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import URL, Connection, NullPool, create_engine, exc, inspect, text

from runwire.errors import StartupError
from runwire.store import moves
from runwire.store.batches import BATCH_ROWS
from runwire.store.database import Database

_IN_NS = "thread_id = :thread_id AND checkpoint_ns = :ns"
_ONE = f"{_IN_NS} AND checkpoint_id = :id"
_AFTER = """
    SELECT thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, CAST(metadata AS text)
    FROM checkpoints WHERE thread_id = :thread_id AND (checkpoint_ns, checkpoint_id) > (:ns, :id)
    ORDER BY checkpoint_ns, checkpoint_id LIMIT 20
"""


class Serialized(NamedTuple):
    """What a serializer's `dumps_typed` gave."""

    kind: str
    data: bytes


class Entry(NamedTuple):
    """A checkpoint, without its state."""

    thread_id: str
    ns: str
    id: str
    parent_id: str | None
    metadata: dict[str, Any]


class StockWrite(NamedTuple):
    task_id: str
    task_path: str
    position: int
    channel: str
    value: Serialized


class StockTables(ABC):
    def __init__(self) -> None:
        self.thread_ids: set[str] = set()
        """Those of Runwire's threads that are still to be moved from here."""

    def entries(self, sql: Connection, thread_id: str, ns: str, after: str) -> list[Entry]:
        """A thread's next few checkpoints, in order of namespace and id."""
        rows = self._select(sql, _AFTER, {"thread_id": thread_id, "ns": ns, "id": after})
        return [Entry._make((*row[:4], json.loads(row[4] or "{}"))) for row in rows]

    def has(self, sql: Connection, thread_id: str, checkpoint_id: str) -> bool:
        where = {"thread_id": thread_id, "ns": "", "id": checkpoint_id}
        return bool(self._select(sql, f"SELECT 1 FROM checkpoints WHERE {_ONE}", where))

    def writes(self, sql: Connection, entry: Entry) -> list[StockWrite]:
        rows = self._select(sql, f"{self._writes_query()} WHERE {_ONE}", entry._asdict())
        return [StockWrite._make((*row[:4], Serialized(*row[4:]))) for row in rows]

    @abstractmethod
    def checkpoint(self, sql: Connection, entry: Entry) -> Serialized | dict[str, Any]:
        """Serialized either as a whole, or value by value."""

    @abstractmethod
    def erase_some(self, sql: Connection, thread_id: str) -> bool:
        """Return whether more may be left. Checkpoints go first, so that none is left in part."""

    def finish(self) -> None:
        """Every thread has been moved."""
        self.thread_ids = set()

    @abstractmethod
    def _writes_query(self) -> str: ...

    def _select(self, sql: Connection, query: str, values: dict[str, Any]) -> list[Any]:
        return [*sql.execute(text(query), values)]


class _InPostgres(StockTables):
    _TABLES = ("checkpoints", "checkpoint_writes", "checkpoint_blobs")
    _BLOBS = f"""
        SELECT channel, type, blob FROM json_each_text(CAST(:versions AS json)), LATERAL (
            SELECT * FROM checkpoint_blobs
            WHERE {_IN_NS} AND channel = key AND version = value AND type <> 'empty' LIMIT 1
        ) AS found
    """

    def find_threads(self, sql: Connection) -> None:
        """Tables that this role may not read are another application's."""
        for table in self._TABLES:
            if not sql.scalar(
                text(f"SELECT has_table_privilege(to_regclass('{table}'), 'SELECT')")
            ):
                return
        query = "SELECT id FROM runwire_threads WHERE id IN (SELECT thread_id FROM checkpoints)"
        is_stock = "checkpoint_ns" in _columns(sql, "checkpoints")
        self.thread_ids = moves.due(sql, sql.scalars(text(query)).all() if is_stock else [])

    def checkpoint(self, sql: Connection, entry: Entry) -> dict[str, Any]:
        query = f"SELECT CAST(checkpoint AS text) FROM checkpoints WHERE {_ONE}"
        [[stored]] = self._select(sql, query, entry._asdict())
        checkpoint: dict[str, Any] = json.loads(stored, parse_int=_number)
        wanted = entry._asdict() | {"versions": json.dumps(checkpoint["channel_versions"])}
        blobs = {row[0]: Serialized(*row[1:]) for row in self._select(sql, self._BLOBS, wanted)}
        return checkpoint | {"channel_values": (checkpoint.get("channel_values") or {}) | blobs}

    def erase_some(self, sql: Connection, thread_id: str) -> bool:
        return any(_delete_some(sql, table, "ctid", thread_id) for table in self._TABLES)

    def _writes_query(self) -> str:
        return "SELECT task_id, task_path, idx, channel, type, blob FROM checkpoint_writes"


class _InFile(StockTables):
    _TABLES = ("checkpoints", "writes")

    def __init__(self, path: Path, file: Connection) -> None:
        super().__init__()
        self._path = path
        self._file = file
        self._task_path = "''"

    def find_threads(self, sql: Connection) -> None:
        with self._file.begin():
            if not set(self._TABLES) <= set(inspect(self._file).get_table_names()):
                return
            if "task_path" in _columns(self._file, "writes"):
                self._task_path = "task_path"
            self._file.exec_driver_sql("PRAGMA secure_delete = ON").close()
        query = "SELECT thread_id FROM checkpoints UNION SELECT thread_id FROM writes"
        self.thread_ids = moves.due(sql, [row[0] for row in self._select(sql, query, {})])

    def checkpoint(self, sql: Connection, entry: Entry) -> Serialized:
        query = f"SELECT type, checkpoint FROM checkpoints WHERE {_ONE}"
        return Serialized(*self._select(sql, query, entry._asdict())[0])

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

    def _writes_query(self) -> str:
        return f"SELECT task_id, {self._task_path}, idx, channel, type, value FROM writes"

    def _select(self, sql: Connection, query: str, values: dict[str, Any]) -> list[Any]:
        with self._file.begin():
            return super()._select(self._file, query, values)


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


def _columns(sql: Connection, table: str) -> list[str]:
    with sql.exec_driver_sql(f"SELECT * FROM {table} LIMIT 0") as result:
        return [*result.keys()]


def _delete_some(sql: Connection, table: str, key: str, thread_id: str) -> bool:
    some = f"SELECT {key} FROM {table} WHERE thread_id = :thread_id LIMIT {BATCH_ROWS}"
    deleting = text(f"DELETE FROM {table} WHERE {key} IN ({some})")
    return sql.execute(deleting, {"thread_id": thread_id}).rowcount == BATCH_ROWS


def _number(digits: str) -> int | float:
    """JSONB gives a large float back as an integer."""
    number = int(digits)
    return number if -(2**63) <= number < 2**64 else float(digits)
