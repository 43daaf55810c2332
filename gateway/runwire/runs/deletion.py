"""Deleting a thread, which spans Runwire's database and the checkpointer's.

The thread is first marked, which hides it and keeps its id from being used again. The mark goes
when its checkpoints have gone; maintenance finishes a deletion that a crash interrupted.
"""

from functools import partial

from runwire.access.visibility import without_values
from runwire.delivery.hub import Notice
from runwire.graphs.checkpoints import Persistence, ownership
from runwire.runs.lost_keys import drop_unreadable
from runwire.runs.transaction import Transaction
from runwire.store import approvals, checkpoints, runs, threads
from runwire.store.database import Database, Unavailable
from runwire.store.rows import Thread


def begin(transaction: Transaction, thread: Thread) -> None:
    """Erase a thread whose runs have all ended. Who decided what, and when, is kept."""
    drop_unreadable(transaction, thread)
    for approval in approvals.of_thread(transaction.sql, thread.id, thread.created_at):
        decision = approval.decision and without_values(approval.decision)
        kept = {"card": without_values(approval.card), "decision": decision, "answer": None}
        approvals.save(transaction.sql, approval, kept)
    erased = runs.erase(transaction.sql, thread.id, transaction.now)
    transaction.notices += [Notice(run, (), thread.metadata) for run in erased]
    thread.deleted_at = transaction.now
    thread.title = ""
    thread.metadata = {}


async def finish(database: Database, persistence: Persistence, thread_id: str) -> None:
    try:
        if await ownership.may_delete(database, persistence, thread_id):
            await persistence.saver.adelete_thread(thread_id)
    except persistence.transient as error:
        raise Unavailable from error
    # Only now, because `may_delete` knows old checkpoints by their index.
    await database.write(partial(checkpoints.erase, thread_id=thread_id))
    await database.write(partial(threads.remove, thread_id=thread_id))
