"""Queries on runs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Row,
    Text,
    any_,
    bindparam,
    delete,
    exists,
    false,
    func,
    insert,
    select,
    true,
    tuple_,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite

from runwire.store.batches import Batch
from runwire.store.conditions import EVERY_THREAD, Condition
from runwire.store.keyring import keyring_of
from runwire.store.rows import Request, Run, selecting
from runwire.store.tables import approvals, encrypted, run_bodies, runs, tool_executions
from runwire_protocol import RunStatus

ALL = selecting(runs, Run)
BODY_SIZE = func.length(run_bodies.c.request) + func.coalesce(func.length(run_bodies.c.snapshot), 0)
_UNFINISHED = runs.c.ended_at.is_(None)
_HAS_JOINED = runs.c.due_at.is_(None) | runs.c.behind_key.is_not(None)
IN_QUEUE = _UNFINISHED & _HAS_JOINED
DELAYED = runs.c.due_at.is_not(None) & runs.c.behind_key.is_(None) & _UNFINISHED
POSITION = (
    func.coalesce(runs.c.behind_key, runs.c.key),
    func.coalesce(runs.c.due_at, 0),
    runs.c.key,
)
"""As `Run.position`."""
_TURNS = ALL.where(
    runs.c.thread_id == bindparam("thread_id"), _HAS_JOINED, ~runs.c.aside, ~runs.c.deleted
)
_LAST_TURN = _TURNS.order_by(*(each.desc() for each in POSITION)).limit(1)
_DELAYED = ALL.where(runs.c.thread_id == bindparam("thread_id"), DELAYED).order_by(runs.c.key)
_ONE = ALL.where(runs.c.id == bindparam("id"))
_LOCK = _ONE.with_for_update()
_AMONG = ALL.where(runs.c.id == any_(bindparam("ids", type_=postgresql.ARRAY(Text))))
_HAS_GUARD = exists().where(
    approvals.c.run_id == runs.c.id, approvals.c.required_scope.is_not(None)
)
_SOME_CHANGED = ALL.where(
    runs.c.updated_at >= bindparam("time"),
    (runs.c.id == any_(bindparam("ids", type_=postgresql.ARRAY(Text))))
    | (runs.c.owner == any_(bindparam("owners", type_=postgresql.ARRAY(Text))))
    | (bindparam("guarded", type_=Boolean) & runs.c.asked & _HAS_GUARD),
)
_WAITING = ALL.where(runs.c.thread_id == bindparam("thread_id"), IN_QUEUE).order_by(runs.c.key)
_LOCK_QUEUE = _WAITING.with_for_update()
_LOCK_FRONT = _WAITING.with_for_update().limit(2)
_SAVE = update(runs).where(runs.c.key == bindparam("which"))
_ADD = {
    name: dialect.insert(runs).on_conflict_do_nothing().returning(runs.c.key)
    for name, dialect in (("sqlite", sqlite), ("postgresql", postgresql))
}
_ADD_BODY = insert(run_bodies)
_REQUEST = select(run_bodies.c.request).where(run_bodies.c.run_key == bindparam("key"))
_BY_KEY = ALL.where(runs.c.key == bindparam("key"))
_ITS_BODY = run_bodies.c.run_key == bindparam("key")
_SIZE = select(BODY_SIZE).where(_ITS_BODY)
_ERASE_BODY = delete(run_bodies).where(_ITS_BODY)
_ERASE_EXECUTIONS = delete(tool_executions).where(tool_executions.c.run_key == bindparam("key"))
_COUNT = select(func.count()).where(runs.c.owner == bindparam("owner"), _UNFINISHED)


def get(sql: Connection, run_id: str, *, lock: bool = False) -> Run | None:
    """Find a run, even a deleted one."""
    row = sql.execute(_LOCK if lock else _ONE, {"id": run_id}).first()
    return Run(*row) if row else None


def get_many(sql: Connection, run_ids: Collection[str]) -> list[Run]:
    ids = list(run_ids)
    if ids and sql.dialect.name == "postgresql":
        return [Run(*row) for row in sql.execute(_AMONG, {"ids": ids})]
    # A statement takes only so many parameters.
    slices = (ids[start : start + 1000] for start in range(0, len(ids), 1000))
    return [Run(*row) for some in slices for row in sql.execute(ALL.where(runs.c.id.in_(some)))]


def add(sql: Connection, run: Run, request: Request) -> bool:
    """Insert a run and give it its key, unless its id is taken."""
    keyring = keyring_of(sql.dialect)
    run.key_id = keyring.ids_by_graph.get(run.graph)
    run.digest = keyring.keyed(run.key_id, run.digest)
    values = {name: value for name, value in vars(run).items() if name != "key"}
    key = sql.scalar(_ADD[sql.dialect.name], values)
    if key is None:
        return False
    run.key = key
    sql.execute(
        _ADD_BODY, encrypted(sql, run_bodies, run.key_id, {"run_key": key, "request": request})
    )
    return True


def has_digest(sql: Connection, run: Run, digest: str) -> bool:
    keyring = keyring_of(sql.dialect)
    keyring.require(run.key_id)
    return run.digest in keyring.forms_of(digest)


def save(sql: Connection, key: int, changes: dict[str, object]) -> None:
    sql.execute(_SAVE, {**changes, "which": key})


def request(sql: Connection, run: Run) -> Request:
    return cast(Request, sql.scalar(_REQUEST, {"key": run.key}))


def save_request(sql: Connection, run: Run, request: Request) -> None:
    values = encrypted(sql, run_bodies, run.key_id, {"request": request})
    sql.execute(update(run_bodies).where(run_bodies.c.run_key == run.key).values(values))


def queue(sql: Connection, thread_id: str, *, lock: bool = False) -> list[Run]:
    """A thread's unfinished runs, oldest first, less those that are still delayed."""
    rows = sql.execute(_LOCK_QUEUE if lock else _WAITING, {"thread_id": thread_id})
    return [Run(*row) for row in rows]


def lock_front(sql: Connection, thread_id: str) -> list[Run]:
    """The first two of those."""
    return [Run(*row) for row in sql.execute(_LOCK_FRONT, {"thread_id": thread_id})]


def delayed(sql: Connection, thread_id: str, *, lock: bool = False) -> list[Run]:
    query = _DELAYED.with_for_update() if lock else _DELAYED
    return [Run(*row) for row in sql.execute(query, {"thread_id": thread_id})]


def has_delayed(sql: Connection, thread_id: str) -> bool:
    return sql.execute(_DELAYED.limit(1), {"thread_id": thread_id}).first() is not None


def newest_key(sql: Connection, thread_id: str) -> int:
    query = select(func.max(runs.c.key)).where(runs.c.thread_id == thread_id)
    return int(sql.execute(query).scalar_one())


def next_in_thread(sql: Connection, thread_id: str, after: Run | None) -> Run | None:
    """The run of the thread's own graph that joined its queue next, or first."""
    query = _TURNS.where(tuple_(*POSITION) > after.position) if after else _TURNS
    row = sql.execute(query.order_by(*POSITION).limit(1), {"thread_id": thread_id}).first()
    return Run(*row) if row else None


def last_in_thread(sql: Connection, thread_id: str) -> Run | None:
    """The last of those."""
    row = sql.execute(_LAST_TURN, {"thread_id": thread_id}).first()
    return Run(*row) if row else None


def of_turn(sql: Connection, run: Run) -> list[Run]:
    """The run that began its turn, and that turn's retries and replays, oldest first."""
    query = ALL.filter_by(thread_id=run.thread_id, turn_run_id=run.turn_run_id, deleted=False)
    return [Run(*row) for row in sql.execute(query.order_by(runs.c.key))]


def ids_of_thread(sql: Connection, thread_id: str) -> list[str]:
    """Those of the runs that have joined its queue, in that order."""
    query = select(runs.c.id).filter_by(thread_id=thread_id, deleted=False).where(_HAS_JOINED)
    return list(sql.scalars(query.order_by(*POSITION)))


def count_earlier(sql: Connection, run: Run) -> int:
    """How many runs joined its thread's queue before this one."""
    query = select(func.count()).where(runs.c.thread_id == run.thread_id, _HAS_JOINED)
    return sql.execute(query.where(tuple_(*POSITION) < run.position)).scalar_one()


def count_unfinished(sql: Connection, owner: str) -> int:
    return sql.execute(_COUNT, {"owner": owner}).scalar_one()


def count_by_status(sql: Connection) -> dict[str, int]:
    query = select(runs.c.status, func.count()).where(_UNFINISHED).group_by(runs.c.status)
    return {row[0]: row[1] for row in sql.execute(query)}


def unfinished(sql: Connection) -> list[Run]:
    """The runs that have not ended, oldest first."""
    found = [Run(*row) for row in sql.execute(ALL.where(_UNFINISHED))]
    return sorted(found, key=lambda run: run.key)


def unfinished_ids(sql: Connection, among: Condition, filters: Mapping[str, str]) -> list[str]:
    """Oldest first. Were the database to sort them, it would go through the ended runs too."""
    query = select(runs.c.key, runs.c.id).filter_by(**filters)
    rows = sql.execute(query.where(_UNFINISHED, among.clause(sql, runs)))
    return [run_id for _, run_id in sorted(map(tuple, rows))]


def live_ids(sql: Connection, among: Condition) -> list[str]:
    """Those of the runs that are queued or running, oldest first."""
    is_live = _UNFINISHED & runs.c.status.in_(("queued", "running"))
    rows = sql.execute(select(runs.c.key, runs.c.id).where(is_live, among.clause(sql, runs)))
    return [run_id for _, run_id in sorted(map(tuple, rows))]


def ended(
    sql: Connection,
    among: Condition,
    filters: Mapping[str, str],
    *,
    after: tuple[float, int],
    limit: int,
) -> list[Run]:
    """The runs that have ended, in the order of their `updated_at` and key."""
    order = (runs.c.updated_at, runs.c.key)
    query = ALL.filter_by(**filters).where(~_UNFINISHED, ~runs.c.deleted, among.clause(sql, runs))
    # The first condition is implied, but lets the index be used.
    query = query.where(runs.c.updated_at >= after[0], tuple_(*order) > after)
    return [Run(*row) for row in sql.execute(query.order_by(*order).limit(limit))]


def changed_since(sql: Connection, time: float) -> list[Run]:
    return [Run(*row) for row in sql.execute(ALL.where(runs.c.updated_at >= time))]


def some_changed_since(
    sql: Connection, time: float, *, ids: list[str], owners: list[str], guarded: bool
) -> list[Run]:
    """Those with one of `ids` or `owners`, or perhaps a `guarded` approval. PostgreSQL only."""
    given = {"time": time, "ids": ids, "owners": owners, "guarded": guarded}
    return [Run(*row) for row in sql.execute(_SOME_CHANGED, given)]


def sought(sql: Connection, find: str | None, ended_since: float | None) -> ColumnElement[bool]:
    """Selects the runs that `list_runs` describes for these two fields."""
    ended: ColumnElement[bool] = true() if ended_since is None else ~_UNFINISHED
    recent = ended
    if ended_since:
        # The first key spares a search in order of key the older runs. With no sum in it, the
        # database would find even that key by going through them.
        first = sql.scalar(select(func.min(runs.c.key + 0)).where(runs.c.updated_at >= ended_since))
        recent = (runs.c.key >= first) & (runs.c.ended_at >= ended_since) if first else false()
    if find is None:
        return recent
    has_id = (runs.c.id == find) | (runs.c.thread_id == find) | (runs.c.trace_id == find)
    return (has_id & ended) | ((runs.c.owner == find) & recent)


def endings(
    sql: Connection,
    *,
    among: Condition,
    which: ColumnElement[bool],
    graph: str | None,
    after: int,
    limit: int,
) -> Sequence[Row[*tuple[Any, ...]]]:
    """How ended runs went, in order of key."""
    names = ("key", "ended_at", "status", "first_token_ms", "usage")
    query = select(*(runs.c[name] for name in names)).filter_by(**_given(graph=graph))
    query = query.where(which, ~_UNFINISHED, ~runs.c.deleted, among.clause(sql, runs))
    return sql.execute(query.where(runs.c.key > after).order_by(runs.c.key).limit(limit)).all()


def page(
    sql: Connection,
    *,
    among: Condition = EVERY_THREAD,
    thread_id: str | None = None,
    graph: str | None = None,
    status: RunStatus | None = None,
    owner: str | None = None,
    which: ColumnElement[bool] | None = None,
    before: int | None = None,
    limit: int,
) -> list[Run]:
    """List runs, newest first."""
    filters = _given(thread_id=thread_id, graph=graph, status=status, owner=owner)
    query = ALL.filter_by(**filters).where(~runs.c.deleted, among.clause(sql, runs))
    if which is not None:
        query = query.where(which)
    if before is not None:
        query = query.where(runs.c.key < before)
    return [Run(*row) for row in sql.execute(query.order_by(runs.c.key.desc()).limit(limit))]


def mark_deleted(sql: Connection, thread_id: str, now: float) -> None:
    """Hide a thread's runs. These rows stay, as marks, once `erase` has deleted what they hold."""
    marking = update(runs).where(runs.c.thread_id == thread_id, ~runs.c.deleted)
    sql.execute(marking.values(deleted=True, digest="", seq=runs.c.seq + 1, updated_at=now))


def reveal_copies(sql: Connection, thread_id: str) -> None:
    """The runs of a copy are marked as deleted until it is whole, but have a digest."""
    sql.execute(update(runs).filter_by(thread_id=thread_id).values(deleted=False))


def remove_hidden_copies(sql: Connection, thread_id: str) -> None:
    """Nobody has seen their ids, so they need leave no marks."""
    sql.execute(
        delete(runs).filter_by(thread_id=thread_id, deleted=True).where(runs.c.digest != "")
    )


def body_size(sql: Connection, run: Run) -> int:
    return sql.scalar(_SIZE, {"key": run.key}) or 0


def keys_to_erase(sql: Connection, thread_id: str) -> list[int]:
    query = select(runs.c.key).join(run_bodies, run_bodies.c.run_key == runs.c.key)
    return list(sql.scalars(query.where(runs.c.thread_id == thread_id, runs.c.deleted)))


def erase(sql: Connection, key: int, batch: Batch) -> Run:
    """Delete what a marked run holds beside its log, and return the mark."""
    batch.add(sql.scalar(_SIZE, {"key": key}) or 0)
    sql.execute(_ERASE_BODY, {"key": key})
    sql.execute(_ERASE_EXECUTIONS, {"key": key})
    return Run(*sql.execute(_BY_KEY, {"key": key}).one())


def _given(**filters: str | None) -> dict[str, str]:
    return {name: value for name, value in filters.items() if value is not None}
