"""Queries for the threads whose title or metadata has been changed."""

from collections.abc import Collection

from sqlalchemy import Connection, select, tuple_

from runwire.store.conditions import Condition
from runwire.store.rows import Thread, selecting
from runwire.store.tables import threads

Position = tuple[float, str]
"""An `edited_at` and an id."""

_EXISTING = selecting(threads, Thread).where(threads.c.deleted_at.is_(None))


def page(
    sql: Connection,
    *,
    among: Condition,
    thread_id: str | None = None,
    graph: str | None = None,
    after: Position,
    limit: int,
) -> list[Thread]:
    """In the order of their last edits."""
    order = (threads.c.edited_at, threads.c.id)
    query = _EXISTING.where(among.clause(sql, threads), tuple_(*order) > after)
    # These are implied, but let an index be used.
    query = query.where(threads.c.edited_at >= after[0], threads.c.updated_at >= after[0])
    if thread_id is not None:
        query = query.where(threads.c.id == thread_id)
    if graph is not None:
        query = query.where(threads.c.graph == graph)
    return [Thread(*row) for row in sql.execute(query.order_by(*order).limit(limit))]


def since(sql: Connection, time: float, owners: Collection[str] | None) -> dict[str, float]:
    """When each was last edited, by id. With no `owners`, these are everyone's."""
    query = select(threads.c.id, threads.c.edited_at).where(threads.c.edited_at >= time)
    if owners is not None:
        query = query.where(threads.c.owner.in_(owners))
    return {row.id: row.edited_at for row in sql.execute(query)}


def get_many(sql: Connection, thread_ids: Collection[str]) -> list[Thread]:
    query = _EXISTING.where(threads.c.id.in_(thread_ids))
    return [Thread(*row) for row in sql.execute(query)] if thread_ids else []
