"""Storing a file as it arrives.

Each slice has a transaction of its own, so a slow sender holds one slice of memory and no
connection. Room in the quota is taken before it is filled: all at once if the sender has said how
much will come, and otherwise a slice at a time.
"""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection

from runwire.access.identity import LocalUser, User
from runwire.graphs.attachments.references import new_id
from runwire.settings import Settings
from runwire.store import uploads
from runwire.store.database import Database, Unavailable
from runwire.store.uploads import SLICE_BYTES, About, Upload
from runwire.uploads.erasing import erase_lapsed
from runwire_protocol import Refusal
from runwire_protocol.limits import MAX_UPLOADS_PER_IDENTITY

_SLICE_SECONDS = 600
"""With no new slice for this long, an upload lapses. Its server may have died."""


async def receive(
    database: Database,
    settings: Settings,
    user: User,
    pieces: AsyncIterator[bytes],
    *,
    about: About,
    expected_size: int,
    graph: str | None,
) -> Upload:
    """Return once it is all on disk. If that fails, or is cancelled, nothing of it is kept."""
    quota = None if isinstance(user, LocalUser) else settings.max_upload_bytes_per_identity
    key_id = database.keyring.ids_by_graph.get(graph)
    expires_at = time.time() + _SLICE_SECONDS
    upload = Upload(new_id(), user.identity, about, expected_size, False, expires_at, key_id)
    await database.write(partial(_begin, upload, quota))
    try:
        size = 0
        async for body in _in_slices(pieces):
            await database.write(partial(_add_slice, upload, quota, size, body))
            size += len(body)
        if not size:
            raise Refusal("invalid", "The body is empty. Send the file's bytes as the body.")
        await database.write(partial(_renew, upload, settings.upload_ttl, size=size, complete=True))
        await database.flush()
    except BaseException:
        with suppress(Unavailable):  # It then lapses by itself.
            await database.write(partial(uploads.discard, upload_id=upload.id))
            await erase_lapsed(database)
        raise
    return replace(upload, size=size)


async def _in_slices(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    gathered = bytearray()
    async for piece in pieces:
        gathered += piece
        while len(gathered) >= SLICE_BYTES:
            yield bytes(gathered[:SLICE_BYTES])
            del gathered[:SLICE_BYTES]
    if gathered:
        yield bytes(gathered)


def _begin(upload: Upload, quota: int | None, sql: Connection) -> None:
    if quota is not None:
        _require_room(sql, upload.owner, quota, more_bytes=upload.size, more_uploads=1)
    uploads.add(sql, upload)


def _add_slice(upload: Upload, quota: int | None, at: int, body: bytes, sql: Connection) -> None:
    room = max(upload.size, at)
    size = max(room, at + len(body))
    if quota is not None and size > room:
        _require_room(sql, upload.owner, quota, more_bytes=size - room, more_uploads=0)
    _renew(upload, _SLICE_SECONDS, sql, size=size)
    uploads.add_slice(sql, upload, at // SLICE_BYTES, body)


def _renew(upload: Upload, seconds: float, sql: Connection, **changes: object) -> None:
    now = time.time()
    if not uploads.save(sql, upload.id, now, expires_at=now + seconds, **changes):
        raise Refusal("invalid", "The body came too slowly.")


def _require_room(
    sql: Connection, owner: str, quota: int, *, more_bytes: int, more_uploads: int
) -> None:
    count, size = uploads.lock_usage(sql, owner, time.time())
    if size + more_bytes > quota:
        fault = f"Your uploads may take {quota:,} bytes in all, and this one does not fit."
    elif count + more_uploads > MAX_UPLOADS_PER_IDENTITY:
        fault = f"You have {MAX_UPLOADS_PER_IDENTITY:,} uploads, which is the most."
    else:
        return
    raise Refusal("limit_exceeded", f"{fault} Delete a thread that has attachments.")
