"""Queries on legs and their leases. Leases run on the database's clock, which all servers share."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from sqlalchemy import (
    Connection,
    Double,
    Executable,
    bindparam,
    delete,
    func,
    insert,
    literal,
    literal_column,
    select,
    update,
)

from runwire.store import runs as run_queries
from runwire.store.keyring import keyring_of, opened_by
from runwire.store.rows import Leg, Run, Thread, selecting
from runwire.store.tables import legs, runs, threads

CLOCKS = {
    "sqlite": literal_column("((julianday('now') - 2440587.5) * 86400)", Double),
    "postgresql": literal_column("extract(epoch FROM clock_timestamp())", Double),
}
_ALL = selecting(legs, Leg)
_OF_RUN = legs.c.run_key == bindparam("key")
_GET = _ALL.where(_OF_RUN)
_ADD = insert(legs)
_SAVE = update(legs).where(_OF_RUN)
_REMOVE = delete(legs).where(_OF_RUN)
_EXPIRY: Mapping[str, dict[str, Any]] = {
    dialect: {"expires_at": clock + bindparam("seconds", type_=Double)}
    for dialect, clock in CLOCKS.items()
}
_LEASE = {
    dialect: update(legs).where(_OF_RUN).values(expiry) for dialect, expiry in _EXPIRY.items()
}

# Where a run's columns and its thread's begin, in a row that `_queued` selects.
_RUN_AT = len(_ALL.selected_columns)
_THREAD_AT = _RUN_AT + len(run_queries.ALL.selected_columns)


def get(sql: Connection, run: Run) -> Leg | None:
    row = sql.execute(_GET, {"key": run.key}).first()
    return Leg(*row) if row else None


def add(sql: Connection, leg: Leg) -> None:
    sql.execute(_ADD, vars(leg))


def save(sql: Connection, run: Run, **changes: object) -> None:
    sql.execute(_SAVE, {**changes, "key": run.key})


def remove(sql: Connection, run: Run) -> None:
    sql.execute(_REMOVE, {"key": run.key})


def lock_queued(
    sql: Connection,
    *,
    graphs: Collection[str],
    orphaned_at: float,
    except_owners: Collection[str],
    limit: int,
) -> tuple[list[tuple[Leg, Run, Thread]], bool]:
    """Lock the next legs, with their runs and threads, passing over what others have locked.

    They are of these graphs, or are cancels of any graph that have waited since `orphaned_at`.
    Also say whether any was passed over.
    """
    key_ids = tuple(keyring_of(sql.dialect).keys)
    lock, look = _queued(tuple(graphs), key_ids, tuple(except_owners), limit)
    given = {"orphaned_at": orphaned_at}
    rows = sql.execute(lock, given).all()
    locked = [
        (Leg(*row[:_RUN_AT]), Run(*row[_RUN_AT:_THREAD_AT]), Thread(*row[_THREAD_AT:]))
        for row in rows
    ]
    may_skip = sql.dialect.name == "postgresql" and len(rows) < limit
    return locked, may_skip and len(sql.execute(look, given).all()) > len(rows)


@lru_cache(64)
def _queued(
    graphs: tuple[str, ...], key_ids: tuple[str, ...], except_owners: tuple[str, ...], limit: int
) -> tuple[Executable, Executable]:
    served = runs.c.graph.in_([literal(name) for name in graphs])
    orphaned = legs.c.repair & (legs.c.queued_at <= bindparam("orphaned_at"))
    query = (
        _ALL.add_columns(*run_queries.ALL.selected_columns)
        .add_columns(*selecting(threads, Thread).selected_columns)
        .join(runs, runs.c.key == legs.c.run_key)
        .join(threads, threads.c.id == runs.c.thread_id)
        .where(legs.c.lease.is_(None), served | orphaned)
        .where(opened_by(key_ids, runs), opened_by(key_ids, threads))
    )
    if except_owners:
        excepted = runs.c.owner.in_([literal(owner) for owner in except_owners])
        query = query.where(legs.c.repair | ~excepted)
    query = query.order_by(legs.c.repair.desc(), legs.c.queued_at).limit(limit)
    keys = query.with_only_columns(legs.c.run_key)
    return query.with_for_update(skip_locked=True), keys


def lease(sql: Connection, run: Run, seconds: float) -> None:
    sql.execute(_LEASE[sql.dialect.name], {"key": run.key, "lease": run.lease, "seconds": seconds})


def renew(sql: Connection, leases: Collection[str], seconds: float) -> tuple[set[str], set[str]]:
    """Extend leases. Return those that were extended, and those that are no longer held.

    One whose leg is locked is neither: this server's event loop may have the lock, and be stuck.
    """
    held = select(legs.c.run_key).where(legs.c.lease.in_(leases))
    renewal = update(legs).where(legs.c.run_key.in_(held.with_for_update(skip_locked=True)))
    renewal = renewal.values(_EXPIRY[sql.dialect.name]).returning(legs.c.lease)
    renewed = set(sql.scalars(renewal, {"seconds": seconds}))
    others = set(leases) - renewed
    locked = sql.scalars(select(legs.c.lease).where(legs.c.lease.in_(others))) if others else ()
    return renewed, others.difference(locked)


def leased(sql: Connection, *, lapsed_only: bool) -> list[tuple[str, str]]:
    """The run id and the lease of each live leg whose key this server holds."""
    query = select(runs.c.id, legs.c.lease).join_from(legs, runs, runs.c.key == legs.c.run_key)
    query = query.where(legs.c.lease.is_not(None), keyring_of(sql.dialect).opens(runs))
    if lapsed_only:
        query = query.where(legs.c.expires_at < CLOCKS[sql.dialect.name])
    return [(run_id, held) for run_id, held in sql.execute(query)]


def has_lapsed(sql: Connection, run: Run) -> bool:
    lapsed = _ALL.where(_OF_RUN, legs.c.expires_at < CLOCKS[sql.dialect.name]).with_for_update()
    return sql.execute(lapsed, {"key": run.key}).first() is not None


def count_queued(sql: Connection) -> int:
    return sql.execute(select(func.count()).where(legs.c.lease.is_(None))).scalar_one()
