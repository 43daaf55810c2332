"""The store that graphs get on SQLite and PostgreSQL.

LangGraph's own async stores put all callers' operations into one batch, so one user's bad filter
fails another's write. They also return an item that has expired until it is swept, and that read
gives it a new life. This store keeps callers apart, and sweeps what it is about to read.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import structlog
from langgraph.store.base import BaseStore, GetOp, Op, PutOp, Result, SearchOp

from runwire.graphs.loading.manifest import StoreTtl
from runwire.graphs.memory_store.tables import StoreTables, sweep
from runwire.graphs.memory_store.vectors import VectorIndex, outdate_vectors
from runwire.graphs.storage import Storage

log = structlog.get_logger()

_T = TypeVar("_T")


class SqlStore(BaseStore):
    supports_ttl = True

    def __init__(self, tables: StoreTables, index: VectorIndex | None, ttl: StoreTtl) -> None:
        self.tables = tables
        self.ttl_config = {"default_ttl": ttl.default_ttl, "refresh_on_read": ttl.refresh_on_read}
        self.tasks: set[asyncio.Task[Any]] = set()
        self._index = index
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.current_thread()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        if threading.current_thread() is self._loop_thread:
            raise asyncio.InvalidStateError(
                "Async code must use the store's async methods, as in `await store.aget(...)`."
            )
        return asyncio.run_coroutine_threadsafe(self.abatch(ops), self._loop).result()

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        if self._index is None:
            results = await self._uninterrupted(self._plain(ops))
        else:
            results = await self._indexed(ops, self._index)
        if any(isinstance(op, PutOp) for op in ops):
            await self.tables.flush()
        return results

    async def _indexed(self, ops: list[Op], index: VectorIndex) -> list[Result]:
        puts = [op for op in ops if isinstance(op, PutOp)]
        embedded = await index.embed(puts)
        # As in LangGraph's stores, a batch's reads see none of its writes.
        results: list[Result] = []
        for op in ops:
            if isinstance(op, PutOp):
                results.append(None)
            elif isinstance(op, SearchOp) and op.query:
                results.append(await self._uninterrupted(index.search(op)))
            else:
                results += await self._uninterrupted(self._plain([op]))
        for put, vectors in zip(puts, embedded, strict=True):
            await self._uninterrupted(index.write(put, vectors))
        return results

    async def _plain(self, ops: list[Op]) -> list[Result]:
        for op in ops:
            if not isinstance(op, PutOp):
                await sweep(self.tables, only=op if isinstance(op, GetOp) else None)
        return await self.tables.batch(ops)

    async def _uninterrupted(self, work: Coroutine[Any, Any, _T]) -> _T:
        """A run that is stopped must not leave an item without its vectors."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return await asyncio.shield(task)


def is_foreign(store: BaseStore) -> bool:
    """Whether it has another application's items, only because the two share a database."""
    return isinstance(store, SqlStore) and store.tables.are_foreign


@asynccontextmanager
async def open_sql_store(tables: StoreTables, storage: Storage) -> AsyncIterator[SqlStore]:
    """Bring the index up to date, and sweep from time to time. One server at a time may enter."""
    index = VectorIndex(tables, storage.embedder) if storage.embedder else None
    await (index.catch_up() if index else outdate_vectors(tables))
    ttl = storage.store_ttl or StoreTtl()
    store = SqlStore(tables, index, ttl)
    store.tasks.add(asyncio.create_task(_keep_sweeping(tables, ttl)))
    try:
        yield store
    finally:
        for task in store.tasks:
            task.cancel()
        await asyncio.gather(*store.tasks, return_exceptions=True)


async def _keep_sweeping(tables: StoreTables, ttl: StoreTtl) -> None:
    while True:
        await asyncio.sleep(ttl.sweep_seconds)
        try:
            await sweep(tables)
        except Exception as error:
            log.warning("store_sweep_failed", cause=repr(error))
