"""Storing what many legs have produced, in one commit. Every token passes here.

A leg's events carry their `seq`, so they are numbered before the database is asked. Its batch is
stored only if the run still has the lease and the `seq` that the leg expects. If a cancel has
logged an event meanwhile, the batch is refused, and the journal numbers it again.

A batch builds on the leg's earlier ones: its checkpoint names parts that they carried. So it is
refused too unless the one before it is stored, which a failover may have undone.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from sqlalchemy import Connection

from runwire.store import checkpoints, log, states, tool_executions, webhooks
from runwire.store.bulk import Insert, Row, as_json, json_in, sqlite_connection
from runwire.store.keyring import Keyring, keyring_of
from runwire.store.notifications import NOTIFY, Notification
from runwire.store.rows import Chunk, Run, ToolExecution
from runwire.store.states import NewRows
from runwire.store.usage import charges

_STATEMENT_BYTES = 10**9
"""PostgreSQL hangs up on a message of 1 GiB, which would pass for an outage."""


@dataclass(slots=True)
class Batch:
    """What one leg has to store. `number` counts up under its lease."""

    run: Run
    number: int
    events: list[log.Event]
    size: int
    checkpoint_ids: list[str]
    state: NewRows
    executions: Sequence[ToolExecution] = ()
    usage: bytes | None = None
    """The run's usage so far, encoded, if that has changed."""
    charges: Sequence[Row] = ()
    first_token_ms: int | None = None
    """It is stored unless the run has one already."""
    after: int = 0
    """The `seq` that the run is expected to have."""
    chunks: list[Chunk] = field(default_factory=list)
    completed_at: float | None = None
    """If set, the batch ends its run. It is then refused if another run waits for that."""
    snapshot: bytes | None = None
    webhooks: list[Row] = field(default_factory=list)

    def follows(self, stored: Run) -> bool:
        """Whether it is the next that the run, as it is stored, can take."""
        return (stored.lease, stored.batch) == (self.run.lease, self.number - 1)

    @property
    def whole_size(self) -> int:
        parts = sum(len(part["body"]) for part in self.state.parts)
        return self.size + parts + len(self.snapshot or b"")

    def number_after(self, seq: int) -> None:
        self.after = seq
        self.chunks = log.encode(self.run.id, seq + 1, self.events)


_ADVANCE = """
    UPDATE runwire_runs AS run SET
        seq = {new}last_seq,
        size = run.size + {new}size,
        batch = {new}number,
        checkpoint_id = coalesce({new}checkpoint_id, run.checkpoint_id),
        usage = coalesce({new}usage, run.usage),
        first_token_ms = coalesce(run.first_token_ms, {new}first_token_ms)
        {more}
    WHERE run.key = {new}key AND run.lease = {new}lease AND run.seq = {new}after
        AND run.batch = {new}number - 1 AND ({new}completed_at IS NULL OR NOT run.has_next)
"""
_ENDING_ON_POSTGRES = """,
    ended_at = new.completed_at,
    updated_at = coalesce(new.completed_at, run.updated_at),
    status = CASE WHEN new.completed_at IS NULL THEN run.status ELSE 'completed' END,
    lease = CASE WHEN new.completed_at IS NULL THEN run.lease END
"""
# SQLite rewrites the indexes of any column that is assigned, so an ending's come apart.
_ADVANCE_ON_SQLITE = _ADVANCE.format(new=":", more="")
_COMPLETE_ON_SQLITE = (
    "UPDATE runwire_runs SET status = 'completed', lease = NULL, "
    "ended_at = :completed_at, updated_at = :completed_at WHERE key = :key",
    "UPDATE runwire_run_bodies SET snapshot = :snapshot, kept_since = :completed_at "
    "WHERE run_key = :key",
    "DELETE FROM runwire_legs WHERE run_key = :key",
    "DELETE FROM runwire_tool_executions WHERE run_key = :key",
)
_COMPLETE_ON_POSTGRES = """,
    completed AS (SELECT key, snapshot, completed_at FROM held WHERE completed_at IS NOT NULL),
    body AS (
        UPDATE runwire_run_bodies SET snapshot = completed.snapshot, kept_since = completed_at
        FROM completed WHERE run_key = key AND run_key = ANY(ARRAY(SELECT key FROM completed))
    ),
    leg AS (DELETE FROM runwire_legs WHERE run_key = ANY(ARRAY(SELECT key FROM completed))),
    record AS (
        DELETE FROM runwire_tool_executions WHERE run_key = ANY(ARRAY(SELECT key FROM completed))
    )
"""
_INSERTS: dict[str, Insert] = {
    "chunks": log.ADD_CHUNKS,
    "checkpoints": checkpoints.ADD,
    "parts": states.ADD_PARTS,
    "states": states.ADD_STATES,
    "writes": states.ADD_WRITES,
    "executions": tool_executions.SAVE,
    "charges": charges.ADD,
    "webhooks": webhooks.ADD,
}


def append(
    sql: Connection, batches: Sequence[Batch], notifications: Sequence[Notification]
) -> set[str | None]:
    """Return the leases of the batches that were stored. On PostgreSQL this is one statement."""
    keyring = keyring_of(sql.dialect)
    rows = [_row(batch, keyring) for batch in batches]
    if sql.dialect.name == "sqlite":
        return _on_sqlite(sql, rows)
    present = tuple(name for name in _INSERTS if any(name in row for row in rows))
    statement = _on_postgres(present, completes=any(row["completed_at"] for row in rows))
    keys = str({row["key"] for row in rows})
    given = {"batches": as_json(rows), "keys": keys, "notifications": as_json(notifications)}
    if len(given["batches"]) > _STATEMENT_BYTES:
        raise ValueError("too much for one statement")
    return {lease for lease, _ in sql.exec_driver_sql(statement, given).all()}


def _row(batch: Batch, keyring: Keyring) -> dict[str, Any]:
    """The changes to the run's own row and, by name, the rows to insert."""
    run = batch.run
    inserted: dict[str, list[Row]] = {
        "chunks": log.chunk_rows(keyring, run, batch.chunks),
        "checkpoints": [
            {"thread_id": run.thread_id, "id": each, "run_id": run.id}
            for each in batch.checkpoint_ids
        ],
        "webhooks": batch.webhooks,
    }
    if batch.state:
        inserted["parts"] = batch.state.parts
        inserted["states"] = [*batch.state.states.values()]
        inserted["writes"] = [*batch.state.writes.values()]
    if batch.charges:
        inserted["charges"] = [*batch.charges]
    if batch.executions and not batch.completed_at:
        inserted["executions"] = tool_executions.rows(keyring, run, batch.executions)
    return {
        "key": run.key,
        "lease": run.lease,
        "number": batch.number,
        "after": batch.after,
        "last_seq": batch.after + len(batch.events),
        "size": batch.size,
        "checkpoint_id": batch.checkpoint_ids[-1] if batch.checkpoint_ids else None,
        "usage": batch.usage,
        "first_token_ms": batch.first_token_ms,
        "completed_at": batch.completed_at,
        "snapshot": batch.snapshot and keyring.encrypt(run.key_id, batch.snapshot),
        **{name: rows for name, rows in inserted.items() if rows},
    }


def _on_sqlite(sql: Connection, rows: Sequence[Row]) -> set[str | None]:
    connection = sqlite_connection(sql)
    held = [row for row in rows if connection.execute(_ADVANCE_ON_SQLITE, row).rowcount]
    for name, insert in _INSERTS.items():
        insert(sql, [each for row in held for each in row.get(name, ())])
    if completed := [row for row in held if row["completed_at"]]:
        for statement in _COMPLETE_ON_SQLITE:
            connection.executemany(statement, completed)
    return {row["lease"] for row in held}


@cache
def _on_postgres(inserts: Collection[str], *, completes: bool) -> str:
    """Each insert costs PostgreSQL some time even with no rows, so only these are in it."""
    source = f"""FROM json_to_recordset({json_in("batches")}) AS new (
        key int8, lease text, number int8, after int8, last_seq int8, size int8,
        checkpoint_id text, usage bytea, first_token_ms int8, completed_at float8, snapshot bytea
        {"".join(f", {name} json" for name in inserts)}
    )"""
    ending = _ENDING_ON_POSTGRES if completes else ""
    inserting = (
        f", added_{name} AS ({_INSERTS[name].on_postgres(f'held.{name}', 'held')})"
        for name in inserts
    )
    return f"""
        WITH held AS (
            {_ADVANCE.format(new="new.", more=ending + source)} AND run.key = ANY(%(keys)s::int8[])
            RETURNING new.*
        ){"".join(inserting)}{_COMPLETE_ON_POSTGRES if completes else ""}
        SELECT lease, ({NOTIFY}) FROM held
    """
