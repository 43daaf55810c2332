"""Checkpoints in SQLite."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiosqlite
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.store.sqlite.aio import AsyncSqliteStore
from sqlalchemy import make_url

from runwire.graphs.persistence.backend import Persistence

# A commit then survives the death of the process, and does not wait for the disk.
_PRAGMAS = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"


@asynccontextmanager
async def open_sqlite(url: str, database: str) -> AsyncIterator[Persistence]:
    checkpoints, memories = _files(url, database)
    try:
        async with (
            aiosqlite.connect(checkpoints) as for_saver,
            aiosqlite.connect(memories, isolation_level=None) as for_store,
        ):
            await for_saver.executescript(_PRAGMAS)
            await for_store.executescript(_PRAGMAS)
            saver, store = AsyncSqliteSaver(for_saver), AsyncSqliteStore(for_store)
            await saver.setup()
            await store.setup()
            yield Persistence(saver, store, transient=(sqlite3.OperationalError,))
    except sqlite3.Error as error:
        error.args = (f"{checkpoints}: {error}",)
        raise


def _files(url: str, database: str) -> tuple[Path, Path]:
    """A file each, apart from the database: the saver holds its write lock across awaits."""
    named = _path(url)
    named.parent.mkdir(parents=True, exist_ok=True)
    shared = database.startswith("sqlite") and named == _path(database)
    return named.with_suffix(".checkpoints.db") if shared else named, named.with_suffix(".store.db")


def _path(url: str) -> Path:
    name = make_url(url).database
    if not name or name == ":memory:":
        raise ValueError("the URL names no file. Write sqlite:///path, or use memory://")
    return Path(name).resolve()
