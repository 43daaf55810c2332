"""Queries for what has been left until later."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, exists, select

from runwire.store import crons as cron_queries
from runwire.store.keyring import keyring_of
from runwire.store.runs import DELAYED, IN_QUEUE
from runwire.store.tables import cron_threads, crons, runs


class Agenda(NamedTuple):
    delayed_run_at: float | None
    cron_at: float | None
    has_cron_threads: bool


def read(sql: Connection, graphs: Collection[str]) -> Agenda:
    """When the first of each is due, in one query."""
    run = select(runs.c.due_at).where(DELAYED, keyring_of(sql.dialect).opens(runs))
    cron = select(crons.c.due_at).where(crons.c.due_at.is_not(None))
    query = select(
        run.order_by(runs.c.due_at).limit(1).scalar_subquery(),
        cron.where(cron_queries.served(sql, graphs))
        .order_by(crons.c.due_at)
        .limit(1)
        .scalar_subquery(),
        exists().select_from(cron_threads),
    )
    return Agenda(*sql.execute(query).one())


def free_runs(sql: Connection, *, now: float, limit: int) -> list[str]:
    """The ids of delayed runs whose time has come and whose threads are free, earliest first."""
    due = select(runs.c.id, runs.c.thread_id, runs.c.due_at, runs.c.key)
    late = due.where(DELAYED, runs.c.due_at <= now, keyring_of(sql.dialect).opens(runs)).subquery()
    is_busy = exists().where(runs.c.thread_id == late.c.thread_id, IN_QUEUE)
    query = select(late.c.id).where(~is_busy).order_by(late.c.due_at, late.c.key)
    return list(sql.scalars(query.limit(limit)))
