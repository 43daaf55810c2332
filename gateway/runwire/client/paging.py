"""Following the server's pages, which end early when their items are large."""

from typing import Any

from runwire.client.connection import Connection
from runwire_protocol.commands import Command, GetHistory, GetThread

_ITEMS: dict[type[Command], str] = {GetThread: "runs", GetHistory: "checkpoints"}


async def read_pages(connection: Connection, command: type[Command], data: dict[str, Any]) -> Any:
    """The command's result, with as many items as its `limit` asks for if there are that many."""
    key = _ITEMS.get(command, "items")
    cursor_field = "before" if command is GetHistory else "cursor"
    limit = data.get("limit", command.model_fields["limit"].default)
    whole = await connection.call(command.name, data)
    while "cursor" in whole and len(whole[key]) < limit:
        rest = {cursor_field: whole["cursor"], "limit": limit - len(whole[key])}
        page = await connection.call(command.name, data | rest)
        if command is GetThread:  # Its pages go back in time.
            page[key] += whole[key]
        else:
            page[key][:0] = whole[key]
        whole = page
    return whole
