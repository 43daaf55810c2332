"""Cancelling all of a thread's unfinished runs, of which there may be a thousand.

A command that does so is one transaction, so that a refusal cancels nothing. With a long queue that
would hold the event loop. So its first try is only a rehearsal: it makes every check, and is rolled
back. The middle of the queue is then cancelled in batches, and the command is tried again. The
first run and the last are left for that, since the command's checks are about those.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from runwire.runs import lifecycle
from runwire.runs.journal import Journal
from runwire.runs.transaction import Transaction
from runwire.store.batches import Batch, in_batches
from runwire.store.rows import Run
from runwire_protocol import events

_T = TypeVar("_T")

_AT_ONCE = 20


class _LongQueue(Exception):
    pass


def cancel_all(transaction: Transaction, queue: Sequence[Run], why: events.Cancelled) -> None:
    """The transaction must be one of `change`."""
    middle = [run for run in queue[1:-1] if not run.placed]
    if len(_one_batch(middle)) < len(middle):
        transaction.cancel_first = (middle, why)
        return
    # From the back, so that none of them is given a leg when the one before it ends.
    for run in reversed(queue):
        lifecycle.cancel(transaction, run, why)


async def change(journal: Journal, apply: Callable[[Transaction], _T]) -> _T:
    """As `journal.change`, for an `apply` that may call `cancel_all`."""

    def attempt(transaction: Transaction) -> _T:
        result = apply(transaction)
        if transaction.cancel_first:
            raise _LongQueue(*transaction.cancel_first)
        return result

    while True:
        try:
            return await journal.change(attempt)
        except _LongQueue as long_queue:
            shortening = partial(_cancel_some, *long_queue.args)
        await in_batches(partial(journal.change, shortening, flush=False))


def _cancel_some(left: list[Run], why: events.Cancelled, transaction: Transaction) -> bool:
    """Cancel runs from the end of `left`, and return whether any remain."""
    for _ in _one_batch(left):
        earlier = left.pop()
        run = transaction.run(earlier.id, earlier.thread_id)
        if run:
            lifecycle.cancel(transaction, run, why)
    return bool(left)


def _one_batch(queue: Sequence[Run]) -> list[Run]:
    return Batch(_AT_ONCE).take((run, run.size) for run in reversed(queue))
