"""Queries that move rows from one owner to another. None reads what may be encrypted."""

import time
from collections import Counter

from sqlalchemy import Connection, Table, func, select, update

from runwire.store import tables, uploads
from runwire.store.rows import Caller
from runwire.store.tables import approvals, assistants, crons, runs, threads

_BATCH = 500


def count_threads(sql: Connection, owner: str) -> int:
    query = select(func.count()).where(threads.c.owner == owner, threads.c.deleted_at.is_(None))
    return sql.execute(query).scalar_one()


def move_a_thread(sql: Connection, owner: str, to: str) -> Counter[str]:
    """Move one thread whole, under its lock. Count its rows, of which there are none at the end."""
    theirs = (threads.c.owner == owner, threads.c.deleted_at.is_(None))
    thread_id = sql.scalar(select(threads.c.id).where(*theirs).limit(1).with_for_update())
    if thread_id is None:
        return Counter()
    sql.execute(update(threads).where(threads.c.id == thread_id).values(owner=to))
    uploads.hand_over(sql, thread_id, owner, to)
    moved = Counter(threads=1)
    for name, table in (("runs", runs), ("approvals", approvals)):
        of_thread = update(table).where(table.c.thread_id == thread_id, table.c.owner == owner)
        moved[name] = sql.execute(of_thread.values(owner=to)).rowcount
    return moved


def move_some_remains(sql: Connection, owner: str, to: str) -> Counter[str]:
    """Move some of the rows that deleted threads have left, such as the records of decisions."""

    def move(table: Table) -> int:
        has_thread = select(threads.c.id).where(
            threads.c.id == table.c.thread_id,
            threads.c.owner == owner,
            threads.c.deleted_at.is_(None),
        )
        keys = select(table.c.key).where(table.c.owner == owner, ~has_thread.exists())
        some = update(table).where(table.c.key.in_(list(sql.scalars(keys.limit(_BATCH)))))
        return sql.execute(some.values(owner=to)).rowcount

    return +Counter({"deleted runs": move(runs), "approvals": move(approvals)})


def move_unused_uploads(sql: Connection, owner: str, to: str) -> Counter[str]:
    """After the threads, which take theirs along. An unsent message may name these."""
    moving = update(tables.uploads).where(tables.uploads.c.owner == owner).values(owner=to)
    return +Counter(uploads=sql.execute(moving).rowcount)


def move_records(sql: Connection, owner: str, to: str) -> Counter[str]:
    """A cron then executes as its new owner, of whom only the identity is known."""

    def move(table: Table, **more: object) -> int:
        moving = update(table).where(table.c.owner == owner).values(owner=to, **more)
        return sql.execute(moving).rowcount

    caller = Caller(identity=to, scopes=[])
    # The new time defeats a firing or an update that has already read the old caller.
    moved_crons = move(crons, caller=caller, headers=None, updated_at=time.time())
    return +Counter(crons=moved_crons, assistants=move(assistants))
