"""Queries on crons, and on the threads that they make for one run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from runwire.store import records
from runwire.store.conditions import Condition
from runwire.store.keyring import keyring_of
from runwire.store.rows import Cron, ListedCron, selecting
from runwire.store.tables import cron_threads, crons, encrypted, runs

_ALL = selecting(crons, Cron)
_AT_ONCE = 5


@dataclass(frozen=True)
class Search:
    among: Condition
    metadata: Mapping[str, Any]
    columns: Mapping[str, object]
    """The value that each of these must have."""

    def clause(self, sql: Connection) -> ColumnElement[bool]:
        clause = records.matching(sql, crons, self.among, self.metadata)
        for name, value in self.columns.items():
            clause &= crons.c[name] == value
        return clause


def get(sql: Connection, cron_id: str, *, lock: bool = False) -> Cron | None:
    query = _ALL.where(crons.c.id == cron_id)
    row = sql.execute(query.with_for_update() if lock else query).first()
    return Cron(*row) if row else None


def add(sql: Connection, cron: Cron) -> None:
    sql.execute(insert(crons), _stored(sql, cron))
    records.index(sql, crons, cron)


def save(sql: Connection, cron: Cron) -> None:
    sql.execute(update(crons).where(crons.c.id == cron.id).values(_stored(sql, cron)))
    records.index(sql, crons, cron)


def advance(sql: Connection, cron: Cron, due_at: float | None) -> bool:
    """Move a cron on to its next time, unless it has fired, changed or gone since it was read."""
    as_read = update(crons).filter_by(id=cron.id, due_at=cron.due_at, updated_at=cron.updated_at)
    return sql.execute(as_read.values(due_at=due_at)).rowcount == 1


def remove(sql: Connection, cron_id: str) -> None:
    sql.execute(delete(crons).where(crons.c.id == cron_id))
    records.unindex(sql, crons, cron_id)


def erase_some(sql: Connection, **columns: str) -> bool:
    """Delete some of a thread's or an assistant's crons. Return whether there may be more."""
    some = sql.scalars(select(crons.c.id).filter_by(**columns).limit(_AT_ONCE)).all()
    for cron_id in some:
        remove(sql, cron_id)
    return len(some) == _AT_ONCE


def move_some(sql: Connection, assistant_id: str, graph: str) -> bool:
    """Give some of an assistant's crons its graph. Return whether there may be more."""
    query = _ALL.where(crons.c.assistant_id == assistant_id, crons.c.graph != graph)
    query = query.where(keyring_of(sql.dialect).opens(crons)).limit(_AT_ONCE)
    some = [Cron(*row) for row in sql.execute(query.with_for_update())]
    for cron in some:
        cron.graph = graph
        save(sql, cron)
    return len(some) == _AT_ONCE


def count(sql: Connection, search: Search) -> int:
    query = select(func.count()).select_from(crons).where(search.clause(sql))
    return sql.execute(query).scalar_one()


def page(
    sql: Connection, search: Search, *, by: str, descending: bool, offset: int, limit: int
) -> list[str]:
    """Ids, in the order of the column `by`."""
    order = (each.desc() if descending else each.asc() for each in (crons.c[by], crons.c.id))
    query = select(crons.c.id).where(search.clause(sql)).offset(offset).limit(limit)
    return list(sql.scalars(query.order_by(*(each.nulls_last() for each in order))))


def listed(sql: Connection, search: Search, *, offset: int, limit: int) -> list[ListedCron]:
    """Oldest first."""
    query = selecting(crons, ListedCron).where(search.clause(sql)).offset(offset).limit(limit)
    return [ListedCron(*row) for row in sql.execute(query.order_by(crons.c.created_at, crons.c.id))]


def served(sql: Connection, graphs: Collection[str]) -> ColumnElement[bool]:
    """Selects those that this server can fire."""
    return crons.c.graph.in_(graphs) & keyring_of(sql.dialect).opens(crons)


def due(sql: Connection, *, graphs: Collection[str], now: float, limit: int) -> list[str]:
    query = select(crons.c.id).where(crons.c.due_at <= now, served(sql, graphs))
    return list(sql.scalars(query.order_by(crons.c.due_at).limit(limit)))


def add_thread(sql: Connection, run_id: str) -> None:
    """Note that this run's thread is to be deleted once the run has ended."""
    sql.execute(insert(cron_threads), {"run_id": run_id})


def remove_thread(sql: Connection, run_id: str) -> None:
    sql.execute(delete(cron_threads).where(cron_threads.c.run_id == run_id))


def finished_threads(
    sql: Connection, *, graphs: Collection[str], orphaned_at: float, limit: int
) -> list[tuple[str, str]]:
    """Each noted run that has ended, and its thread. That id is empty if the run is gone.

    One that is of none of `graphs` is left to other servers, unless it ended by `orphaned_at`.
    """
    has_ended_here = runs.c.ended_at.is_not(None) & runs.c.graph.in_(graphs)
    query = select(cron_threads.c.run_id, func.coalesce(runs.c.thread_id, ""))
    query = query.outerjoin(runs, runs.c.id == cron_threads.c.run_id)
    query = query.where(runs.c.id.is_(None) | has_ended_here | (runs.c.ended_at <= orphaned_at))
    return [(run_id, thread_id) for run_id, thread_id in sql.execute(query.limit(limit))]


def _stored(sql: Connection, cron: Cron) -> dict[str, Any]:
    cron.key_id = keyring_of(sql.dialect).ids_by_graph.get(cron.graph)
    return encrypted(sql, crons, cron.key_id, vars(cron))
