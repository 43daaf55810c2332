"""Queries for the threads that nobody uses."""

import math

from sqlalchemy import ColumnElement, Connection, Select, delete, exists, func, insert, or_, select

from runwire.store.rows import Thread
from runwire.store.tables import (
    approvals,
    crons,
    run_erasures,
    runs,
    thread_lifetimes,
    thread_ttl,
    threads,
)


def counted_since(sql: Connection, now: float) -> float:
    """When a server first applied a time to live to this database's threads."""
    since: float | None = sql.scalar(select(func.min(thread_ttl.c.since)))
    if since is None:
        sql.execute(insert(thread_ttl), {"since": now})
        return now
    return since


def idle_threads(sql: Connection, *, since: float, limit: int, spare_own: bool) -> list[str]:
    """`spare_own` leaves out those that have a lifetime of their own."""
    return list(sql.scalars(_idle(since, spare_own).order_by(threads.c.updated_at).limit(limit)))


def is_idle(sql: Connection, thread_id: str, *, since: float, spare_own: bool) -> bool:
    return sql.scalar(_idle(since, spare_own).where(threads.c.id == thread_id)) is not None


def last_used(sql: Connection, thread: Thread, now: float) -> float:
    """`now`, while it has an unfinished run or a cron."""
    if not is_idle(sql, thread.id, since=math.inf, spare_own=False):
        return now
    ended_at = sql.scalar(select(func.max(runs.c.ended_at)).filter_by(thread_id=thread.id))
    return max(thread.updated_at, ended_at or 0)


def delete_some_remains(sql: Connection, *, before: float, limit: int) -> bool:
    """Delete rows of runs that were deleted before a time, with their approvals. Were there any?

    A run that had a guarded approval stays, as the record of who decided what, and when.
    """
    is_guarded = approvals.c.required_scope.is_not(None)
    had_a_guard = exists().where(approvals.c.run_id == runs.c.id, is_guarded)
    is_being_deleted: ColumnElement[bool] = exists().where(
        threads.c.id == runs.c.thread_id, threads.c.deleted_at.is_not(None)
    )
    is_being_deleted |= exists().where(run_erasures.c.run_id == runs.c.id)
    query = select(runs.c.id).where(
        runs.c.deleted, runs.c.updated_at < before, ~had_a_guard, ~is_being_deleted
    )
    run_ids = list(sql.scalars(query.limit(limit)))
    if run_ids:
        sql.execute(delete(approvals).where(approvals.c.run_id.in_(run_ids)))
        sql.execute(delete(runs).where(runs.c.id.in_(run_ids)))
    return bool(run_ids)


def _idle(since: float, spare_own: bool) -> Select[str]:
    # A run that ends does not touch its thread's row.
    is_recent = or_(runs.c.ended_at.is_(None), runs.c.ended_at >= since)
    has_recent_run = exists().where(runs.c.thread_id == threads.c.id, is_recent)
    has_cron = exists().where(crons.c.thread_id == threads.c.id, crons.c.due_at.is_not(None))
    has_own = exists().where(thread_lifetimes.c.thread_id == threads.c.id)
    idle = select(threads.c.id).where(
        threads.c.deleted_at.is_(None), threads.c.updated_at < since, ~has_recent_run, ~has_cron
    )
    return idle.where(~has_own) if spare_own else idle
