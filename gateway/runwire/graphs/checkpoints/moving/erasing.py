"""Deleting a thread from the stock tables, once it has been copied or is itself being deleted."""

from dataclasses import dataclass
from functools import partial

import structlog
from sqlalchemy import Connection

from runwire.graphs.checkpoints.moving.copying import foreign_entries
from runwire.graphs.checkpoints.moving.stock_tables import StockTables
from runwire.store import moves, threads
from runwire.store.batches import in_batches
from runwire.store.database import Database
from runwire.store.moves import Move

log = structlog.get_logger()


async def erase(database: Database, stock: StockTables, thread_id: str) -> None:
    """It stays there whole if another application has written to it: see `ownership.py`."""
    await in_batches(partial(database.write, _Erasing(stock, thread_id).some))


@dataclass
class _Erasing:
    stock: StockTables
    thread_id: str
    checked_to: tuple[str, str] | None = ("", "")
    """The last checkpoint that is known to be Runwire's, or None once all are."""

    def some(self, sql: Connection) -> bool:
        """Return whether more is left."""
        thread = threads.get(sql, self.thread_id, lock=True)
        move = moves.get(sql, self.thread_id)
        if self.thread_id not in self.stock.thread_ids:
            return False
        if thread is None:
            if move and move.stage != "kept":
                moves.remove(sql, self.thread_id)
            return False
        if thread.deleted_at is None and not (move and move.stage == "copied"):
            return False  # Another server has finished with it.
        if self.checked_to:
            entries = self.stock.entries(sql, self.thread_id, *self.checked_to)
            if foreign_entries(sql, self.thread_id, entries):
                detail = "Another application has written under the id of this thread."
                log.warning("checkpoints_kept", thread_id=self.thread_id, detail=detail)
                moves.save(sql, Move(self.thread_id, "kept"))
                return False
            self.checked_to = (entries[-1].ns, entries[-1].id) if entries else None
        if self.checked_to or self.stock.erase_some(sql, self.thread_id):
            return True
        moves.remove(sql, self.thread_id)
        return False
