"""Reading usage: the sums, together with the charges that are not yet in them.

Each read is one statement, so a charge that is being summed meanwhile is seen once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    FromClause,
    Select,
    Table,
    bindparam,
    cast,
    func,
    select,
    text,
    tuple_,
    union_all,
)

from runwire.store.bulk import Row
from runwire.store.tables import USAGE_COUNTS, charges, usage
from runwire.store.usage.charges import EVERYONE

FIRST_IDENTITY = " "
"""No printable text comes before it."""

_ROWS_AT_ONCE = 20_000
"""SQLite holds the event loop while it sums them."""
_IDENTITY_FURTHER_ON = (
    select(usage.c.identity)
    .where(usage.c.identity > bindparam("first"))
    .order_by(usage.c.identity)
    .offset(bindparam("rows"))
    .limit(1)
)

SPENT_IN_A_DAY = """(
    SELECT coalesce(sum(total_tokens), 0) FROM (
        SELECT total_tokens FROM runwire_usage WHERE identity = {identity} AND day = {day}
        UNION ALL
        SELECT total_tokens FROM runwire_charges
        WHERE identity = {identity} AND day = {day} AND summed_at IS NULL
    ) AS spent
)"""
_SPENT_IN_A_DAY = text(f"SELECT {SPENT_IN_A_DAY.format(identity=':identity', day=':day')}")


@dataclass(frozen=True)
class Allowance:
    """A user may start runs while they have spent fewer than `tokens` on `day`."""

    identity: str
    day: str
    tokens: int


@dataclass(frozen=True)
class Query:
    group_by: Sequence[str]
    """Fields of a `Heading`, in its order."""
    filters: Mapping[str, str]
    """By the same names."""
    since: str | None
    until: str | None
    after: Sequence[str] | None
    """The last group of the page before."""

    @property
    def goes_through_users(self) -> bool:
        return "identity" in self.group_by and "identity" not in self.filters


def is_within(sql: Connection, allowance: Allowance) -> bool:
    spent: int = sql.execute(_SPENT_IN_A_DAY, vars(allowance)).scalar_one()
    return spent < allowance.tokens


def read_some(
    sql: Connection, query: Query, first: str, limit: int
) -> tuple[list[Row], str | None]:
    """Groups in order, of the users from `first` on. Also the user to go on with, if any is left.

    It takes several calls only to go through the users on SQLite.
    """
    following = None
    if query.goes_through_users and sql.dialect.name == "sqlite":
        following = sql.scalar(_IDENTITY_FURTHER_ON, {"first": first, "rows": _ROWS_AT_ONCE})

    def first_groups(table: Table, *more: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
        where = [*more, *_conditions(table, query)]
        if query.goes_through_users:
            where.append(table.c.identity >= first)
        if following:
            where.append(table.c.identity < following)
        return select(_grouped(table, query, limit).where(*where).subquery())

    is_of_everyone = "identity" not in (*query.group_by, *query.filters)
    both = union_all(
        first_groups(usage, *([usage.c.identity == EVERYONE] if is_of_everyone else [])),
        first_groups(charges, charges.c.summed_at.is_(None)),
    )
    found = sql.execute(_grouped(both.subquery(), query, limit)).all()
    names = (*query.group_by, *USAGE_COUNTS)
    return [dict(zip(names, row, strict=True)) for row in found], following


def _grouped(source: FromClause, query: Query, limit: int) -> Select[*tuple[Any, ...]]:
    groups = [source.c[name] for name in query.group_by]
    sums = (cast(func.sum(source.c[name]), BigInteger).label(name) for name in USAGE_COUNTS)
    return select(*groups, *sums).group_by(*groups).order_by(*groups).limit(limit)


def _conditions(table: Table, query: Query) -> list[ColumnElement[bool]]:
    where = [table.c[name] == value for name, value in query.filters.items()]
    if query.since:
        where.append(table.c.day >= query.since)
    if query.until:
        where.append(table.c.day <= query.until)
    if query.after:
        where.append(tuple_(*(table.c[name] for name in query.group_by)) > tuple(query.after))
    return where
