"""The whole move, which start-up finishes before it runs or serves anything."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import structlog

from runwire.errors import StartupError
from runwire.graphs.checkpoints.backend import Persistence
from runwire.graphs.checkpoints.moving.copying import Copy
from runwire.graphs.checkpoints.moving.erasing import erase
from runwire.graphs.checkpoints.moving.outer_layer import OuterLayer
from runwire.graphs.checkpoints.moving.stock_tables import StockTables
from runwire.graphs.checkpoints.own.parts import Parts
from runwire.graphs.serializers import cipher_of, writes_as_langgraph
from runwire.store import threads
from runwire.store.database import Database
from runwire.store.rows import Thread

log = structlog.get_logger()

_REPORT_SECONDS = 2


async def move_checkpoints(database: Database, persistence: Persistence) -> None:
    """The graphs must have been inspected, and their keys opened. Raises StartupError."""
    stock = persistence.stock_tables
    if stock is None:
        return
    if thread_ids := sorted(stock.thread_ids):
        progress = _Progress(len(thread_ids))
        for done, thread_id in enumerate(thread_ids):
            with _naming(thread_id):
                if thread := await database.read(partial(threads.get, thread_id=thread_id)):
                    copy = _copy_of(thread, stock, database, persistence)
                    while await database.write(copy.some):
                        await progress.report("copying", done, checkpoints_of_next=copy.copied)
        await database.flush()
        for done, thread_id in enumerate(thread_ids):
            await progress.report("erasing", done)
            with _naming(thread_id):
                await erase(database, stock, thread_id)
        log.info("checkpoints_moved", threads=len(thread_ids))
    stock.finish()


def _copy_of(
    thread: Thread, stock: StockTables, database: Database, persistence: Persistence
) -> Copy:
    """Nothing is decrypted unless there is a key to encrypt it with again.

    A thread that has no key gets none, or start-up would not notice that it lacks it.
    """
    saver = persistence.graph_savers.get(thread.graph or "", persistence.saver)
    key_id = thread.key_id and database.keyring.ids_by_graph.get(thread.graph)
    layer = OuterLayer(cipher_of(saver) if key_id else None, writes_as_langgraph(saver))
    return Copy(stock, layer, Parts(thread.id, layer, database.keyring, key_id))


class _Progress:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._next_at = 0.0

    async def report(self, stage: str, done: int, **more: int) -> None:
        if time.monotonic() >= self._next_at:
            self._next_at = time.monotonic() + _REPORT_SECONDS
            log.info("moving_checkpoints", stage=stage, threads=f"{done}/{self._threads}", **more)
        await asyncio.sleep(0)  # SQLite's queries never yield.


@contextmanager
def _naming(thread_id: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise StartupError(
            f"Moving the checkpoints of the thread {thread_id!r} failed: {cause}. Nothing is lost, "
            "and the next start goes on from there."
        ) from error
