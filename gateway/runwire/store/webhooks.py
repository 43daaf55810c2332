"""The queue of webhooks. Its times are on the database's clock, which all servers share.

A webhook is a row until it is delivered or given up. A server claims it by putting its `due_at`
past the attempt's time-out, so if that server dies, it simply falls due again.

A callback is a run's own webhook. Its row is made with the run, and has no times until the run
pauses or ends.

    facts           What happened: the back end's payload, or where a callback's run stopped
    owner, seq      Who must have had which event, for `watched_over` to be set
    callback        What the caller asked for
    kept_body       A callback's body, if its thread was made for that run and has been deleted
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, TypedDict

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Executable,
    Select,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    update,
)

from runwire.store.batches import BATCH_ROWS
from runwire.store.bulk import Insert, Row
from runwire.store.keyring import keyring_of, opened_by
from runwire.store.legs import CLOCKS
from runwire.store.rows import Run, selecting
from runwire.store.tables import encrypted, webhooks

Over = Literal["websocket", "http"]


class Callback(TypedDict):
    """What a caller asked for with a run's `webhook`."""

    url: str
    receiver: str
    kwargs: dict[str, Any]
    """Those options of the same request that the receiver is told."""
    approval_id: str | None
    """The approval whose decision began the leg, unless that is the run's first."""


@dataclass(frozen=True)
class Webhook:
    id: str
    receiver: str
    run_id: str
    attempts: int
    """With the one for which it was claimed."""
    facts: dict[str, Any]
    """What happened. None of it is private."""
    watched_over: Over | None
    callback: Callback | None


class Sighting(NamedTuple):
    """Says that a run's events up to `seq` have reached a caller."""

    run_id: str
    seq: int
    identity: str
    over: Over


_c = webhooks.c
_COLUMNS = selecting(webhooks, Webhook).selected_columns
_SECONDS = bindparam("seconds", type_=Double)
_WAITS_FOR_ITS_RUN = (_c.run_id == bindparam("run")) & _c.due_at.is_(None)


class _Add(Insert):
    """A row's `due_at` is given in seconds from now."""

    def __init__(self) -> None:
        super().__init__(webhooks)

    def __call__(self, sql: Connection, rows: Collection[Row]) -> None:
        if rows:
            sql.exec_driver_sql(_adding(sql.dialect.name), [*rows])

    def on_postgres(self, rows: str, beside: str = "", **instead: str) -> str:
        now = CLOCKS["postgresql"].name
        times = {"queued_at": now, "due_at": f"{now} + given.due_at"}
        return super().on_postgres(rows, beside, attempts="0", **times, **instead)


ADD = _Add()


@cache
def _adding(dialect: str) -> str:
    now = CLOCKS[dialect].name
    names = ("id", "receiver", "run_id", "owner", "seq", "facts", "due_at")
    values = ", ".join(f":{name}" if dialect == "sqlite" else f"%({name})s" for name in names)
    into = f"INSERT INTO {webhooks.name} (queued_at, {', '.join(names)})"
    return f"{into} VALUES ({now}, {values} + {now})"


def add_callback(sql: Connection, run: Run, webhook_id: str, callback: Callback) -> None:
    values = {
        "id": webhook_id,
        "receiver": callback["receiver"],
        "run_id": run.id,
        "thread_id": run.thread_id,
        "callback": callback,
        "key_id": run.key_id,
    }
    sql.execute(insert(webhooks).values(encrypted(sql, webhooks, run.key_id, values)))


def ids_of_callbacks(sql: Connection, run: Run) -> list[str]:
    return [*sql.scalars(select(_c.id).where(_c.run_id == run.id, _c.callback.is_not(None)))]


def queue_callbacks(sql: Connection, run: Run, facts: dict[str, Any]) -> bool:
    """Make those due that wait for this run. Return whether there were any."""
    now = CLOCKS[sql.dialect.name]
    queueing = update(webhooks).where(_WAITS_FOR_ITS_RUN)
    queueing = queueing.values(queued_at=now, due_at=now, facts=facts)
    return sql.execute(queueing, {"run": run.id}).rowcount > 0


def seconds_until_due(sql: Connection, receivers: tuple[str, ...]) -> dict[str, float]:
    """For each of these receivers that has a webhook which this server could send."""
    query = _until_due(sql.dialect.name, receivers, tuple(keyring_of(sql.dialect).keys))
    found = zip(receivers, sql.execute(query).one(), strict=True)
    return {receiver: seconds for receiver, seconds in found if seconds is not None}


@cache
def _until_due(dialect: str, receivers: tuple[str, ...], key_ids: tuple[str, ...]) -> Executable:
    first = select(_c.due_at).where(_c.due_at.is_not(None), opened_by(key_ids, webhooks))
    first = first.order_by(_c.due_at).limit(1)
    times = (first.where(_c.receiver == each).scalar_subquery() for each in receivers)
    return select(*(time - CLOCKS[dialect] for time in times))


def claim(sql: Connection, receiver: str, *, limit: int, seconds: float) -> list[Webhook]:
    claiming = _claiming(sql.dialect.name, tuple(keyring_of(sql.dialect).keys))
    rows = sql.execute(claiming, {"whose": receiver, "most": limit, "seconds": seconds})
    return [Webhook(*row) for row in rows]


@cache
def _claiming(dialect: str, key_ids: tuple[str, ...]) -> Executable:
    now = select(CLOCKS[dialect]).scalar_subquery()  # Read once, so that it bounds the index.
    due = select(_c.id).where(_c.receiver == bindparam("whose"), _c.due_at <= now)
    due = due.where(opened_by(key_ids, webhooks)).order_by(_c.due_at).limit(bindparam("most"))
    claiming = update(webhooks).where(_unlocked(due))
    return claiming.values(due_at=now + _SECONDS, attempts=_c.attempts + 1).returning(*_COLUMNS)


def remove(sql: Connection, ids: Collection[str]) -> None:
    if ids:
        sql.execute(delete(webhooks).where(_c.id.in_(ids)))


def postpone(sql: Connection, delays: Sequence[tuple[Webhook, float]]) -> None:
    """Each by its seconds, unless another server has claimed it since."""
    if delays:
        held = update(webhooks).where(_c.id == bindparam("which"), _c.attempts == bindparam("nth"))
        given = [{"which": each.id, "nth": each.attempts, "seconds": by} for each, by in delays]
        sql.execute(held.values(due_at=CLOCKS[sql.dialect.name] + _SECONDS), given)


def hasten_retries(sql: Connection) -> None:
    sql.execute(update(webhooks).where(_c.attempts > 0).values(due_at=CLOCKS[sql.dialect.name]))


def add_sightings(sql: Connection, sightings: Collection[Sighting]) -> None:
    """Mark the webhooks whose events have reached their owners. Those need wait no longer."""
    if sightings:
        given = [
            {"run": run_id, "up_to": seq, "identity": identity, "over": over}
            for run_id, seq, identity, over in sightings
        ]
        sql.execute(_sighting(sql.dialect.name), given)


@cache
def _sighting(dialect: str) -> Executable:
    seen = select(_c.id).where(
        _c.run_id == bindparam("run"),
        _c.seq <= bindparam("up_to"),
        _c.owner == bindparam("identity"),
        _c.watched_over.is_distinct_from("websocket"),
    )
    due_at = case((_c.attempts == 0, CLOCKS[dialect]), else_=_c.due_at)
    marking = update(webhooks).where(_unlocked(seen))
    return marking.values(watched_over=bindparam("over"), due_at=due_at)


def count(sql: Connection) -> int:
    return sql.execute(select(func.count()).where(_c.queued_at.is_not(None))).scalar_one()


def remove_oldest(sql: Connection, *, older_than: float, limit: int) -> list[tuple[str, ...]]:
    """Return the id, the receiver and the run of each."""
    now = select(CLOCKS[sql.dialect.name]).scalar_subquery()
    oldest = select(_c.id).where(_c.queued_at <= now - older_than)
    removing = delete(webhooks).where(_unlocked(oldest.order_by(_c.queued_at).limit(limit)))
    return [*map(tuple, sql.execute(removing.returning(_c.id, _c.receiver, _c.run_id)))]


def queued_callbacks(sql: Connection, thread_id: str) -> list[Webhook]:
    query = select(*_COLUMNS).where(_c.thread_id == thread_id, _c.due_at.is_not(None))
    return [Webhook(*row) for row in sql.execute(query)]


def keep_body(sql: Connection, webhook_id: str, body: dict[str, Any]) -> None:
    """Part a callback from its thread, so that it outlives that."""
    key_id = sql.scalar(select(_c.key_id).where(_c.id == webhook_id))
    values = encrypted(sql, webhooks, key_id, {"kept_body": body, "thread_id": None})
    sql.execute(update(webhooks).where(_c.id == webhook_id).values(values))


def kept_body(sql: Connection, webhook_id: str) -> dict[str, Any] | None:
    body: dict[str, Any] | None = sql.scalar(select(_c.kept_body).where(_c.id == webhook_id))
    return body


def erase_callbacks(sql: Connection, run: Run) -> None:
    sql.execute(delete(webhooks).where(_c.thread_id == run.thread_id, _c.run_id == run.id))


def erase_some(sql: Connection, thread_id: str) -> bool:
    """Delete some of a thread's callbacks. Return whether more may be left."""
    some = select(_c.id).where(_c.thread_id == thread_id).limit(BATCH_ROWS)
    return sql.execute(delete(webhooks).where(_c.id.in_(some))).rowcount == BATCH_ROWS


def _unlocked(ids: Select[Any]) -> ColumnElement[bool]:
    """Selects those that no other server has locked. PostgreSQL may run a subquery twice."""
    chosen = ids.with_for_update(skip_locked=True).cte("chosen", nesting=True)
    return _c.id.in_(select(chosen.c.id))
