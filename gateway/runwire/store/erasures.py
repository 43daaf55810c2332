"""Queries on the runs that have been deleted from a thread, and are not yet wholly erased."""

from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from runwire.store.tables import run_erasures


class Erasure(NamedTuple):
    run_id: str
    thread_id: str
    newest_checkpoint_id: str | None
    """The thread's, when the run was deleted. None if the run never had a checkpoint."""


def add(sql: Connection, erasure: Erasure) -> None:
    sql.execute(insert(run_erasures), erasure._asdict())


def find(sql: Connection, **where: str) -> list[Erasure]:
    return [Erasure(*row) for row in sql.execute(select(run_erasures).filter_by(**where))]


def remove(sql: Connection, **where: str) -> None:
    sql.execute(delete(run_erasures).filter_by(**where))
