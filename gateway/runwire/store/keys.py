"""Queries on the stored keys."""

from collections import defaultdict

from sqlalchemy import Connection, select
from sqlalchemy.dialects import postgresql, sqlite

from runwire.store.rows import StoredKey, selecting
from runwire.store.tables import assistants, crons, keys, threads

_ADD = {
    name: dialect.insert(keys).on_conflict_do_nothing()
    for name, dialect in (("sqlite", sqlite), ("postgresql", postgresql))
}


def every(sql: Connection) -> list[StoredKey]:
    """Oldest first."""
    query = selecting(keys, StoredKey).order_by(keys.c.number)
    return [StoredKey(*row) for row in sql.execute(query)]


def add(sql: Connection, key: StoredKey) -> None:
    """Insert a key, unless another server has taken its number."""
    sql.execute(_ADD[sql.dialect.name], vars(key))


def in_use(sql: Connection) -> dict[str, list[StoredKey]]:
    """The keys that each graph's threads, assistants and crons are encrypted with."""
    by_id = {key.id: key for key in every(sql)}
    found = defaultdict(list)
    if by_id:
        query = select(threads.c.graph, threads.c.key_id).distinct()
        query = query.where(threads.c.key_id.in_(by_id), threads.c.deleted_at.is_(None))
        others = (
            select(each.c.graph, each.c.key_id).where(each.c.key_id.in_(by_id))
            for each in (assistants, crons)
        )
        for graph, key_id in sql.execute(query.union(*others)):
            found[graph].append(by_id[key_id])
    return found
