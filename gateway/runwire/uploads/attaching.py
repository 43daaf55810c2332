"""Giving a thread the uploads that a command names. This is where their owner is checked."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

import orjson
from sqlalchemy import Connection

from runwire.access.identity import User
from runwire.graphs.attachments import references
from runwire.graphs.attachments.walking import replaced
from runwire.settings import Settings
from runwire.store import uploads
from runwire.store.keyring import keyring_of
from runwire.store.rows import Thread
from runwire.store.uploads import Upload
from runwire.uploads.describing import block_of, kind_of
from runwire_protocol import Refusal
from runwire_protocol.limits import MAX_UPLOADS_PER_THREAD

_T = TypeVar("_T")


def may_name_uploads(given: object) -> bool:
    """Far quicker than looking at each value."""
    encoded = orjson.dumps(given)
    return b'"upload_id"' in encoded or b"upload:" in encoded


def attach(
    sql: Connection,
    settings: Settings,
    user: User,
    thread: Thread,
    graph: str | None,
    given: _T,
    now: float,
) -> _T:
    """Return `given` with each of its blocks described. The thread must be locked, and is changed.

    It may name the caller's own uploads, and those that the thread already holds.
    """
    if not may_name_uploads(given):
        return given
    _require_real_ids(given)
    named = references.ids_within(given)
    if not named:
        return given
    held = uploads.of_thread(sql, thread.id)
    new_ids = {*named} - held.keys()
    if len(held) + len(new_ids) > MAX_UPLOADS_PER_THREAD:
        raise _too_much(f"{MAX_UPLOADS_PER_THREAD:,} attachments")
    held |= {each.id: each for each in uploads.lock_owned(sql, user.identity, new_ids, now)}
    if new_ids - held.keys():
        raise _missing(min(new_ids - held.keys()))
    _require_key_of(sql, graph, [held[each] for each in sorted(new_ids)])
    # A model is sent a file as often as it is named.
    counted = [*named, *held.keys() - {*named}]
    if sum(held[each].size for each in counted) > settings.max_upload_bytes_per_thread:
        raise _too_much(f"{settings.max_upload_bytes_per_thread:,} bytes of attachments")
    described = replaced(given, partial(_described, held))
    if new_ids:
        uploads.give_to_thread(sql, thread.id, new_ids)
        thread.has_uploads = True
    return cast(_T, described)


def _require_real_ids(given: object) -> None:
    """Outside messages, an `upload_id` of another form may be the graph's own."""

    def check(value: object) -> object:
        if references.is_reference_block(value) and not references.is_id(value["upload_id"]):
            raise _missing(value["upload_id"])
        return value

    if isinstance(given, dict):
        replaced(given.get("messages"), check)


def _require_key_of(sql: Connection, graph: str | None, new: Iterable[Upload]) -> None:
    """With no key a file would be in the clear, and another graph's may go with that graph."""
    key_id = keyring_of(sql.dialect).ids_by_graph.get(graph)
    for upload in new:
        if upload.key_id != key_id:
            raise Refusal(
                "conflict",
                f"upload_id: {upload.id} was stored for a graph with another cipher than "
                f"{graph!r}. Upload it again, with that as its `graph`.",
            )


def _described(held: Mapping[str, Upload], value: str | dict[str, Any]) -> object:
    upload_id = references.id_named_by(value)
    if upload_id is None or isinstance(value, str):
        return value
    upload = held[upload_id]
    kind = value["type"]
    if kind in ("image", "audio") and kind != kind_of(upload):
        raise Refusal(
            "invalid",
            f"upload_id: {upload_id} is {upload.about['mime_type']}, so its block cannot be of the "
            f"type {kind!r}. Use 'file', or upload it with its own Content-Type.",
        )
    return {**value, **block_of(upload), "type": kind}


def _missing(upload_id: object) -> Refusal:
    return Refusal("not_found", f"upload_id: you have no upload {upload_id!r:.100}, or it expired.")


def _too_much(limit: str) -> Refusal:
    return Refusal("limit_exceeded", f"A thread may have at most {limit}. Start another.")
