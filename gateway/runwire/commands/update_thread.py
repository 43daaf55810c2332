"""`update_thread`: a thread's title and metadata.

The LangGraph API has no titles, so its front ends keep them in the metadata. To let both kinds of
client share a thread, giving a title and setting the metadata's `title` are the same change.
"""

from collections.abc import Mapping
from typing import Any

import orjson

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.authorization import require_indexable
from runwire.commands.context import Server
from runwire.commands.sharing import record_contributor
from runwire.delivery.thread_watch import details_of
from runwire.runs.transaction import Transaction
from runwire.store.rows import Thread
from runwire_protocol import commands
from runwire_protocol.limits import MAX_TITLE_CHARS
from runwire_protocol.results import ThreadDetails


async def update_thread(
    server: Server, user: User, command: commands.UpdateThread
) -> ThreadDetails:
    """Keys that the command does not name are kept."""
    changes = changes_in(command)

    def update(transaction: Transaction) -> Thread:
        thread = permissions.own(user, transaction.thread(command.thread_id), "thread")
        merged = {**thread.metadata, **changes}
        has_grown = len(orjson.dumps(merged)) > len(orjson.dumps(thread.metadata))
        if has_grown:  # A thread may have been stored with more than the limit.
            command.parse({"thread_id": thread.id, "metadata": merged})
        if server.handlers:
            require_indexable(merged)
        record_contributor(thread, user)  # A graph reads its thread's metadata.
        thread.metadata = merged
        take_title(thread, changes)
        transaction.edited(thread)
        return thread

    return details_of(await server.journal.change(update))


def changes_in(command: commands.UpdateThread) -> dict[str, Any]:
    title = {} if command.title is None else {"title": command.title}
    return {**(command.metadata or {}), **title}


def take_title(thread: Thread, metadata: Mapping[str, Any]) -> None:
    if isinstance(title := metadata.get("title"), str):
        thread.title = title[:MAX_TITLE_CHARS]
