"""Keeping a change of checkpointer from hiding the state of a database's threads.

That state may be in Runwire's own checkpointer, or still in the stock tables that it is moved from.
"""

from typing import Any

import structlog
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from runwire.errors import StartupError
from runwire.graphs.checkpoints.moving.stock_tables import StockTables
from runwire.graphs.serializers import for_listing
from runwire.store import checkpoints, states
from runwire.store.database import Database
from runwire.store.rows import CheckpointRef

log = structlog.get_logger()


async def would_hide_threads(
    database: Database, stock: StockTables | None, other: BaseCheckpointSaver[Any]
) -> bool:
    """`other` may itself be on the stock tables."""
    if await database.read(states.has_any):
        return True
    if stock is None or not stock.thread_ids:
        return False
    newest = await database.read(checkpoints.newest)
    if newest is None or await _has(other, newest):
        return False
    return await database.read(lambda sql: stock.has(sql, newest.thread_id, newest.id))


async def check_named_checkpointer(
    database: Database, stock: StockTables | None, named: BaseCheckpointSaver[Any]
) -> None:
    """Refuse a `--checkpointer` that is new to a database with threads. Raises StartupError.

    One that has the oldest checkpoint is not new. It was left out for a while, and must be able to
    come back.
    """
    if not await would_hide_threads(database, stock, named):
        return
    oldest = await database.read(checkpoints.oldest)
    if oldest is None or not await _has(named, oldest):
        raise StartupError(
            "This database's threads have their state in Runwire's own checkpointer, and would "
            "have none in that --checkpointer. Leave it out, or serve a new --database."
        )
    log.warning(
        "threads_lack_their_state",
        detail="What was stored while there was no --checkpointer is not seen while there is one.",
    )


async def _has(saver: BaseCheckpointSaver[Any], ref: CheckpointRef) -> bool:
    where = {"thread_id": ref.thread_id, "checkpoint_ns": "", "checkpoint_id": ref.id}
    return await for_listing(saver).aget_tuple(RunnableConfig(configurable=where)) is not None
