"""Long work on a thread in which nothing executes, which gives up if that thread is used.

Such work takes many transactions. Holding the thread meanwhile would need a mark that each start
looks at, and that a kill leaves behind. So each transaction looks for a change instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection

from runwire.store import runs, threads
from runwire.store.database import Database
from runwire.store.keyring import keyring_of
from runwire.store.rows import Run, Thread
from runwire_protocol import Refusal

_T = TypeVar("_T")


@dataclass(frozen=True)
class AtRest:
    """A thread as it was read."""

    thread: Thread
    waiting: Run | None
    """Its one unfinished run, which waits for an answer."""

    @classmethod
    def read(cls, sql: Connection, thread_id: str) -> "AtRest":
        """Lock the thread, or refuse. The caller has asked who may."""
        thread = threads.get(sql, thread_id, lock=True)
        if thread is None or thread.deleted_at is not None:
            raise Refusal("not_found", "There is no such thread.")
        keyring_of(sql.dialect).require(thread.key_id)
        return cls(thread, only_waiting(runs.queue(sql, thread_id)))

    def require_unchanged(self, sql: Connection) -> None:
        """A new run, an edit or a deletion shows in the thread's row, an answer in its run's."""
        if self.read(sql, self.thread.id) != self:
            raise changed_meanwhile()

    async def write(self, database: Database, query: Callable[[Connection], _T]) -> _T:
        def checked(sql: Connection) -> _T:
            self.require_unchanged(sql)
            return query(sql)

        return await database.write(checked)


def only_waiting(queue: Sequence[Run]) -> Run | None:
    """Refuse a thread that has any other unfinished run than one which waits for an answer."""
    if any(run.status != "waiting" or run.aside for run in queue):
        raise Refusal("thread_busy", "This thread has a run under way. Wait for it, or cancel it.")
    return next(iter(queue), None)


def changed_meanwhile() -> Refusal:
    return Refusal("conflict", "This thread was changed meanwhile. Try again.")
