"""Queries on the index of checkpoints. LangGraph's ids sort by time."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, bindparam, case, delete, exists, func, select

from runwire.store.batches import BATCH_ROWS
from runwire.store.bulk import Insert
from runwire.store.rows import CheckpointRef, Run, selecting
from runwire.store.tables import checkpoints, runs
from runwire_protocol import Refusal

ADD = Insert(checkpoints)

_OF_THREAD = checkpoints.c.thread_id == bindparam("thread_id")
# What another graph wrote is no part of the thread's history, so no run may begin there.
_IN_HISTORY = _OF_THREAD & ~exists().where(runs.c.id == checkpoints.c.run_id, runs.c.aside)
_ALL = selecting(checkpoints, CheckpointRef).where(_IN_HISTORY)
_GET = _ALL.where(checkpoints.c.id == bindparam("id"))
_OLDEST = select(func.min(checkpoints.c.id)).where(_OF_THREAD)
_COUNT = select(func.count()).where(_OF_THREAD)
_ASIDE = select(runs.c.id).where(runs.c.thread_id == bindparam("thread_id"), runs.c.aside)
# Apart, so that a thread with no such run is counted from the index alone.
_COUNT_ASIDE = case(
    (_ASIDE.exists(), _COUNT.where(checkpoints.c.run_id.in_(_ASIDE)).scalar_subquery()), else_=0
)
_COUNT_HISTORY = select(_COUNT.scalar_subquery() - _COUNT_ASIDE)


def get(sql: Connection, thread_id: str, checkpoint_id: str) -> CheckpointRef | None:
    row = sql.execute(_GET, {"thread_id": thread_id, "id": checkpoint_id}).first()
    return CheckpointRef(*row) if row else None


def newest(sql: Connection) -> CheckpointRef | None:
    query = selecting(checkpoints, CheckpointRef).order_by(checkpoints.c.id.desc()).limit(1)
    row = sql.execute(query).first()
    return CheckpointRef(*row) if row else None


def oldest(sql: Connection) -> CheckpointRef | None:
    query = selecting(checkpoints, CheckpointRef).order_by(checkpoints.c.id).limit(1)
    row = sql.execute(query).first()
    return CheckpointRef(*row) if row else None


def oldest_id(sql: Connection, thread_id: str) -> str | None:
    oldest: str | None = sql.scalar(_OLDEST, {"thread_id": thread_id})
    return oldest


def indexed(sql: Connection, thread_id: str, ids: Collection[str]) -> set[str]:
    """Those of these ids that belong to the thread's history."""
    query = select(checkpoints.c.id).where(_OF_THREAD, checkpoints.c.id.in_(ids))
    return set(sql.scalars(query, {"thread_id": thread_id})) if ids else set()


def add(sql: Connection, refs: Sequence[CheckpointRef]) -> None:
    ADD(sql, [vars(ref) for ref in refs])


def count(sql: Connection, thread_id: str) -> int:
    return int(sql.execute(_COUNT_HISTORY, {"thread_id": thread_id}).scalar_one())


def page(
    sql: Connection, thread_id: str, *, beyond: str | None, ascending: bool, limit: int
) -> list[CheckpointRef]:
    column = checkpoints.c.id
    query = _ALL.order_by(column if ascending else column.desc()).limit(limit)
    if beyond is not None:
        query = query.where(column > beyond if ascending else column < beyond)
    return [CheckpointRef(*row) for row in sql.execute(query, {"thread_id": thread_id})]


def of_run(sql: Connection, run: Run, *, after: str, limit: int) -> list[str]:
    """The ids of a run's next checkpoints, oldest first."""
    query = select(checkpoints.c.id).where(_OF_THREAD, checkpoints.c.run_id == run.id)
    query = query.where(checkpoints.c.id > after).order_by(checkpoints.c.id).limit(limit)
    return list(sql.scalars(query, {"thread_id": run.thread_id}))


def newest_id(sql: Connection, thread_id: str) -> str | None:
    query = select(func.max(checkpoints.c.id)).where(_OF_THREAD)
    newest: str | None = sql.scalar(query, {"thread_id": thread_id})
    return newest


def ids(sql: Connection, thread_id: str) -> list[str]:
    return list(sql.scalars(select(checkpoints.c.id).filter_by(thread_id=thread_id)))


def of_runs(sql: Connection, thread_id: str, run_ids: Collection[str]) -> set[str]:
    query = select(checkpoints.c.id).filter_by(thread_id=thread_id)
    return set(sql.scalars(query.where(checkpoints.c.run_id.in_(run_ids))))


def batch_after(sql: Connection, thread_id: str, after: str) -> list[CheckpointRef]:
    """Oldest first, whichever graph's they are."""
    query = selecting(checkpoints, CheckpointRef).filter_by(thread_id=thread_id)
    query = query.where(checkpoints.c.id > after).order_by(checkpoints.c.id).limit(BATCH_ROWS)
    return [CheckpointRef(*row) for row in sql.execute(query)]


def begun_from(sql: Connection, run: Run) -> dict[str, str]:
    """Those of a run's checkpoints at which another run began, each with the oldest such run."""
    its_own = select(checkpoints.c.id).filter_by(thread_id=run.thread_id, run_id=run.id)
    others = select(runs.c.base_checkpoint_id, runs.c.id).filter_by(thread_id=run.thread_id)
    others = others.where(runs.c.base_checkpoint_id.in_(its_own), runs.c.id != run.id)
    rows = sql.execute(others.where(~runs.c.deleted).order_by(runs.c.key.desc()))
    return {row[0]: row[1] for row in rows}


def require_kept(sql: Connection, thread_id: str, checkpoint_id: str | None) -> None:
    """Refuse to go back to a checkpoint that is gone. LangGraph would begin from an empty state."""
    if checkpoint_id is not None and get(sql, thread_id, checkpoint_id) is None:
        raise Refusal("conflict", "That would go back to a state which was pruned or deleted.")


def remove(sql: Connection, thread_id: str, ids: Collection[str]) -> None:
    sql.execute(delete(checkpoints).filter_by(thread_id=thread_id).where(checkpoints.c.id.in_(ids)))


def remove_of_run(sql: Connection, run: Run) -> None:
    sql.execute(delete(checkpoints).filter_by(thread_id=run.thread_id, run_id=run.id))


def erase_some(sql: Connection, thread_id: str) -> bool:
    """Return whether there may be more."""
    some = select(checkpoints.c.id).where(_OF_THREAD).limit(BATCH_ROWS)
    erasing = delete(checkpoints).where(_OF_THREAD, checkpoints.c.id.in_(some))
    return sql.execute(erasing, {"thread_id": thread_id}).rowcount == BATCH_ROWS
