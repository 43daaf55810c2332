"""Copying a thread's checkpoints, and erasing some of them. Neither revives any state."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from functools import partial
from typing import Any

from langgraph.checkpoint.base import CheckpointMetadata
from sqlalchemy import Connection

from runwire.graphs.checkpoints.headers import Header
from runwire.graphs.checkpoints.own.parts import Parts
from runwire.graphs.checkpoints.own.record import Record
from runwire.graphs.checkpoints.own.saver import Saver
from runwire.store import state_rows, states, tables
from runwire.store.batches import BATCH_ROWS, in_batches
from runwire.store.bulk import Insert, Row
from runwire.store.database import Database
from runwire.store.state_rows import Key, Scan

Write = Callable[[Callable[[Connection], bool]], Awaitable[bool]]
"""Runs one batch in a transaction, or raises if the work may not go on."""


async def headers(saver: Saver, thread_id: str) -> list[Header]:
    parts = saver.parts_of(thread_id)
    return [
        Header(row["id"], Record(*parts.decoded(row["body"])).metadata, row["ns"], row["parent_id"])
        async for row in _rows(saver.database, Scan(tables.states, thread_id))
    ]


async def copy(
    source_id: str,
    target: Parts,
    relabel: Callable[[CheckpointMetadata], CheckpointMetadata],
    write: Write,
) -> None:
    """Parts go first, as they are erased last. Only a checkpoint's metadata names its thread."""

    def moved(row: Row) -> Row:
        return row | {"thread_id": target.thread_id}

    def relabelled(row: Row) -> Row:
        record = Record(*target.decoded(row["body"]))
        record = record._replace(metadata=relabel(record.metadata))
        return row | target.row([*record], [*record.values.values()])

    def copy_some(scan: Scan, add: Insert, change: Callable[[Row], Row], sql: Connection) -> bool:
        rows = scan.rows(sql)
        add(sql, [*map(change, rows)])
        return bool(rows)

    for add, change in (
        (states.ADD_PARTS, moved),
        (states.ADD_WRITES, moved),
        (states.ADD_STATES, relabelled),
    ):
        scan = Scan(add.table, source_id)
        await in_batches(partial(write, partial(copy_some, scan, add, change)))


async def erase(database: Database, thread_id: str, doomed: Collection[Header]) -> None:
    """Their parts stay, for `erase_unused_parts`. Writes go first: only a state leads to them."""
    places = {(thread_id, each.ns, each.id) for each in doomed}
    for table in (tables.state_writes, tables.states) if places else ():
        erasing = partial(_erase_some, Scan(table, thread_id), lambda key: key[:3] in places)
        await in_batches(partial(database.write, erasing))


async def erase_unused_parts(database: Database, thread_id: str, write: Write) -> bool:
    """Return False if the thread gained a checkpoint meanwhile, which may use any of them.

    `write` must hold the thread's lock, and see that no leg is executing.
    """
    fingerprint = partial(state_rows.fingerprint, thread_id=thread_id)
    before = await database.read(fingerprint)
    used = await _used_parts(database, thread_id)
    scan = Scan(tables.state_parts, thread_id)
    is_unchanged = True

    def erase_some(sql: Connection) -> bool:
        nonlocal is_unchanged
        keys = scan.keys(sql)
        if unused := [key for key in keys if key[1] not in used]:
            is_unchanged = fingerprint(sql) == before
            scan.erase(sql, unused if is_unchanged else ())
        return bool(keys) and is_unchanged

    await in_batches(partial(write, erase_some))
    return is_unchanged


async def _used_parts(database: Database, thread_id: str) -> set[str]:
    used: set[str] = set()
    for table in (tables.states, tables.state_writes):
        async for row in _rows(database, Scan(table, thread_id), "refs"):
            used |= states.digests_of([row["refs"]])
    unread = [*used]
    while unread:
        some = unread[-BATCH_ROWS:]
        del unread[-BATCH_ROWS:]
        named = await database.read(partial(state_rows.named_by, thread_id=thread_id, digests=some))
        unread += named - used
        used |= named
        await asyncio.sleep(0)
    return used


def _erase_some(scan: Scan, is_doomed: Callable[[Key], bool], sql: Connection) -> bool:
    keys = scan.keys(sql)
    scan.erase(sql, [*filter(is_doomed, keys)])
    return bool(keys)


async def _rows(database: Database, scan: Scan, *columns: str) -> AsyncIterator[dict[str, Any]]:
    while rows := await database.read(lambda sql: scan.rows(sql, *columns)):
        for row in rows:
            yield row
        await asyncio.sleep(0)  # Reading SQLite never suspends.
