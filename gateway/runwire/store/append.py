"""The append path: many runs' events in one transaction, each fenced by its lease.

Every token passes here, so it speaks to the drivers directly.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from runwire.store import log, tool_executions
from runwire.store.keyring import keyring_of
from runwire.store.prepared import driver
from runwire.store.rows import Chunk, Run, ToolExecution


@dataclass(slots=True)
class Batch:
    """What one leg has to store. `number` counts up under its lease."""

    run: Run
    number: int
    events: list[log.Event]
    size: int
    checkpoint_ids: list[str]
    executions: Sequence[ToolExecution] = ()
    usage: bytes | None = None
    """The run's usage so far, encoded, if that has changed."""


_Row = tuple[Any, ...]

# SQLite's RETURNING costs as much again as the update, and nobody can write in between.
_FIND_SQLITE = """
    SELECT run.key, lease, batch, seq
    FROM json_each(?) AS wanted JOIN runwire_runs AS run ON run.key = wanted.value
"""
_ADVANCE_SQLITE = """
    UPDATE runwire_runs
    SET seq = seq + ?4, size = size + ?5, batch = ?3, checkpoint_id = coalesce(?6, checkpoint_id),
        usage = coalesce(?7, usage)
    WHERE key = ?1 AND lease = ?2
"""
_ADVANCE_POSTGRES = """
    UPDATE runwire_runs AS run
    SET seq = run.seq + new.events, size = run.size + new.size, batch = new.batch,
        checkpoint_id = coalesce(new.checkpoint_id, run.checkpoint_id),
        usage = coalesce(new.usage, run.usage)
    FROM unnest(%b::int8[], %b::text[], %b::int8[], %b::int8[], %b::int8[], %b::text[], %b::bytea[])
        AS new (key, lease, batch, events, size, checkpoint_id, usage)
    WHERE run.key = new.key AND run.lease = new.lease AND run.batch < new.batch
    RETURNING run.key, run.seq
"""
_INTO_CHUNKS = "INSERT INTO runwire_chunks (run_key, first_seq, last_seq, public, body) "
_INTO_CHECKPOINTS = "INSERT INTO runwire_checkpoints (thread_id, id, run_id) "
_ADD_CHUNKS = {
    "sqlite": _INTO_CHUNKS + "VALUES (?, ?, ?, ?, ?)",
    "postgresql": _INTO_CHUNKS
    + "SELECT * FROM unnest(%b::int8[], %b::int8[], %b::int8[], %b::bool[], %b::bytea[])",
}
_ADD_CHECKPOINTS = {
    "sqlite": _INTO_CHECKPOINTS + "VALUES (?, ?, ?)",
    "postgresql": _INTO_CHECKPOINTS + "SELECT * FROM unnest(%b::text[], %b::text[], %b::text[])",
}


def append(sql: Connection, batches: Sequence[Batch]) -> dict[int, list[Chunk]]:
    """Store batches, and return their chunks by run key.

    A run is left out if its lease is lost, or if it has this batch already.
    """
    last_seqs = _advance(sql, batches)
    accepted = [batch for batch in batches if batch.run.key in last_seqs]
    stored = {
        b.run.key: log.encode(b.run.id, last_seqs[b.run.key] - len(b.events) + 1, b.events)
        for b in accepted
    }
    add_chunks(sql, ((b.run, stored[b.run.key]) for b in accepted))
    saved = [(b.run.thread_id, id_, b.run.id) for b in accepted for id_ in b.checkpoint_ids]
    _insert(sql, _ADD_CHECKPOINTS, saved)
    for batch in accepted:
        tool_executions.save(sql, batch.run, batch.executions)
    return stored


def add_chunks(sql: Connection, by_run: Iterable[tuple[Run, list[Chunk]]]) -> None:
    encrypt = keyring_of(sql.dialect).encrypt
    rows = [
        (run.key, chunk.first_seq, chunk.last_seq, chunk.public, encrypt(run.key_id, chunk.body))
        for run, chunks in by_run
        for chunk in chunks
    ]
    _insert(sql, _ADD_CHUNKS, rows)


def _advance(sql: Connection, batches: Sequence[Batch]) -> dict[int, int]:
    raw = driver(sql)
    if sql.dialect.name != "sqlite":
        return dict(raw.execute(_ADVANCE_POSTGRES, _columns([*map(_row, batches)])).fetchall())
    found = raw.execute(_FIND_SQLITE, [str([batch.run.key for batch in batches])])
    held = {(key, lease): (number, seq) for key, lease, number, seq in found}
    last_seqs = {}
    rows = []
    for batch in batches:
        stored = held.get((batch.run.key, batch.run.lease))
        if stored is None:
            continue
        number, seq = stored
        if number < batch.number:
            last_seqs[batch.run.key] = seq + len(batch.events)
            rows.append(_row(batch))
    raw.executemany(_ADVANCE_SQLITE, rows)
    return last_seqs


def _row(b: Batch) -> _Row:
    checkpoint_id = _last(b.checkpoint_ids)
    return b.run.key, b.run.lease, b.number, len(b.events), b.size, checkpoint_id, b.usage


def _insert(sql: Connection, statements: dict[str, str], rows: Sequence[_Row]) -> None:
    if not rows:
        return
    if sql.dialect.name == "sqlite":
        driver(sql).executemany(statements["sqlite"], rows)
    else:
        driver(sql).execute(statements["postgresql"], _columns(rows))


def _columns(rows: Sequence[_Row]) -> list[list[Any]]:
    return [list(column) for column in zip(*rows, strict=True)]


def _last(ids: list[str]) -> str | None:
    return ids[-1] if ids else None
