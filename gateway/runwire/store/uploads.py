"""Queries on uploads, their bytes, and the threads that hold them.

An upload that no thread holds has an `expires_at`. Once that has passed, no query finds it, and it
only waits for `erase_some`. So a lapsed, an aborted and a deleted upload all go in the same way.
"""

import asyncio
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, NotRequired, TypedDict

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    delete,
    exists,
    func,
    insert,
    literal,
    or_,
    select,
    update,
)

from runwire.store.batches import BATCH_ROWS, Batch
from runwire.store.database import Database
from runwire.store.keyring import keyring_of
from runwire.store.rows import selecting
from runwire.store.tables import encrypted, thread_uploads, threads, upload_slices, uploads
from runwire_protocol import Refusal

SLICE_BYTES = 240 * 1024
"""Of each slice but the last, so it cannot change. A multiple of 3, which base64 does not pad."""

_OWNER_LOCK = 0x72756E07
_LONG_AGO = 0


class About(TypedDict):
    mime_type: str
    filename: NotRequired[str]


@dataclass
class Upload:
    id: str
    owner: str
    about: About
    size: int
    """Until it is complete, the room that it has in its owner's quota."""
    complete: bool
    expires_at: float | None
    """None while a thread holds it."""
    key_id: str | None


_ALL = selecting(uploads, Upload)


def _is_live(now: float) -> ColumnElement[bool]:
    return or_(uploads.c.expires_at.is_(None), uploads.c.expires_at > now)


def _ids_in(thread_id: str) -> Select[Any]:
    return select(thread_uploads.c.upload_id).where(thread_uploads.c.thread_id == thread_id)


def lock_usage(sql: Connection, owner: str, now: float) -> tuple[int, int]:
    """How many uploads and bytes an owner has. No other transaction can add to them meanwhile."""
    if sql.dialect.name == "postgresql":
        sql.execute(select(func.pg_advisory_xact_lock(_OWNER_LOCK, func.hashtext(owner))))
    totals = select(func.count(), func.coalesce(func.sum(uploads.c.size), 0))
    count, size = sql.execute(totals.where(uploads.c.owner == owner, _is_live(now))).one()
    return count, int(size)


def add(sql: Connection, upload: Upload) -> None:
    sql.execute(insert(uploads), encrypted(sql, uploads, upload.key_id, vars(upload)))


def save(sql: Connection, upload_id: str, now: float, **changes: object) -> bool:
    """Return whether the upload was still there to be changed."""
    its_row = update(uploads).where(uploads.c.id == upload_id, _is_live(now))
    return sql.execute(its_row.values(changes)).rowcount == 1


def add_slice(sql: Connection, upload: Upload, number: int, body: bytes) -> None:
    stored = keyring_of(sql.dialect).encrypt(upload.key_id, body)
    row = {"upload_id": upload.id, "number": number, "body": stored}
    sql.execute(insert(upload_slices), row)


def get(sql: Connection, upload_id: str, now: float) -> Upload | None:
    query = _ALL.where(uploads.c.id == upload_id, uploads.c.complete, _is_live(now))
    row = sql.execute(query).first()
    return Upload(*row) if row else None


async def read(
    database: Database, upload: Upload, start: int = 0, stop: int | None = None
) -> AsyncIterator[bytes]:
    """Its bytes, a slice at a time. Raises `not_found` if it is erased meanwhile."""
    stop = upload.size if stop is None else stop
    for at in range(start - start % SLICE_BYTES, stop, SLICE_BYTES):
        body = await database.read(partial(_slice, upload=upload, number=at // SLICE_BYTES))
        yield body[max(start - at, 0) : stop - at]
        await asyncio.sleep(0)  # A query to SQLite lets nothing else run.


def _slice(sql: Connection, upload: Upload, number: int) -> bytes:
    query = select(upload_slices.c.body).filter_by(upload_id=upload.id, number=number)
    stored: bytes | None = sql.scalar(query)
    if stored is None:
        raise Refusal("not_found", "There is no such upload.")
    # Only the key tells, since a file in the clear may begin as an encrypted value does.
    return keyring_of(sql.dialect).decrypt(stored) if upload.key_id else stored


def lock_owned(sql: Connection, owner: str, ids: Collection[str], now: float) -> list[Upload]:
    """Those of these that are the owner's, and can be given to a thread."""
    query = _ALL.where(uploads.c.id.in_(ids), uploads.c.owner == owner)
    query = query.where(uploads.c.complete, _is_live(now)).order_by(uploads.c.id)
    return [Upload(*row) for row in sql.execute(query.with_for_update())]


def of_thread(sql: Connection, thread_id: str) -> dict[str, Upload]:
    query = _ALL.where(uploads.c.id.in_(_ids_in(thread_id)))
    return {row.id: Upload(*row) for row in sql.execute(query)}


def threads_with(sql: Connection, upload_id: str, owner_first: str, limit: int) -> list[str]:
    """The ids of the threads that hold it: one owner's, and then the most recently used."""
    query = select(threads.c.id).join(thread_uploads, thread_uploads.c.thread_id == threads.c.id)
    query = query.where(thread_uploads.c.upload_id == upload_id)
    query = query.order_by(threads.c.owner != owner_first, threads.c.updated_at.desc())
    return list(sql.scalars(query.limit(limit)))


def give_to_thread(sql: Connection, thread_id: str, ids: Collection[str]) -> None:
    """These must be locked, and new to the thread."""
    sql.execute(insert(thread_uploads), [{"thread_id": thread_id, "upload_id": id_} for id_ in ids])
    sql.execute(update(uploads).where(uploads.c.id.in_(ids)).values(expires_at=None))


def share(sql: Connection, from_thread_id: str, to_thread_id: str) -> None:
    """Let a new copy of a thread hold its uploads too."""
    original = select(threads.c.id).filter_by(id=from_thread_id, deleted_at=None)
    if sql.scalar(original.with_for_update()) is None:  # Or its deletion could take them meanwhile.
        raise Refusal("not_found", "There is no such thread.")
    held = _ids_in(from_thread_id).add_columns(literal(to_thread_id))
    sql.execute(insert(thread_uploads).from_select(["upload_id", "thread_id"], held))
    its_row = update(threads).where(threads.c.id == to_thread_id, _ids_in(to_thread_id).exists())
    sql.execute(its_row.values(has_uploads=True))


def hand_over(sql: Connection, thread_id: str, owner: str, to: str) -> None:
    theirs = update(uploads).where(uploads.c.id.in_(_ids_in(thread_id)), uploads.c.owner == owner)
    sql.execute(theirs.values(owner=to))


def release(sql: Connection, thread_id: str) -> None:
    """Take a locked thread's uploads from it. Those that no other thread holds lapse."""
    # Without these locks, two threads that go at once might each leave an upload to the other.
    held = select(uploads.c.id).where(uploads.c.id.in_(_ids_in(thread_id))).order_by(uploads.c.id)
    ids = list(sql.scalars(held.with_for_update()))
    sql.execute(delete(thread_uploads).where(thread_uploads.c.thread_id == thread_id))
    is_held = exists().where(thread_uploads.c.upload_id == uploads.c.id)
    sql.execute(update(uploads).where(uploads.c.id.in_(ids), ~is_held).values(expires_at=_LONG_AGO))


def discard(sql: Connection, upload_id: str) -> None:
    sql.execute(update(uploads).where(uploads.c.id == upload_id).values(expires_at=_LONG_AGO))


def any_has_lapsed(sql: Connection, now: float) -> bool:
    return sql.scalar(select(uploads.c.id).where(uploads.c.expires_at <= now).limit(1)) is not None


def erase_some(sql: Connection, now: float) -> bool:
    """Of those that have lapsed. Return whether more may be left."""
    batch = Batch()
    lapsed = select(uploads.c.id).where(uploads.c.expires_at <= now).limit(1)
    while upload_id := sql.scalar(lapsed.with_for_update(skip_locked=True)):
        discard(sql, upload_id)  # Also for a server whose clock is behind.
        is_its = upload_slices.c.upload_id == upload_id
        sizes = select(upload_slices.c.number, func.length(upload_slices.c.body)).where(is_its)
        numbers = batch.take(sql.execute(sizes.limit(BATCH_ROWS)).all())
        sql.execute(delete(upload_slices).where(is_its, upload_slices.c.number.in_(numbers)))
        if batch.is_full:
            return True
        sql.execute(delete(uploads).where(uploads.c.id == upload_id))
        batch.add(SLICE_BYTES // 8)  # For its five statements.
    return False
