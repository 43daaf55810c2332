"""Selecting the threads that have all of a query's words."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import orjson
from sqlalchemy import (
    ColumnElement,
    Connection,
    Text,
    and_,
    any_,
    case,
    false,
    func,
    literal,
    or_,
    select,
    tuple_,
)
from sqlalchemy.dialects import postgresql

from runwire.store.conditions import Condition
from runwire.store.rows import ListedThread, selecting
from runwire.store.search.volumes import Forms
from runwire.store.tables import TERMS_AS_TSVECTOR, runs, terms, threads

Position = tuple[float, str]
"""A thread's `updated_at` and id."""

_STRETCH_THREADS = 250
_LISTED = selecting(threads, ListedThread)
_ORDER = (threads.c.updated_at, threads.c.id)
_NEWEST_FIRST = [column.desc() for column in _ORDER]
_LOOK_UP = f"SELECT thread_id FROM runwire_terms WHERE {TERMS_AS_TSVECTOR} @@ %s::tsquery LIMIT %s"


@dataclass(frozen=True)
class Search:
    among: Condition
    graph: str | None
    wanted: Sequence[Forms]

    def in_stretch(
        self, sql: Connection, beyond: Position | None, limit: int
    ) -> tuple[list[ListedThread], Position | None]:
        """The matches among the next few threads, and where to go on from if there are more."""
        listed = self._listed(sql, beyond)
        positions = select(*_ORDER).where(listed).order_by(*_NEWEST_FIRST)
        last = sql.execute(positions.offset(_STRETCH_THREADS - 1).limit(1)).first()
        until = (last.updated_at, last.id) if last else None
        query = _LISTED.where(listed, *(_has(sql, forms) for forms in self.wanted))
        if until:
            query = query.where(tuple_(*_ORDER) >= until)
        found = sql.execute(query.order_by(*_NEWEST_FIRST).limit(limit))
        return [ListedThread(*row) for row in found], until

    def in_threads(
        self, sql: Connection, ids: Collection[str], beyond: Position | None, limit: int
    ) -> list[ListedThread]:
        """`coalesce` and `+ 0` keep the database from going through an index of all threads."""
        query = _LISTED.where(
            _is_among(sql, ids), func.coalesce(self._listed(sql, beyond), false())
        )
        query = query.where(*(_has(sql, forms) for forms in self.wanted))
        query = query.order_by((threads.c.updated_at + 0).desc(), threads.c.id.desc())
        return [ListedThread(*row) for row in sql.execute(query.limit(limit))]

    def _listed(self, sql: Connection, beyond: Position | None) -> ColumnElement[bool]:
        conditions = [threads.c.deleted_at.is_(None), self.among.clause(sql, threads)]
        if self.graph is not None:
            conditions.append(threads.c.graph == self.graph)
        if beyond is not None:
            conditions.append(tuple_(*_ORDER) < beyond)
        return and_(*conditions)


def best_runs(
    sql: Connection, thread_ids: Collection[str], wanted: Sequence[Forms]
) -> dict[str, str]:
    """By thread, the id of the newest of its runs that have the most of the words, if any has."""
    in_row = [_in_row(sql, forms) for forms in wanted]
    words = sum((func.max(case((each, 1), else_=0)) for each in in_row), start=literal(0))
    rank = func.row_number().over(
        partition_by=terms.c.thread_id, order_by=(words.desc(), runs.c.key.desc())
    )
    ranked = (
        select(terms.c.thread_id, runs.c.id, rank.label("rank"))
        .join_from(terms, runs, runs.c.key == terms.c.run_key)
        .where(terms.c.thread_id.in_(thread_ids), or_(*in_row), ~runs.c.aside, ~runs.c.deleted)
        .group_by(terms.c.thread_id, runs.c.key, runs.c.id)
        .subquery()
    )
    return {row.thread_id: row.id for row in sql.execute(select(ranked).where(ranked.c.rank == 1))}


def look_up_on_postgres(sql: Connection, forms: Forms, limit: int) -> list[str]:
    """The thread of each row that has the word. Call it in a transaction."""
    # The planner takes any prefix to be common, and would read the whole table for a rare one.
    sql.exec_driver_sql("SET LOCAL enable_seqscan = off")
    query = " | ".join(f"'{each}':*" for each in forms)
    return list(sql.exec_driver_sql(_LOOK_UP, (query, limit)).scalars())


def _has(sql: Connection, forms: Forms) -> ColumnElement[bool]:
    """Not `EXISTS`, which PostgreSQL may turn into a join with the whole table."""
    rows = select(terms.c.key).where(terms.c.thread_id == threads.c.id, _in_row(sql, forms))
    return rows.limit(1).scalar_subquery().is_not(None)


def _in_row(sql: Connection, forms: Forms) -> ColumnElement[bool]:
    position = func.instr if sql.dialect.name == "sqlite" else func.strpos
    return or_(*(position(terms.c.terms, f" {each}") > 0 for each in forms))


def _is_among(sql: Connection, ids: Collection[str]) -> ColumnElement[bool]:
    """With one parameter, however many they are."""
    if sql.dialect.name == "sqlite":
        given = func.json_each(orjson.dumps([*ids]).decode()).table_valued("value")
        return threads.c.id.in_(select(given))
    return threads.c.id == any_(literal([*ids], postgresql.ARRAY(Text)))
