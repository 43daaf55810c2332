"""A run's log: how its events are encoded, read back, folded and deleted."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast, get_args

import orjson
from sqlalchemy import Connection, bindparam, delete, func, insert, literal, select, true, update

from runwire.store.batches import BATCH_ROWS, Batch
from runwire.store.bulk import Insert, Row
from runwire.store.keyring import KeyMissing, Keyring, keyring_of
from runwire.store.rows import Chunk, Run
from runwire.store.runs import BODY_SIZE
from runwire.store.tables import chunks, run_bodies, runs
from runwire_protocol import Snapshot, events, fold

Event = tuple[str, bytes]
"""An event's name and its encoded `data`, before it has a `seq`."""

RAW_EVENTS = frozenset(get_args(events.RawMode))
FILTERED_EVENTS = frozenset({"interrupt", "decision", "done"})
"""Events with fields that only some may see."""

_PRIVATE_EVENTS = RAW_EVENTS | FILTERED_EVENTS
_CHUNK_BYTES = 64 * 1024
_PAGE_BYTES = 256 * 1024
_PAGE_CHUNKS = 1000
_GAP = 10**9
"""More events than a power cut can have taken from one run."""

_BETWEEN = (
    chunks.c.run_key == bindparam("key"),
    chunks.c.last_seq > bindparam("after"),
    chunks.c.last_seq <= bindparam("until"),
)
_SIZES = select(chunks.c.last_seq, func.length(chunks.c.body)).where(*_BETWEEN)
_SIZES = _SIZES.order_by(chunks.c.last_seq).limit(_PAGE_CHUNKS)
_OLDEST = select(chunks.c.last_seq, func.length(chunks.c.body)).order_by(chunks.c.last_seq)
_OLDEST_SIZES = _OLDEST.where(chunks.c.run_key == bindparam("key")).limit(BATCH_ROWS)
_DELETE = delete(chunks).where(*_BETWEEN)
_WHOLE = select(chunks.c.first_seq, chunks.c.last_seq, chunks.c.public, chunks.c.body)
_CHUNKS = _WHOLE.where(*_BETWEEN).order_by(chunks.c.last_seq)
_TAILS = """
    SELECT wanted.id, run.seq, tail.*
    FROM unnest(%b::text[], %b::int8[]) AS wanted (id, seq)
    CROSS JOIN LATERAL (SELECT key, seq FROM runwire_runs WHERE id = wanted.id LIMIT 1) AS run
    LEFT JOIN LATERAL (
        SELECT first_seq, last_seq, public, body FROM runwire_chunks
        WHERE run.seq > wanted.seq AND run_key = run.key AND last_seq > wanted.seq
        ORDER BY last_seq LIMIT 32
    ) AS tail ON true
    ORDER BY tail.last_seq
"""
_OF_RUN = run_bodies.c.run_key == bindparam("key")
_SNAPSHOT = select(run_bodies.c.snapshot).where(_OF_RUN)
_SAVE_SNAPSHOT = update(run_bodies).where(_OF_RUN)

ADD_CHUNKS = Insert(chunks)


def encode(run_id: str, first_seq: int, pending: Iterable[Event]) -> list[Chunk]:
    """Number events and put them in envelopes. These bytes are sent as they are."""
    middle = b'","run_id":"%b","seq":' % run_id.encode()
    encoded: list[Chunk] = []
    lines: list[bytes] = []
    size = 0
    public = True
    seq = first_seq
    for name, data in pending:
        if size >= _CHUNK_BYTES:
            encoded.append(Chunk(seq - len(lines), seq - 1, public, b"\n".join(lines)))
            lines = []
            size = 0
            public = True
        lines.append(b'{"event":"%b%b%d,"data":%b}' % (name.encode(), middle, seq, data))
        size += len(data)
        public = public and name not in _PRIVATE_EVENTS
        seq += 1
    if lines:
        encoded.append(Chunk(seq - len(lines), seq - 1, public, b"\n".join(lines)))
    return encoded


def chunk_rows(keyring: Keyring, run: Run, encoded: Iterable[Chunk]) -> list[Row]:
    return [
        {
            "run_key": run.key,
            "first_seq": chunk.first_seq,
            "last_seq": chunk.last_seq,
            "public": chunk.public,
            "body": keyring.encrypt(run.key_id, chunk.body),
        }
        for chunk in encoded
    ]


def add(sql: Connection, by_run: Iterable[tuple[Run, list[Chunk]]]) -> None:
    keyring = keyring_of(sql.dialect)
    ADD_CHUNKS(sql, [row for run, encoded in by_run for row in chunk_rows(keyring, run, encoded)])


def event_name(line: bytes) -> str:
    """Read the name of an encoded envelope without parsing it."""
    start = len(b'{"event":"')
    return line[start : line.index(b'"', start)].decode()


def page(sql: Connection, run: Run, after: int) -> list[Chunk]:
    """The next chunks above `after`, none beyond `run.seq`. The first may begin before it."""
    span = {"key": run.key, "after": after, "until": run.seq}
    if run.size > _PAGE_BYTES:
        span["until"] = _end_of_page(sql, span)
    return [_chunk(sql, *row) for row in sql.execute(_CHUNKS, span)]


def _chunk(sql: Connection, first_seq: int, last_seq: int, public: bool, body: bytes) -> Chunk:
    return Chunk(first_seq, last_seq, public, keyring_of(sql.dialect).decrypt(body))


def _end_of_page(sql: Connection, span: Mapping[str, int]) -> int:
    """The `last_seq` of the chunk that fills a page, found without reading any body."""
    until = span["until"]
    total = 0
    with sql.execute(_SIZES, span) as sizes:
        for last_seq, size in sizes:
            until = last_seq
            total += size
            if total >= _PAGE_BYTES:
                break
    return until


class Tail(NamedTuple):
    seq: int
    """The run's, which the chunks may fall short of."""
    chunks: list[Chunk]


def tails(sql: Connection, after: Mapping[str, int | None]) -> dict[str, Tail]:
    """The next few chunks of many runs, by run id, in one statement. PostgreSQL only.

    Each run's are those above its `seq` in `after`. For None, there are none.
    """
    found: dict[str, Tail] = {}
    if after:
        for run_id, seq, *chunk in sql.exec_driver_sql(_TAILS, ([*after], [*after.values()])).all():
            tail = found.setdefault(run_id, Tail(seq, []))
            if chunk[0] is not None:
                with suppress(KeyMissing):  # Followers are told so when they read for themselves.
                    tail.chunks.append(_chunk(sql, *chunk))
    return found


def snapshot(sql: Connection, run: Run) -> Snapshot:
    """The run as it stands: its stored snapshot, and the events since. See also `snapshots.py`."""
    stored = stored_snapshot(sql, run)
    stored_seq = stored["seq"] if stored else 0
    if stored and stored_seq >= run.seq:
        return stored
    return fold(envelopes(sql, run, stored_seq), stored)


def stored_snapshot(sql: Connection, run: Run) -> Snapshot | None:
    return cast(Snapshot | None, sql.scalar(_SNAPSHOT, {"key": run.key}))


def envelopes(sql: Connection, run: Run, after: int) -> Iterator[dict[str, Any]]:
    """Parse the events above `after`, a page at a time."""
    while after < run.seq:
        found, after = parsed_page(sql, run, after)
        yield from found


def parsed_page(sql: Connection, run: Run, after: int) -> tuple[list[dict[str, Any]], int]:
    """The next events above `after`, and the `seq` to go on from."""
    found = page(sql, run, after)
    if not found:
        return [], run.seq
    return [each for each in parsed(found) if each["seq"] > after], found[-1].last_seq


def parsed(encoded: Iterable[Chunk]) -> list[dict[str, Any]]:
    body = b",".join(chunk.body for chunk in encoded if chunk.body).replace(b"\n", b",")
    return cast(list[dict[str, Any]], orjson.loads(b"[%b]" % body))


def leave_gaps(sql: Connection) -> None:
    """Have each unfinished run skip ahead, over an empty chunk. `power_cuts.py` says why."""
    unfinished = runs.c.ended_at.is_(None)
    gaps = select(runs.c.key, runs.c.seq + 1, runs.c.seq + _GAP, true(), literal(b""))
    columns = ["run_key", "first_seq", "last_seq", "public", "body"]
    sql.execute(insert(chunks).from_select(columns, gaps.where(unfinished)))
    sql.execute(update(runs).where(unfinished).values(seq=runs.c.seq + _GAP))


def is_in_gap(sql: Connection, run: Run, seq: int) -> bool:
    """Whether `seq` is that of an event which a power cut has taken."""
    if run.seq < _GAP:
        return False
    holder = select(chunks.c.first_seq, func.length(chunks.c.body).label("length"))
    holder = holder.where(*_BETWEEN).order_by(chunks.c.last_seq).limit(1)
    found = sql.execute(holder, {"key": run.key, "after": seq, "until": run.seq}).first()
    return found is not None and found.first_seq <= seq and found.length == 0


def store_snapshot(sql: Connection, run: Run) -> int:
    """Bring the stored snapshot up to date, and return its size."""
    return save_snapshot(sql, run, snapshot(sql, run))


def save_snapshot(sql: Connection, run: Run, current: Snapshot) -> int:
    encoded = orjson.dumps(current)
    stored = keyring_of(sql.dialect).encrypt(run.key_id, encoded)
    sql.execute(_SAVE_SNAPSHOT, {"key": run.key, "snapshot": stored, "kept_since": run.ended_at})
    return len(encoded)


def expire_some(sql: Connection, ended_before: float, budget: int = BATCH_ROWS) -> bool:
    """Delete a batch of the chunks of runs that ended before a time. Return whether any were due.

    A run is marked first, so that nobody reads a log with a hole in it.
    """
    due = select(run_bodies.c.run_key, BODY_SIZE).where(run_bodies.c.kept_since < ended_before)
    due = due.order_by(run_bodies.c.kept_since).limit(20).with_for_update(skip_locked=True)
    found = sql.execute(due).all()
    batch = Batch(budget)
    for key, body_size in found:
        sql.execute(update(runs).where(runs.c.key == key).values(expired=True))
        if not delete_some(sql, key, batch):
            break
        sql.execute(_SAVE_SNAPSHOT, {"key": key, "kept_since": None})
        batch.add(body_size)  # SQLite writes the whole row again.
    return bool(found)


def delete_some(sql: Connection, run_key: int, batch: Batch) -> bool:
    """Delete a run's oldest chunks, as many as fit the batch. True says that none is left."""
    taken = batch.take(sql.execute(_OLDEST_SIZES, {"key": run_key}).all())
    if taken:
        sql.execute(_DELETE, {"key": run_key, "after": 0, "until": taken[-1]})
    return not batch.is_full
