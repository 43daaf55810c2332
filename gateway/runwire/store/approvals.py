"""Queries on approvals."""

import time
from collections.abc import Callable, Mapping
from typing import Literal

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from runwire.store.conditions import EVERY_THREAD, Condition
from runwire.store.keyring import keyring_of
from runwire.store.legs import CLOCKS
from runwire.store.rows import Approval, Receipt, Run, Thread, selecting
from runwire.store.tables import approvals, encrypted

_ALL = selecting(approvals, Approval)
_OPEN = approvals.c.decision.is_(None)
_GET = _ALL.where(approvals.c.id == bindparam("id"))
_OF_RUN = _ALL.where(approvals.c.run_id == bindparam("run_id")).order_by(approvals.c.key)
_SAVE = update(approvals).where(approvals.c.key == bindparam("which"))
_OVERDUE = select(approvals.c.run_id).where(_OPEN, approvals.c.expires_at <= bindparam("now"))
_SCOPES = select(approvals.c.required_scope).where(approvals.c.required_scope.is_not(None))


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
    filters: dict[str, str],
    status: Literal["open", "decided"] | None,
    before: int | None = None,
    limit: int | None = None,
) -> list[Approval]:
    """List approvals, newest first: those `among`, and the `reviewable` that `reviews` accepts."""
    query = _ALL.filter_by(**filters).where(keyring_of(sql.dialect).opens(approvals))
    if among != EVERY_THREAD:
        visible = among.clause(sql, approvals)
        guards = [scope for scope in sql.scalars(_SCOPES.distinct()) if reviews(scope)]
        if guards:
            visible |= approvals.c.required_scope.in_(guards) & reviewable.clause(sql, approvals)
        query = query.where(visible)
    if status is not None:
        query = query.where(_OPEN if status == "open" else ~_OPEN)
    if before is not None:
        query = query.where(approvals.c.key < before)
    query = query.order_by(approvals.c.key.desc()).limit(limit)
    return [Approval(*row) for row in sql.execute(query)]
