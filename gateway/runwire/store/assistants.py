"""Queries on the assistants that users write. An assistant's row is a copy of one version's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite

from runwire.store import records
from runwire.store.conditions import Condition
from runwire.store.keyring import keyring_of
from runwire.store.rows import Assistant, selecting
from runwire.store.tables import assistant_versions as versions
from runwire.store.tables import assistants, encrypted, threads

KEPT_VERSIONS = 1000
_ERASED_AT_ONCE = 5

_ADD = {
    name: dialect.insert(assistants).on_conflict_do_nothing().returning(assistants.c.id)
    for name, dialect in (("sqlite", sqlite), ("postgresql", postgresql))
}


@dataclass(frozen=True)
class Search:
    among: Condition
    metadata: Mapping[str, Any]
    graph: str | None
    in_name: str

    def clause(self, sql: Connection) -> ColumnElement[bool]:
        clause = records.matching(sql, assistants, self.among, self.metadata)
        if self.graph is not None:
            clause &= assistants.c.graph == self.graph
        if self.in_name:
            clause &= assistants.c.folded_name.contains(self.in_name.casefold(), autoescape=True)
        return clause


def get(sql: Connection, assistant_id: str, *, lock: bool = False) -> Assistant | None:
    query = selecting(assistants, Assistant).where(assistants.c.id == assistant_id)
    row = sql.execute(query.with_for_update() if lock else query).first()
    return Assistant(*row) if row else None


def add(sql: Connection, assistant: Assistant) -> bool:
    """Insert an assistant with its first version, unless its id is taken."""
    if sql.scalar(_ADD[sql.dialect.name], _stored(sql, assistant)) is None:
        return False
    records.index(sql, assistants, assistant)
    sql.execute(insert(versions), _stored(sql, assistant))
    return True


def add_version(sql: Connection, assistant: Assistant) -> None:
    """Give a locked assistant, as it has been changed, the next number. Make that the current."""
    its_own = versions.c.id == assistant.id
    newest = sql.execute(select(func.max(versions.c.version)).where(its_own)).scalar_one()
    assistant.version = newest + 1
    sql.execute(insert(versions), _stored(sql, assistant))
    too_old = versions.c.version <= assistant.version - KEPT_VERSIONS
    sql.execute(delete(versions).where(its_own, too_old))
    save(sql, assistant)


def save(sql: Connection, assistant: Assistant) -> None:
    saving = update(assistants).where(assistants.c.id == assistant.id)
    sql.execute(saving.values(_stored(sql, assistant)))
    records.index(sql, assistants, assistant)


def version(sql: Connection, assistant_id: str, number: int) -> Assistant | None:
    query = selecting(versions, Assistant).filter_by(id=assistant_id, version=number)
    row = sql.execute(query).first()
    return Assistant(*row) if row else None


def version_numbers(sql: Connection, assistant_id: str) -> list[int]:
    """Newest first."""
    query = select(versions.c.version).where(versions.c.id == assistant_id)
    return list(sql.scalars(query.order_by(versions.c.version.desc())))


def erase_some(sql: Connection, assistant_id: str) -> bool:
    """Delete the oldest versions, and with the last the assistant. Return whether any are left."""
    get(sql, assistant_id, lock=True)
    numbers = version_numbers(sql, assistant_id)
    oldest = versions.c.version.in_(numbers[-_ERASED_AT_ONCE:])
    sql.execute(delete(versions).where(versions.c.id == assistant_id, oldest))
    if len(numbers) > _ERASED_AT_ONCE:
        return True
    sql.execute(delete(assistants).where(assistants.c.id == assistant_id))
    records.unindex(sql, assistants, assistant_id)
    return False


def count(sql: Connection, search: Search) -> int:
    query = select(func.count()).select_from(assistants).where(search.clause(sql))
    return sql.execute(query).scalar_one()


def first(
    sql: Connection, search: Search, *, by: str, descending: bool, limit: int
) -> list[tuple[Any, str]]:
    """The first that match, each as its value of the column `by` and its id."""
    order = (assistants.c[by], assistants.c.id)
    query = select(*order).where(search.clause(sql)).limit(limit)
    query = query.order_by(*(column.desc() if descending else column for column in order))
    return [(value, assistant_id) for value, assistant_id in sql.execute(query)]


def thread_ids(sql: Connection, assistant_id: str, *, after: str, limit: int) -> list[str]:
    """Of the threads whose last turn was this assistant's."""
    query = select(threads.c.id).filter_by(assistant_id=assistant_id, deleted_at=None)
    return list(sql.scalars(query.where(threads.c.id > after).order_by(threads.c.id).limit(limit)))


def _stored(sql: Connection, assistant: Assistant) -> dict[str, Any]:
    assistant.key_id = keyring_of(sql.dialect).ids_by_graph.get(assistant.graph)
    values = {**vars(assistant), "folded_name": assistant.name.casefold()}
    return encrypted(sql, assistants, assistant.key_id, values)
