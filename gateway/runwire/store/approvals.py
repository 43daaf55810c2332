"""Queries on approvals."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    delete,
    false,
    func,
    insert,
    select,
    update,
)

from runwire.store.bulk import Insert
from runwire.store.conditions import EVERY_THREAD, Condition
from runwire.store.keyring import keyring_of
from runwire.store.legs import CLOCKS
from runwire.store.paging import page_length
from runwire.store.rows import Approval, Receipt, Run, Thread, selecting
from runwire.store.tables import approvals, encrypted

ADD = Insert(approvals, without="key")

_ALL = selecting(approvals, Approval)
_OPEN = approvals.c.decision.is_(None)
_GET = _ALL.where(approvals.c.id == bindparam("id"))
_OF_RUN = _ALL.where(approvals.c.run_id == bindparam("run_id")).order_by(approvals.c.key)
_SAVE = update(approvals).where(approvals.c.key == bindparam("which"))
_OVERDUE = select(approvals.c.run_id).where(_OPEN, approvals.c.expires_at <= bindparam("now"))
_SCOPES = select(approvals.c.required_scope).where(approvals.c.required_scope.is_not(None))
_SIZE = (
    func.length(approvals.c.card)
    + func.length(approvals.c.place)
    + func.coalesce(func.length(approvals.c.decision), 0)
    + func.coalesce(func.length(approvals.c.answer), 0)
)
"""What reading an approval costs, which is known without reading it."""
_SIZES = select(approvals.c.key, _SIZE).select_from(approvals)


def get(sql: Connection, approval_id: str) -> Approval | None:
    row = sql.execute(_GET, {"id": approval_id}).first()
    return Approval(*row) if row else None


def of_run(sql: Connection, run: Run) -> list[Approval]:
    """All of a run's approvals, oldest first. Without its key there are none to show."""
    if not run.asked or not keyring_of(sql.dialect).holds(run.key_id):
        return []
    return [Approval(*row) for row in sql.execute(_OF_RUN, {"run_id": run.id})]


def of_thread(
    sql: Connection, thread_id: str, since: float, *, after: int = 0, limit: int | None = None
) -> list[Approval]:
    """A thread's approvals. `since` leaves out those of a deleted thread with the same id."""
    query = _ALL.where(approvals.c.thread_id == thread_id, approvals.c.created_at >= since)
    query = query.where(approvals.c.key > after).order_by(approvals.c.key).limit(limit)
    return [Approval(*row) for row in sql.execute(query)]


def any_is_guarded(sql: Connection, thread: Thread) -> bool:
    its_own = (approvals.c.thread_id == thread.id, approvals.c.created_at >= thread.created_at)
    return sql.scalar(_SCOPES.where(*its_own).limit(1)) is not None


def questions(sql: Connection, thread: Thread, after: int) -> list[tuple[int, str, str]]:
    """The key, the id and the question's id of a thread's next few approvals."""
    query = select(approvals.c.key, approvals.c.id, approvals.c.place).where(
        approvals.c.thread_id == thread.id,
        approvals.c.created_at >= thread.created_at,
        approvals.c.key > after,
    )
    rows = sql.execute(query.order_by(approvals.c.key).limit(200))
    return [(key, id_, place["question"]) for key, id_, place in rows]


def add(sql: Connection, approval: Approval) -> None:
    approval.place = {**approval.place, "sent": {}}
    values = encrypted(sql, approvals, approval.key_id, vars(approval))
    del values["key"]
    approval.key = sql.execute(insert(approvals).returning(approvals.c.key), values).scalar_one()


def save(sql: Connection, approval: Approval, changes: Mapping[str, object]) -> None:
    values = encrypted(sql, approvals, approval.key_id, changes)
    sql.execute(_SAVE, {**values, "which": approval.key})


def remove_of_thread(sql: Connection, thread: Thread) -> None:
    its_own = (approvals.c.thread_id == thread.id, approvals.c.created_at >= thread.created_at)
    sql.execute(delete(approvals).where(*its_own))


def now(sql: Connection) -> float:
    """The time that all servers share. SQLite has one server, whose own clock is finer."""
    if sql.dialect.name == "sqlite":
        return time.time()
    return float(sql.execute(select(CLOCKS[sql.dialect.name])).scalar_one())


def add_receipts(sql: Connection, sent_at: Mapping[Receipt, float]) -> None:
    """Record these on the approvals that have no answer. Their times are by `time.monotonic`."""
    unanswered = _ALL.where(
        approvals.c.id.in_({receipt.approval_id for receipt in sent_at}),
        approvals.c.answer.is_(None),
        keyring_of(sql.dialect).opens(approvals),
    )
    rows = sql.execute(unanswered.order_by(approvals.c.key).with_for_update()).all()
    found = {row.id: Approval(*row) for row in rows if "sent" in row.place}
    if not found:
        return
    # In this order, the time that the query takes cannot make a receipt late.
    offset = now(sql) - time.monotonic()
    for receipt, at in sent_at.items():
        if receipt.approval_id in found:
            times = found[receipt.approval_id].place["sent"].setdefault(receipt.identity, {})
            times[receipt.api] = min(at + offset, times.get(receipt.api, at + offset))
    for approval in found.values():
        save(sql, approval, {"place": approval.place})


def overdue_runs(sql: Connection, now: float) -> set[str]:
    query = _OVERDUE.where(keyring_of(sql.dialect).opens(approvals)).limit(200)
    return set(sql.scalars(query, {"now": now}))


def count_open(sql: Connection) -> int:
    return sql.execute(select(func.count()).select_from(approvals).where(_OPEN)).scalar_one()


def page(
    sql: Connection,
    *,
    among: Condition,
    reviewable: Condition,
    reviews: Callable[[str], bool],
    filters: Mapping[str, str],
    ids: Sequence[str] | None,
    status: Literal["open", "decided"] | None,
    oldest_first: bool,
    beyond: int | None,
    limit: int,
) -> tuple[list[Approval], bool]:
    """List approvals: those `among`, and the `reviewable` that `reviews` accepts.

    Also return whether there are more.
    """
    query = _SIZES.filter_by(**filters).where(keyring_of(sql.dialect).opens(approvals))
    if among != EVERY_THREAD:
        query = query.where(among.clause(sql, approvals) | _to_review(sql, reviewable, reviews))
    if status is not None:
        query = query.where(_OPEN if status == "open" else ~_OPEN)
    if ids is not None:
        query = query.where(approvals.c.id.in_(ids))
    if beyond is not None:
        query = query.where(approvals.c.key > beyond if oldest_first else approvals.c.key < beyond)
    order = approvals.c.key.asc() if oldest_first else approvals.c.key.desc()
    sized = sql.execute(query.order_by(order).limit(limit + 1)).all()
    length = page_length(size for _, size in sized[:limit])
    wanted = _ALL.where(approvals.c.key.in_([key for key, _ in sized[:length]]))
    found = [Approval(*row) for row in sql.execute(wanted.order_by(order))]
    return found, len(sized) > length


def page_of_runs(sql: Connection, found: Sequence[Run]) -> list[tuple[Run, list[Approval]]]:
    """The first of these runs, each with its open approvals, until those fill a page."""
    asking = [run.id for run in found if run.asked and run.ended_at is None]
    if not asking:
        return [(run, []) for run in found]
    is_shown = _OPEN & keyring_of(sql.dialect).opens(approvals)
    by_run = select(approvals.c.run_id, func.sum(_SIZE)).group_by(approvals.c.run_id)
    rows = sql.execute(by_run.where(is_shown, approvals.c.run_id.in_(asking)))
    sizes = {row[0]: row[1] for row in rows}
    found = found[: page_length(sizes.get(run.id, 0) for run in found)]
    opened: dict[str, list[Approval]] = {run.id: [] for run in found}
    query = _ALL.where(is_shown, approvals.c.run_id.in_(opened.keys() & sizes.keys()))
    for row in sql.execute(query.order_by(approvals.c.key)):
        opened[row.run_id].append(Approval(*row))
    return [(run, opened[run.id]) for run in found]


def runs_to_review(
    sql: Connection,
    *,
    reviewable: Condition,
    reviews: Callable[[str], bool],
    filters: Mapping[str, str],
) -> list[str]:
    """The ids of the runs with an open approval that is `reviewable`, and `reviews` accepts."""
    query = select(approvals.c.run_id).filter_by(**filters).distinct()
    return list(sql.scalars(query.where(_OPEN, _to_review(sql, reviewable, reviews))))


def _to_review(
    sql: Connection, reviewable: Condition, reviews: Callable[[str], bool]
) -> ColumnElement[bool]:
    guards = [scope for scope in sql.scalars(_SCOPES.distinct()) if reviews(scope)]
    if not guards:
        return false()
    return approvals.c.required_scope.in_(guards) & reviewable.clause(sql, approvals)
