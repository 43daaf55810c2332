"""Deleting a thread whose key is lost."""

from runwire.runs.transaction import Transaction
from runwire.store import approvals, legs
from runwire.store.rows import Thread


def drop_unreadable(transaction: Transaction, thread: Thread) -> None:
    """Clear the way for a deletion that has begun, or begins in this transaction.

    Without the key, no event can end a run, and no record of a decision can be parted from its
    values. So the runs end without one, and the records go.
    """
    if transaction.keyring.holds(thread.key_id):
        return
    for run in (*transaction.queue(thread), *transaction.delayed(thread)):
        run.status = "cancelled"
        run.ended_at = transaction.now
        run.lease = None
        legs.remove(transaction.sql, run)
    approvals.remove_of_thread(transaction.sql, thread)
    thread.key_id = None
