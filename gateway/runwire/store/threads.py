"""Queries on threads."""

from collections.abc import Collection
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, delete, func, select, tuple_, update
from sqlalchemy.dialects import postgresql, sqlite

from runwire.store import labels
from runwire.store.conditions import Condition
from runwire.store.keyring import keyring_of
from runwire.store.rows import ListedThread, Thread, selecting
from runwire.store.tables import encrypted, threads

SortKey = Literal["id", "created_at", "updated_at"]

_ALL = selecting(threads, Thread)
_LISTED = selecting(threads, ListedThread)
_ONE = _ALL.where(threads.c.id == bindparam("id"))
_LOCK = _ONE.with_for_update()
_SAVE = update(threads).where(threads.c.id == bindparam("which"))
_ADD = {
    name: dialect.insert(threads).on_conflict_do_nothing().returning(threads.c.id)
    for name, dialect in (("sqlite", sqlite), ("postgresql", postgresql))
}


def get(sql: Connection, thread_id: str, *, lock: bool = False) -> Thread | None:
    row = sql.execute(_LOCK if lock else _ONE, {"id": thread_id}).first()
    return Thread(*row) if row else None


def add(sql: Connection, thread: Thread) -> bool:
    """Insert a thread, unless its id is taken."""
    thread.key_id = keyring_of(sql.dialect).ids_by_graph.get(thread.graph)
    values = encrypted(sql, threads, thread.key_id, vars(thread))
    added = sql.scalar(_ADD[sql.dialect.name], values) is not None
    if added:
        labels.add(sql, thread)
    return added


def save(sql: Connection, thread: Thread, changes: dict[str, Any]) -> None:
    """Store the changes that have been made to `thread`."""
    keyring_of(sql.dialect).require(thread.key_id)
    if "key_id" in changes:
        changes = {**changes, "title": thread.title, "metadata": thread.metadata}
    sql.execute(_SAVE, {**encrypted(sql, threads, thread.key_id, changes), "which": thread.id})
    if "metadata" in changes:
        labels.replace(sql, thread)


def metadata_of(sql: Connection, thread_ids: Collection[str]) -> dict[str, dict[str, Any]]:
    ids = list(thread_ids)
    query = select(threads.c.id, threads.c.metadata)
    # A statement takes only so many parameters.
    slices = (ids[start : start + 1000] for start in range(0, len(ids), 1000))
    found = (row for some in slices for row in sql.execute(query.where(threads.c.id.in_(some))))
    return {row.id: row.metadata for row in found}


def metadata_sizes(sql: Connection, thread_ids: Collection[str]) -> dict[str, int]:
    """In bytes, for a page of threads."""
    query = select(threads.c.id, func.length(threads.c.metadata))
    return {row[0]: row[1] for row in sql.execute(query.where(threads.c.id.in_(thread_ids)))}


def remove(sql: Connection, thread_id: str) -> None:
    """Free the id of a thread that was marked as deleted."""
    sql.execute(delete(threads).where(threads.c.id == thread_id, threads.c.deleted_at.is_not(None)))


def deleted_before(sql: Connection, time: float) -> list[str]:
    return list(sql.scalars(select(threads.c.id).where(threads.c.deleted_at < time)))


def page(
    sql: Connection,
    *,
    among: Condition,
    graph: str | None = None,
    ids: Collection[str] | None = None,
    by: SortKey = "updated_at",
    ascending: bool = False,
    beyond: tuple[float | str, str] | None,
    limit: int,
) -> list[ListedThread]:
    """List threads, by default most recently used first. `beyond` is a value of `by`, and an id."""
    query = _LISTED.where(threads.c.deleted_at.is_(None), among.clause(sql, threads))
    if graph is not None:
        query = query.where(threads.c.graph == graph)
    if ids is not None:
        query = query.where(threads.c.id.in_(ids))
    order = (threads.c[by], threads.c.id)
    if beyond is not None:
        query = query.where(tuple_(*order) > beyond if ascending else tuple_(*order) < beyond)
    query = query.order_by(*(column if ascending else column.desc() for column in order))
    return [ListedThread(*row) for row in sql.execute(query.limit(limit))]
