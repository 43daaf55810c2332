"""Queries on threads."""

from sqlalchemy import Connection, bindparam, delete, select, tuple_, update
from sqlalchemy.dialects import postgresql, sqlite

from runwire.store.rows import Thread, selecting
from runwire.store.tables import threads

_ALL = selecting(threads, Thread)
_GET = _ALL.where(threads.c.id == bindparam("id"))
_LOCK = _GET.with_for_update()
_SAVE = update(threads).where(threads.c.id == bindparam("which"))
_ADD = {
    "sqlite": sqlite.insert(threads).on_conflict_do_nothing().returning(threads.c.id),
    "postgresql": postgresql.insert(threads).on_conflict_do_nothing().returning(threads.c.id),
}


def get(sql: Connection, thread_id: str, *, lock: bool = False) -> Thread | None:
    row = sql.execute(_LOCK if lock else _GET, {"id": thread_id}).first()
    return Thread(*row) if row else None


def add(sql: Connection, thread: Thread) -> bool:
    """Insert a thread, unless its id is taken."""
    return sql.execute(_ADD[sql.dialect.name], vars(thread)).first() is not None


def save(sql: Connection, thread_id: str, changes: dict[str, object]) -> None:
    sql.execute(_SAVE, {**changes, "which": thread_id})


def remove(sql: Connection, thread_id: str) -> None:
    """Free the id of a thread that was marked as deleted."""
    sql.execute(delete(threads).where(threads.c.id == thread_id, threads.c.deleted_at.is_not(None)))


def deleted_before(sql: Connection, time: float) -> list[str]:
    return list(sql.scalars(select(threads.c.id).where(threads.c.deleted_at < time)))


def page(
    sql: Connection,
    *,
    owner: str | None,
    graph: str | None,
    before: tuple[float, str] | None,
    limit: int,
) -> list[Thread]:
    """List threads, most recently used first. An `owner` of None means everyone."""
    query = _ALL.where(threads.c.deleted_at.is_(None))
    if owner is not None:
        query = query.where(threads.c.owner == owner)
    if graph is not None:
        query = query.where(threads.c.graph == graph)
    if before is not None:
        query = query.where(tuple_(threads.c.updated_at, threads.c.id) < before)
    query = query.order_by(threads.c.updated_at.desc(), threads.c.id.desc()).limit(limit)
    return [Thread(*row) for row in sql.execute(query)]
