"""`get_usage`, and the daily limit."""

import asyncio
from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from typing import cast

import orjson
from pydantic import TypeAdapter, ValidationError

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.graphs.usage import today
from runwire.runs.transaction import Transaction
from runwire.store.batches import PAUSE_SECONDS
from runwire.store.bulk import Row
from runwire.store.paging import page_length
from runwire.store.tables import USAGE_COUNTS
from runwire.store.usage import sums
from runwire_protocol import Refusal, commands, results

_COLUMNS = {"user": "identity", "day": "day", "graph": "graph", "model": "model"}
"""By their names in the protocol, and in the order in which they sort."""
_GROUP = TypeAdapter(list[commands.Name | None])


async def get_usage(server: Server, user: User, command: commands.GetUsage) -> results.UsagePage:
    names = [name for name in _COLUMNS if name in command.group_by]
    filters = {
        "identity": permissions.whose_usage(user, command.user),
        "graph": command.graph,
        "model": command.model,
    }
    query = sums.Query(
        group_by=[_COLUMNS[name] for name in names],
        filters={column: value for column, value in filters.items() if value},
        since=command.since,
        until=command.until,
        after=_last_group(command.cursor, len(names)),
    )
    found = [_item(row, names) for row in await _read(server, query, command.limit + 1)]
    shown = found[: page_length(len(orjson.dumps(each)) for each in found[: command.limit])]
    # A group comes to nothing if its model's name was learned only after its tokens were stored.
    items = [each for each in shown if not names or any(map(each.get, USAGE_COUNTS))]
    page = results.UsagePage(items=cast(list[results.UsageSum], items))
    if len(found) > len(shown):
        page["cursor"] = orjson.dumps([shown[-1][name] for name in names]).decode()
    if server.settings.max_daily_tokens:
        page["max_daily_tokens"] = server.settings.max_daily_tokens
    return page


def require_tokens_left(server: Server, user: User, transaction: Transaction) -> None:
    """Refuse a new run to a user who has reached the daily limit."""
    limit = server.settings.max_daily_tokens
    if limit is None:
        return
    day = today()
    if not transaction.is_within(sums.Allowance(user.identity, day, limit)):
        tomorrow = date.fromisoformat(day) + timedelta(days=1)
        raise Refusal(
            "limit_exceeded",
            f"You have reached your daily limit of {limit:,} tokens (max_daily_tokens). "
            f"It resets at {tomorrow}T00:00:00Z.",
        )


async def _read(server: Server, query: sums.Query, limit: int) -> list[Row]:
    found: list[Row] = []
    first = query.after[0] if query.after and query.after[0] else sums.FIRST_IDENTITY
    while True:
        reading = partial(sums.read_some, query=query, first=first, limit=limit - len(found))
        some, following = await server.database.read(reading)
        found += some
        if following is None or len(found) == limit:
            return found
        first = following
        await asyncio.sleep(PAUSE_SECONDS)


def _item(row: Row, names: Sequence[str]) -> Row:
    """An unnamed model is None, and a sum over no rows is 0."""
    group = {name: row[_COLUMNS[name]] or None for name in names}
    return group | {name: row[name] or 0 for name in USAGE_COUNTS}


def _last_group(cursor: str | None, length: int) -> list[str] | None:
    if cursor is None:
        return None
    try:
        group = _GROUP.validate_json(cursor)
    except ValidationError:
        group = []
    if not group or len(group) != length:
        raise Refusal("invalid", "cursor: use the one that the previous page gave.")
    return [each or "" for each in group]
