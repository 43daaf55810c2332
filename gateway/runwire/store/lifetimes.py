"""Queries on the threads that have a lifetime of their own."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select

from runwire.store.tables import thread_lifetimes

Strategy = Literal["delete", "keep_latest"]


class OwnLifetime(NamedTuple):
    thread_id: str
    seconds: float
    """For which the thread must be idle."""
    strategy: Strategy
    due_at: float
    """When to look at it again. A run does not move this, and so pays nothing for it."""


def get(sql: Connection, thread_id: str) -> OwnLifetime | None:
    row = sql.execute(select(thread_lifetimes).filter_by(thread_id=thread_id)).first()
    return OwnLifetime(*row) if row else None


def save(sql: Connection, lifetime: OwnLifetime) -> None:
    """The caller has locked the thread."""
    remove(sql, lifetime.thread_id)
    sql.execute(insert(thread_lifetimes), lifetime._asdict())


def remove(sql: Connection, thread_id: str) -> None:
    sql.execute(delete(thread_lifetimes).filter_by(thread_id=thread_id))


def due(sql: Connection, now: float, limit: int) -> list[str]:
    due_at = thread_lifetimes.c.due_at
    query = select(thread_lifetimes.c.thread_id).where(due_at <= now).order_by(due_at)
    return list(sql.scalars(query.limit(limit)))


def next_due_at(sql: Connection) -> float | None:
    due_at: float | None = sql.scalar(select(func.min(thread_lifetimes.c.due_at)))
    return due_at
