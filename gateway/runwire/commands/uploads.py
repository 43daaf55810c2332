"""Who may read an upload, and how a command's uploads come to its thread."""

import time
from functools import partial
from typing import TypeVar

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.authorization import for_thread
from runwire.commands.context import Server
from runwire.graphs.attachments.references import is_id
from runwire.runs.transaction import Transaction
from runwire.store import threads, uploads
from runwire.store.rows import Thread
from runwire.store.uploads import Upload
from runwire.uploads import attaching
from runwire_protocol import Refusal

_T = TypeVar("_T")

_THREADS_TRIED = 100


async def readable_upload(server: Server, user: User, upload_id: str) -> Upload:
    """One of the caller's own, or one that is in a thread which they may read."""
    finding = partial(uploads.get, upload_id=upload_id, now=time.time())
    upload = await server.database.read(finding) if is_id(upload_id) else None
    if upload and (upload.owner == user.identity or await _reads_a_holder(server, user, upload)):
        return upload
    raise Refusal("not_found", "There is no such upload.")


async def _reads_a_holder(server: Server, user: User, upload: Upload) -> bool:
    holders = await server.database.read(
        lambda sql: uploads.threads_with(sql, upload.id, user.identity, _THREADS_TRIED)
    )
    for thread_id in holders:
        try:
            reader = await for_thread(server, user, thread_id)
            thread = await server.database.read(partial(threads.get, thread_id=thread_id))
            permissions.readable(reader, thread, "thread")
        except Refusal as refusal:
            if refusal.code not in ("not_found", "forbidden"):
                raise
        else:
            return True
    return False


def attach(
    server: Server,
    user: User,
    transaction: Transaction,
    thread: Thread,
    given: _T,
    graph: str | None = None,
) -> _T:
    """`graph` is needed where the thread may have none yet."""
    sql, now = transaction.sql, transaction.now
    return attaching.attach(sql, server.settings, user, thread, thread.graph or graph, given, now)


async def attach_ahead(server: Server, user: User, thread_id: str, given: _T) -> _T:
    """For an update, which the graph's reducers and routing get before its command commits."""

    def change(transaction: Transaction) -> _T:
        thread = permissions.own(user, transaction.thread(thread_id), "thread")
        return attach(server, user, transaction, thread, given)

    return await server.journal.change(change) if attaching.may_name_uploads(given) else given
