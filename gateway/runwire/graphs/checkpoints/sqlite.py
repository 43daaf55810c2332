"""Checkpoints in SQLite."""

import asyncio
import json
import sqlite3
from collections import deque
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory
from langgraph.checkpoint.sqlite import SqliteSaver
from sqlalchemy import make_url

from runwire.graphs.checkpoints.backend import Persistence
from runwire.graphs.checkpoints.headers import Header
from runwire.graphs.memory_store.sqlite import open_sqlite_store
from runwire.graphs.storage import Storage
from runwire.store.batches import Batch, in_batches
from runwire.store.database import Unavailable
from runwire.store.sqlite_file import SqliteFile, open_sqlite_file

_GATHER_SECONDS = 0.002
"""A task's writes are usually followed by their step's checkpoint, and one sync can serve both."""

_LARGE_BYTES = 512 * 1024
_NEWEST = """
    SELECT checkpoint_ns, checkpoint_id FROM checkpoints
    WHERE thread_id = :thread_id AND (:before IS NULL OR checkpoint_id < :before)
    ORDER BY checkpoint_id DESC LIMIT :limit
"""
_HEADER = """
    SELECT checkpoint_id, length(checkpoint), metadata, checkpoint_ns, parent_checkpoint_id
    FROM checkpoints WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?
"""
_ONE = "thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
_READS_PER_DELETE = 4
"""How many bytes are read in the time that it takes to delete one."""


class _LeavesAsStored:
    """Stands in for a serializer."""

    size = 0

    def loads_typed(self, stored: tuple[str, bytes]) -> tuple[str, bytes]:
        self.size += len(stored[1])
        return stored


class LoopSaver(SqliteSaver):
    """LangGraph's sync saver, called on the event loop.

    Its async one takes turns with a thread four times for each write, all under one lock. Each turn
    waits for a pass of the loop, so on a busy server a run's first checkpoints would take seconds.

    A write returns once it is on disk, as on PostgreSQL. The log is another file, which may reach
    the disk at any moment, and so must never be told of a checkpoint that a power cut could take.
    """

    def __init__(self, file: SqliteFile) -> None:
        super().__init__(file.connection)
        self._file = file

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        reader = copy(self)
        reader.serde = stored = _LeavesAsStored()  # type: ignore[assignment]
        saved = await self._file.run(partial(reader.get_tuple, config))
        if saved is None:
            return None
        if stored.size > _LARGE_BYTES:  # Thousands of messages take tenths of a second to revive.
            return await asyncio.to_thread(self._revived, saved)
        return self._revived(saved)

    def _revived(self, saved: Any) -> CheckpointTuple:
        load = self.serde.loads_typed
        writes = [(task_id, key, load(value)) for task_id, key, value in saved.pending_writes]
        return CheckpointTuple(
            saved.config, load(saved.checkpoint), saved.metadata, saved.parent_config, writes
        )

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        # Whole, since it holds a lock while it yields.
        for saved in await self._file.run(lambda: [*self.list(config, **query)]):
            yield saved

    async def aput(self, *checkpoint: Any, **named: Any) -> RunnableConfig:
        stored = await self._file.run(partial(self.put, *checkpoint, **named))
        await self._file.flush()
        return stored

    async def aput_writes(self, *writes: Any, **named: Any) -> None:
        await self._file.run(partial(self.put_writes, *writes, **named))
        await asyncio.sleep(_GATHER_SECONDS)
        await self._file.flush()

    async def headers(self, thread_id: str, before: str | None, limit: int) -> list[Header]:
        wanted = {"thread_id": thread_id, "before": before, "limit": limit}
        left = deque(await self._file.run(lambda: self.conn.execute(_NEWEST, wanted).fetchall()))
        found = []

        def read_some() -> bool:
            """To reach a row's metadata, SQLite goes through all the pages of its state."""
            batch = Batch()
            while left and not batch.is_full:
                rows = self.conn.execute(_HEADER, (thread_id, *left.popleft()))
                for id_, size, metadata, ns, parent_id in rows:
                    found.append(Header(id_, json.loads(metadata or "{}"), ns, parent_id))
                    batch.add(size // _READS_PER_DELETE)
            return bool(left)

        await in_batches(partial(self._file.run, read_some))
        return found

    async def adelete_thread(self, thread_id: str) -> None:
        for table, blob in (("checkpoints", "checkpoint"), ("writes", "value")):
            deleting = partial(self._delete_some, table, blob, thread_id)
            await in_batches(partial(self._file.run, deleting))
        self._file.erased()
        await self._file.flush()

    async def erase(self, thread_id: str, doomed: Collection[Header]) -> None:
        left = deque((thread_id, header.ns, header.id) for header in doomed)

        def erase_some() -> bool:
            batch = Batch()
            with self.cursor() as cursor:
                while left and not batch.is_full:
                    place = left.popleft()
                    sizes = f"SELECT length(checkpoint) FROM checkpoints WHERE {_ONE}"
                    batch.add(sum(size for (size,) in cursor.execute(sizes, place).fetchall()))
                    for table in ("writes", "checkpoints"):
                        cursor.execute(f"DELETE FROM {table} WHERE {_ONE}", place)
            return bool(left)

        await in_batches(partial(self._file.run, erase_some))
        self._file.erased()
        await self._file.flush()

    async def aget_delta_channel_history(self, **query: Any) -> Mapping[str, DeltaChannelHistory]:
        return await self._file.run(partial(self.get_delta_channel_history, **query))

    def _delete_some(self, table: str, blob: str, thread_id: str) -> bool:
        """Return whether there may be more."""
        batch = Batch()
        with self.cursor() as cursor:
            sizes = f"SELECT rowid, ifnull(length({blob}), 0) FROM {table} WHERE thread_id = ?"
            rows = [(rowid,) for rowid in batch.take(cursor.execute(sizes, [thread_id]))]
            cursor.executemany(f"DELETE FROM {table} WHERE rowid = ?", rows)
        return batch.is_full


@asynccontextmanager
async def open_sqlite(url: str, database: str, storage: Storage) -> AsyncIterator[Persistence]:
    checkpoints, memories = files_of(url, database)
    try:
        async with (
            open_sqlite_file(checkpoints, "checkpointer") as file,
            open_sqlite_store(memories, storage) as (store, checks),
        ):
            saver = LoopSaver(file)
            await file.run(saver.setup)
            checks["checkpointer"] = file.check
            yield Persistence(saver, store, transient=(Unavailable,), checks=checks)
    except sqlite3.Error as error:
        error.args = (f"{checkpoints}: {error}",)
        raise


def files_of(url: str, database: str) -> tuple[Path, Path]:
    """A file each, apart from the database, so that none waits for another's write lock."""
    named = _path(url)
    named.parent.mkdir(parents=True, exist_ok=True)
    shared = database.startswith("sqlite") and named == _path(database)
    return named.with_suffix(".checkpoints.db") if shared else named, named.with_suffix(".store.db")


def _path(url: str) -> Path:
    name = make_url(url).database
    if not name or name == ":memory:":
        raise ValueError("the URL names no file. Write sqlite:///path, or use memory://")
    return Path(name).expanduser().resolve()
