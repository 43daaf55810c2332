"""The titles and runs that have changed since they were indexed.

Nothing is locked while their terms are worked out. Instead the result is stored only if nobody has
changed the index meanwhile, so that an older text never replaces a newer one.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import orjson
import structlog
from sqlalchemy import (
    ColumnElement,
    Connection,
    LargeBinary,
    case,
    delete,
    func,
    insert,
    select,
    type_coerce,
)

from runwire.store.batches import Batch
from runwire.store.keyring import KeyMissing, keyring_of
from runwire.store.rows import Request
from runwire.store.runs import BODY_SIZE
from runwire.store.search import terms
from runwire.store.search.terms import TITLE, Change, Place
from runwire.store.tables import run_bodies, runs, threads, unindexed
from runwire.store.tables import terms as terms_table
from runwire_protocol import Snapshot

log = structlog.get_logger()

_ENTRIES_AT_ONCE = 200


@dataclass
class Source:
    """A title, or a run. That has a request until it has a snapshot, and neither once deleted."""

    place: Place
    graph: str | None = None
    key_id: str | None = None
    title: str = ""
    request: Request | None = None
    snapshot: Snapshot | None = None
    indexed: dict[int, str] = field(default_factory=dict)
    """Its rows of terms, by key."""


@dataclass
class Due:
    version: int
    keys: list[int]
    sources: list[Source]
    has_more: bool


def _undecoded(column: ColumnElement[Any]) -> ColumnElement[bytes]:
    return type_coerce(column, LargeBinary)


_ENTRIES = (
    select(unindexed, func.coalesce(BODY_SIZE, 0).label("size"), terms.VERSION.label("version"))
    .outerjoin(runs, runs.c.key == unindexed.c.run_key)
    .outerjoin(run_bodies, run_bodies.c.run_key == unindexed.c.run_key)
    .outerjoin(threads, threads.c.id == unindexed.c.thread_id)
    .order_by(unindexed.c.key.desc())
    .limit(_ENTRIES_AT_ONCE)
)
_RUNS = select(
    runs.c.thread_id,
    runs.c.key,
    runs.c.graph,
    runs.c.key_id,
    _undecoded(case((run_bodies.c.snapshot.is_(None), run_bodies.c.request))),
    _undecoded(run_bodies.c.snapshot),
).outerjoin(run_bodies, (run_bodies.c.run_key == runs.c.key) & ~runs.c.deleted & ~runs.c.aside)
_TITLES = select(threads.c.id, threads.c.graph, threads.c.key_id, _undecoded(threads.c.title))
_OF_RUNS = select(terms_table).join(
    runs, (runs.c.thread_id == terms_table.c.thread_id) & (runs.c.key == terms_table.c.run_key)
)
_OF_TITLES = select(terms_table).where(terms_table.c.run_key == TITLE)


def newest(sql: Connection) -> Due | None:
    """A batch. What this server has no key for is left to another."""
    keyring = keyring_of(sql.dialect)
    readable = (keyring.opens(runs) | runs.c.deleted) & keyring.opens(threads)
    found = sql.execute(_ENTRIES.where(readable)).all()
    if not found:
        return None
    batch = Batch(_ENTRIES_AT_ONCE)
    entries = batch.take((entry, entry.size) for entry in found)
    sources = [
        *_runs(sql, {entry.run_key for entry in entries} - {None}),
        *_titles(sql, {entry.thread_id for entry in entries} - {None}),
    ]
    return Due(found[0].version, [entry.key for entry in entries], sources, batch.is_full)


def add_runs(sql: Connection, thread_id: str) -> None:
    """For runs that were hidden when their bodies were stored, and so may have been passed over."""
    its_runs = select(runs.c.key).where(runs.c.thread_id == thread_id)
    sql.execute(insert(unindexed).from_select(["run_key"], its_runs))


def settle(sql: Connection, due: Due, change: Change) -> bool:
    """Store the change, unless the index is no longer as it was read."""
    if not terms.advance(sql, only_from=due.version):
        return False
    change.store(sql)
    sql.execute(delete(unindexed).where(unindexed.c.key.in_(due.keys)))
    return True


def _runs(sql: Connection, keys: Collection[int]) -> Iterable[Source]:
    if not keys:
        return ()
    wanted = runs.c.key.in_(keys)
    found = {}
    for thread_id, key, graph, key_id, request, snapshot in sql.execute(_RUNS.where(wanted)):
        source = found[key] = Source(Place(thread_id, key), graph, key_id)
        source.request = _decoded(sql, request, thread_id)
        source.snapshot = _decoded(sql, snapshot, thread_id)
    for row in sql.execute(_OF_RUNS.where(wanted)):
        found[row.run_key].indexed[row.key] = row.terms
    return found.values()


def _titles(sql: Connection, ids: Collection[str]) -> Iterable[Source]:
    if not ids:
        return ()
    found = {each: Source(Place(each, TITLE)) for each in ids}
    for id_, graph, key_id, title in sql.execute(_TITLES.where(threads.c.id.in_(ids))):
        found[id_] = Source(Place(id_, TITLE), graph, key_id, _decoded(sql, title, id_) or "")
    for row in sql.execute(_OF_TITLES.where(terms_table.c.thread_id.in_(ids))):
        found[row.thread_id].indexed[row.key] = row.terms
    return found.values()


def _decoded(sql: Connection, stored: bytes | None, thread_id: str) -> Any:
    """One damaged value must not keep all other threads out of the index."""
    try:
        return stored and orjson.loads(keyring_of(sql.dialect).decrypt(stored))
    except (ValueError, KeyMissing):
        log.warning("thread_not_indexed", thread_id=thread_id)
        return None
