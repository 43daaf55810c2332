"""Storing many new runs in one commit, each on a thread that is new or has nothing under way.

Their rows were worked out beforehand, from the thread as it was read. So a start is stored only if
its thread is still just that, its run's id is free, and its users are below their limits.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import orjson
from sqlalchemy import Connection, bindparam, exists

from runwire.store import labels, legs, log
from runwire.store.bulk import Insert, Row, as_json, json_in, sqlite_connection, stored_form
from runwire.store.keyring import Keyring, keyring_of
from runwire.store.notifications import NOTIFY, Notification
from runwire.store.rows import Chunk, Request, Run, Thread, selecting
from runwire.store.tables import legs as legs_table
from runwire.store.tables import run_bodies, runs, threads
from runwire.store.usage import sums


@dataclass(frozen=True)
class IdleThread:
    thread: Thread
    head_checkpoint_id: str | None
    """Where its head run stands."""


@dataclass(slots=True)
class Start:
    thread: Thread
    as_read: Thread | None
    """None if the thread is new."""
    run: Run
    request: Request
    chunks: list[Chunk]
    max_unfinished: int | None
    allowance: sums.Allowance | None


class Busy(Exception):
    """The thread has an unfinished run."""


_HEAD = runs.alias("head")
_UNFINISHED = exists().where(runs.c.thread_id == threads.c.id, runs.c.ended_at.is_(None))
_THREAD = (
    selecting(threads, Thread)
    .add_columns(_HEAD.c.checkpoint_id, _UNFINISHED)
    .outerjoin(_HEAD, _HEAD.c.id == threads.c.head_run_id)
    .where(threads.c.id == bindparam("id"))
)


def idle_thread(sql: Connection, thread_id: str) -> IdleThread | None:
    """None if there is no such thread. Raises `Busy`."""
    row = sql.execute(_THREAD, {"id": thread_id}).first()
    if row is None:
        return None
    *thread, head_checkpoint_id, is_busy = row
    if is_busy:
        raise Busy
    return IdleThread(Thread(*thread), head_checkpoint_id)


# Subqueries, because as joins PostgreSQL may choose to read the whole table.
_MAY_START = """
    (SELECT key FROM runwire_runs WHERE id = {new}run_id) IS NULL AND (
        {new}room IS NULL OR {new}room > (
            SELECT count(*) FROM runwire_runs WHERE owner = {new}owner AND ended_at IS NULL
        )
    )
"""
_CONTINUE = """
    UPDATE runwire_threads AS thread SET
        graph = {row}graph, title = {row}title, contributors = {row}contributors,
        head_run_id = {row}head_run_id, updated_at = {row}updated_at,
        assistant_id = {row}assistant_id
    {source}
    WHERE thread.id = {row}id AND thread.owner = {row}owner AND thread.deleted_at IS NULL
        AND thread.updated_at = {new}read_at AND coalesce(thread.head_run_id, '') = {new}read_head
"""
_ADD_THREAD = Insert(threads, "DO NOTHING")
_ADD_RUN = Insert(runs, without="key")
_ADD_BODY = Insert(run_bodies)
_ADD_LEG = Insert(legs_table)
_OF_RUN = {"bodies": _ADD_BODY, "legs": _ADD_LEG, "chunks": log.ADD_CHUNKS}


def store(
    sql: Connection,
    starts: Sequence[Start],
    lease_seconds: float,
    notifications: Sequence[Notification],
) -> dict[str, int]:
    """Return the keys of the runs that were stored, by id. On PostgreSQL this is one statement.

    No two of `starts` may have the same thread or the same run.
    """
    keyring = keyring_of(sql.dialect)
    rows = [_row(start, keyring) for start in starts]
    if sql.dialect.name == "sqlite":
        return _on_sqlite(sql, rows, lease_seconds)
    earlier: Counter[str] = Counter()  # The statement does not see the runs that it adds.
    for row in rows:
        if row["room"] is not None:
            row["room"] -= earlier[row["owner"]]
            earlier[row["owner"]] += 1
    given = {
        "starts": as_json(rows),
        "seconds": lease_seconds,
        "notifications": as_json(notifications),
    }
    statement = _on_postgres(has_allowances=any(row["allowance"] for row in rows))
    return {run_id: key for run_id, key, _ in sql.exec_driver_sql(statement, given).all()}


def _row(start: Start, keyring: Keyring) -> dict[str, Any]:
    run, as_read = start.run, start.as_read
    request = keyring.encrypt(run.key_id, orjson.dumps(start.request))
    leg = {"queued_at": run.created_at, "repair": False, "crashes": 0, "crashed": False}
    return {
        "run_id": run.id,
        "thread_id": run.thread_id,
        "owner": run.owner,
        "room": start.max_unfinished,
        "allowance": start.allowance,
        "read_at": as_read and as_read.updated_at,
        "read_head": as_read and (as_read.head_run_id or ""),
        "threads": [stored_form(keyring, threads, start.thread)],
        "labels": [] if as_read else labels.rows(keyring, start.thread),
        "runs": [stored_form(keyring, runs, run)],
        "bodies": [{"request": request, "snapshot": None, "kept_since": None}],
        "legs": [{**leg, "lease": run.lease}],
        "chunks": log.chunk_rows(keyring, run, start.chunks),
    }


_MAY_START_ON_SQLITE = f"SELECT {_MAY_START.format(new=':')}, {legs.CLOCKS['sqlite']}"
_CONTINUE_ON_SQLITE = _CONTINUE.format(row=":", new=":", source="")


def _on_sqlite(sql: Connection, rows: Sequence[Row], lease_seconds: float) -> dict[str, int]:
    execute = sqlite_connection(sql).execute
    keys = {}
    for row in rows:
        may_start, now = execute(_MAY_START_ON_SQLITE, row).fetchone()
        if may_start and row["allowance"]:
            may_start = sums.is_within(sql, row["allowance"])
        [thread], [run] = row["threads"], row["runs"]
        taking = _ADD_THREAD.on_sqlite if row["read_at"] is None else _CONTINUE_ON_SQLITE
        if may_start and execute(taking, {**row, **thread}).rowcount:
            key = keys[run["id"]] = execute(_ADD_RUN.on_sqlite, run).lastrowid or 0
            known = {"run_key": key, "expires_at": now + lease_seconds}
            labels.ADD(sql, row["labels"])
            for name, insert in _OF_RUN.items():
                insert(sql, [{**each, **known} for each in row[name]])
    return keys


_EXPIRY = f"{legs.CLOCKS['postgresql']} + %(seconds)s"
_SOURCE = "FROM new, json_populate_recordset(NULL::runwire_threads, new.threads) AS given"
_SPENT = sums.SPENT_IN_A_DAY.format(identity="allowance->>'identity'", day="allowance->>'day'")
_IS_WITHIN = f"(allowance IS NULL OR (allowance->>'tokens')::int8 > {_SPENT})"


@cache
def _on_postgres(*, has_allowances: bool) -> str:
    """A subquery costs PostgreSQL some time even if no row needs it."""
    return f"""
        WITH new AS (
            SELECT * FROM json_to_recordset({json_in("starts")}) AS new (
                run_id text, thread_id text, owner text, room int8, read_at float8, read_head text,
                threads json, labels json, runs json, bodies json, legs json, chunks json,
                allowance json
            ) WHERE {_MAY_START.format(new="new.")} AND {_IS_WITHIN if has_allowances else "true"}
            ORDER BY thread_id -- So that two servers take their locks in the same order.
        ), begun AS (
            {_ADD_THREAD.on_postgres("threads", "(SELECT * FROM new WHERE read_at IS NULL) AS new")}
            RETURNING id
        ), continued AS (
            {_CONTINUE.format(row="given.", new="new.", source=_SOURCE)}
                AND thread.id = ANY(ARRAY(
                    SELECT id FROM runwire_threads
                    WHERE id = ANY(ARRAY(SELECT thread_id FROM new WHERE read_at IS NOT NULL))
                    FOR UPDATE SKIP LOCKED
                ))
            RETURNING thread.id
        ), taken AS (
            SELECT * FROM new WHERE thread_id IN (TABLE begun UNION ALL TABLE continued)
        ), run AS (
            {_ADD_RUN.on_postgres("runs", "taken")} RETURNING id, key
        ), keyed AS (
            SELECT * FROM taken JOIN run ON run.id = taken.run_id
        ),
        label AS ({labels.ADD.on_postgres("labels", "taken")}),
        body AS ({_ADD_BODY.on_postgres("bodies", "keyed", run_key="key")}),
        leg AS ({_ADD_LEG.on_postgres("legs", "keyed", run_key="key", expires_at=_EXPIRY)}),
        chunk AS ({log.ADD_CHUNKS.on_postgres("chunks", "keyed", run_key="key")})
        SELECT id, key, ({NOTIFY}) FROM run
    """
