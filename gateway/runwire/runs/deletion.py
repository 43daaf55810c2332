"""Deleting a thread, which may be long, and spans Runwire's database and the checkpointer's.

`begin` only marks the thread and its runs, which hides them and keeps the id from being used
again. `finish` erases what they hold, in batches, and removes the thread's mark last. So
maintenance can finish a deletion that a crash interrupted.
"""

from collections import deque
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from runwire.access.visibility import without_values
from runwire.delivery.hub import Notice
from runwire.graphs.checkpoints import Persistence, ownership
from runwire.graphs.checkpoints.moving.erasing import erase
from runwire.runs.journal import Journal
from runwire.runs.lost_keys import drop_unreadable
from runwire.runs.transaction import Transaction
from runwire.search import indexer
from runwire.store import (
    approvals,
    checkpoints,
    crons,
    erasures,
    lifetimes,
    log,
    runs,
    threads,
    uploads,
    webhooks,
)
from runwire.store.batches import Batch, in_batches
from runwire.store.database import Database, Unavailable
from runwire.store.rows import Approval, Thread
from runwire.uploads.erasing import erase_lapsed

_APPROVALS_AT_ONCE = 20


def begin(transaction: Transaction, thread: Thread) -> None:
    """Hide a thread whose runs have all ended."""
    drop_unreadable(transaction, thread)
    runs.mark_deleted(transaction.sql, thread.id, transaction.now)
    thread.deleted_at = transaction.now
    thread.title = ""


async def finish(
    database: Database, persistence: Persistence, journal: Journal, thread_id: str
) -> None:
    """Return once it is all gone, also after a power cut."""
    run_keys = await database.read(partial(runs.keys_to_erase, thread_id=thread_id))
    erasing = _Erasing(thread_id, deque(run_keys))
    await in_batches(partial(journal.change, erasing.some, flush=False))
    await indexer.erase(database, thread_id)
    await in_batches(partial(database.write, partial(webhooks.erase_some, thread_id=thread_id)))
    database.erased()
    if erasing.had_uploads:
        await erase_lapsed(database)
    try:
        if persistence.own or await ownership.may_delete(database, persistence, thread_id):
            await persistence.saver.adelete_thread(thread_id)
    except persistence.transient as error:
        raise Unavailable("checkpointer") from error
    if persistence.stock_tables and thread_id in persistence.stock_tables.thread_ids:
        await erase(database, persistence.stock_tables, thread_id)
    # Only now, because `may_delete` knows old checkpoints by their index.
    await in_batches(partial(database.write, partial(checkpoints.erase_some, thread_id=thread_id)))
    await database.write(partial(threads.remove, thread_id=thread_id))
    database.erased()
    await database.flush()


def erase_values(sql: Connection, approval: Approval) -> None:
    """Who decided what, and when, is kept."""
    decision = approval.decision and without_values(approval.decision)
    kept = {"card": without_values(approval.card), "decision": decision, "answer": None}
    place = {key: value for key, value in approval.place.items() if key != "wording"}
    approvals.save(sql, approval, {**kept, "place": place})


@dataclass
class _Erasing:
    """How far the erasing of what Runwire's own database holds has come."""

    thread_id: str
    run_keys: deque[int]
    approval_key: int = 0
    had_uploads: bool = False

    def some(self, transaction: Transaction) -> bool:
        """Return whether more is left."""
        thread = transaction.thread(self.thread_id)
        if thread is None or thread.deleted_at is None:
            return False  # Another server has finished it.
        drop_unreadable(transaction, thread)  # The server that began it may have had the key.
        thread.deleted_at = transaction.now  # So that maintenance does not take it to have stalled.
        if crons.erase_some(transaction.sql, thread_id=thread.id):
            return True
        if self._approvals(transaction, thread) or self._runs(transaction, thread):
            return True
        if thread.has_uploads:
            uploads.release(transaction.sql, thread.id)
            self.had_uploads = True
        lifetimes.remove(transaction.sql, thread.id)
        erasures.remove(transaction.sql, thread_id=thread.id)
        runs.remove_hidden_copies(transaction.sql, thread.id)
        thread.metadata = {}  # Last, because it says which watches hear of the runs.
        return False

    def _approvals(self, transaction: Transaction, thread: Thread) -> bool:
        sql = transaction.sql
        found = approvals.of_thread(
            sql, thread.id, thread.created_at, after=self.approval_key, limit=_APPROVALS_AT_ONCE
        )
        for approval in found:
            erase_values(sql, approval)
            self.approval_key = approval.key
        return len(found) == _APPROVALS_AT_ONCE

    def _runs(self, transaction: Transaction, thread: Thread) -> bool:
        batch = Batch()
        while self.run_keys and log.delete_some(transaction.sql, self.run_keys[0], batch):
            run = runs.erase(transaction.sql, self.run_keys.popleft(), batch)
            if not run.digest:  # Nobody has heard of the runs of an unfinished copy.
                transaction.notices.append(Notice(run, (), thread.metadata))
        return bool(self.run_keys)
