"""The store's tables in SQLite."""

import asyncio
import json
import math
import sqlite3
from array import array
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from langgraph.store.base import BaseStore, Op, Result, TTLConfig
from langgraph.store.sqlite import SqliteStore

from runwire.graphs.memory_store.sql_store import open_sql_store
from runwire.graphs.memory_store.tables import parse_vectors
from runwire.graphs.storage import Storage
from runwire.store.database import Check
from runwire.store.sqlite_file import SqliteFile, open_sqlite_file

_RENEW_ON_REQUEST: TTLConfig = {"refresh_on_read": True}

_T = TypeVar("_T")


class _SqliteTables:
    """Used from one thread, since a search reads every vector under its prefix."""

    vector = "packed(?)"
    are_foreign = False  # Runwire names the file.

    def __init__(
        self, store: SqliteStore, thread: ThreadPoolExecutor, file: SqliteFile | None
    ) -> None:
        self._store = store
        self._thread = thread
        self._file = file

    async def batch(self, ops: Sequence[Op]) -> list[Result]:
        return await self._in_thread(lambda: self._store.batch(ops))

    async def flush(self) -> None:
        if self._file:
            await self._file.flush()

    async def execute(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        return await self._in_thread(lambda: self._store.conn.execute(statement, values).fetchall())

    def _in_thread(self, work: Callable[[], _T]) -> asyncio.Future[_T]:
        return asyncio.wrap_future(self._thread.submit(self._do, work))

    def _do(self, work: Callable[[], _T]) -> _T:
        if self._file is None:
            return work()
        changes = self._store.conn.total_changes
        result = self._file.run_blocking(work)
        if self._store.conn.total_changes != changes:
            self._file.erased()  # A put may have replaced an item, which deletes its text too.
        return result


@asynccontextmanager
async def open_sqlite_store(
    path: Path | None, storage: Storage
) -> AsyncIterator[tuple[BaseStore, dict[str, Check]]]:
    """Give the store, and its check for `/ready`. With no path, it is in memory."""
    async with AsyncExitStack() as stack:
        if path:
            file = await stack.enter_async_context(open_sqlite_file(path, "store"))
            connection = file.connection
        else:
            file = None
            connection = sqlite3.connect(":memory:", check_same_thread=False)
            stack.callback(connection.close)
        connection.isolation_level = None  # LangGraph begins its transactions itself.
        thread = stack.enter_context(ThreadPoolExecutor(1, "runwire-store"))
        # With foreign keys, an item's vectors are deleted along with it.
        connection.execute("PRAGMA foreign_keys=ON")
        store = SqliteStore(connection, ttl=_RENEW_ON_REQUEST)
        store.setup()
        if storage.embedder:
            store = _with_vectors(connection)
        async with open_sql_store(_SqliteTables(store, thread, file), storage) as opened:
            yield opened, {"store": file.check} if file else {}


def _with_vectors(connection: sqlite3.Connection) -> SqliteStore:
    """LangGraph's set-up would load sqlite-vec, which pyenv's Python, for one, cannot do.

    Its queries need one function of that extension, so that function is given in Python.
    """
    connection.create_function("vec_distance_cosine", 2, _cosine_distance, deterministic=True)
    connection.create_function("packed", 1, lambda text: array("f", json.loads(text)).tobytes())
    connection.executescript(SqliteStore.VECTOR_MIGRATIONS[0])
    store = SqliteStore(connection, index={"embed": parse_vectors}, ttl=_RENEW_ON_REQUEST)
    store.is_setup = True
    return store


def _cosine_distance(item: bytes, query: bytes) -> float:
    """By the law of cosines, because `math` has no dot product before Python 3.12."""
    one, a = _unpacked(item)
    other, b = _unpacked(query)
    return 1 - (a**2 + b**2 - math.dist(one, other) ** 2) / (2 * a * b)


@lru_cache(maxsize=2)  # A search compares every item with the same query.
def _unpacked(packed: bytes) -> tuple[tuple[float, ...], float]:
    """A vector, and its length."""
    vector = tuple(array("f", packed))
    return vector, math.hypot(*vector)
