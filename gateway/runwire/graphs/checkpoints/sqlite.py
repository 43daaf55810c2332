"""Checkpoints in SQLite."""

import json
import sqlite3
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory
from langgraph.checkpoint.sqlite import SqliteSaver
from sqlalchemy import make_url

from runwire.graphs.checkpoints.backend import Persistence
from runwire.graphs.checkpoints.headers import Header
from runwire.graphs.memory_store.sqlite import open_sqlite_store
from runwire.graphs.sqlite_pragmas import PRAGMAS
from runwire.graphs.storage import Storage

_HEADERS = """
    SELECT checkpoint_id, metadata FROM checkpoints
    WHERE thread_id = :thread_id AND (:before IS NULL OR checkpoint_id < :before)
    ORDER BY checkpoint_id DESC LIMIT :limit
"""


class LoopSaver(SqliteSaver):
    """LangGraph's sync saver, called on the event loop.

    Its async one takes turns with a thread four times for each write, all under one lock. Each turn
    waits for a pass of the loop, so on a busy server a run's first checkpoints would take seconds.
    """

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        for saved in [*self.list(config, **query)]:  # Whole, since it holds a lock while it yields.
            yield saved

    async def aput(self, *checkpoint: Any, **named: Any) -> RunnableConfig:
        return self.put(*checkpoint, **named)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self.put_writes(config, writes, task_id, task_path)

    async def headers(self, thread_id: str, before: str | None, limit: int) -> list[Header]:
        with self.cursor(transaction=False) as cursor:
            cursor.execute(_HEADERS, {"thread_id": thread_id, "before": before, "limit": limit})
            return [Header(id_, json.loads(metadata or "{}")) for id_, metadata in cursor]

    async def adelete_thread(self, thread_id: str) -> None:
        self.delete_thread(thread_id)

    async def aget_delta_channel_history(self, **query: Any) -> Mapping[str, DeltaChannelHistory]:
        return self.get_delta_channel_history(**query)


@asynccontextmanager
async def open_sqlite(url: str, database: str, storage: Storage) -> AsyncIterator[Persistence]:
    checkpoints, memories = _files(url, database)
    try:
        # Only another program can hold the write lock; the loop waits little for it.
        with closing(sqlite3.connect(checkpoints, timeout=0.05)) as connection:
            connection.executescript(PRAGMAS)
            saver = LoopSaver(connection)
            saver.setup()
            async with open_sqlite_store(memories, storage) as store:
                yield Persistence(saver, store, transient=(sqlite3.OperationalError,))
    except sqlite3.Error as error:
        error.args = (f"{checkpoints}: {error}",)
        raise


def _files(url: str, database: str) -> tuple[Path, Path]:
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
