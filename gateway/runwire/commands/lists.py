"""The `list_` commands."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import orjson
from pydantic import FiniteFloat, TypeAdapter, ValidationError
from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands import record_access
from runwire.commands.authorization import record_rule
from runwire.commands.context import Server
from runwire.commands.crons import cron_summary
from runwire.delivery.thread_watch import facts_of
from runwire.graphs.loading.catalog import Served
from runwire.graphs.loading.schemas import narrowed
from runwire.search.finding import best_runs, find
from runwire.store import approvals, crons, runs, threads
from runwire_protocol import Refusal, commands, results

_Row = TypeVar("_Row")
_Page = TypeVar("_Page", results.RunPage, results.ThreadPage, results.GraphPage)
_Position = TypeVar("_Position")

_KEY: TypeAdapter[int] = TypeAdapter(commands.Seq)
_THREAD: TypeAdapter[tuple[float, str]] = TypeAdapter(tuple[FiniteFloat, commands.Name])


async def list_runs(server: Server, user: User, command: commands.ListRuns) -> results.RunPage:
    def read(sql: Connection) -> results.RunPage:
        since = command.ended_since.timestamp() if command.ended_since else None
        found = runs.page(
            sql,
            among=permissions.reach(user),
            thread_id=command.thread_id,
            graph=command.graph,
            status=command.status,
            owner=command.owner,
            which=runs.sought(sql, command.find, since),
            before=_position(_KEY, command.cursor),
            limit=command.limit + 1,
        )
        shown = approvals.page_of_runs(sql, found[: command.limit])
        page = results.RunPage(items=[])
        for run, open_approvals in shown:
            view = server.view(permissions.as_finder(user, run), run)
            page["items"].append(view.summary(run, open_approvals))
        return _continued(page, found, lambda run: run.key)

    return await server.database.read(read)


async def list_threads(
    server: Server, user: User, command: commands.ListThreads
) -> results.ThreadPage:
    among = permissions.reach(user)
    beyond = _position(_THREAD, command.cursor)
    limit = command.limit + 1
    if query := (command.query or "").strip():
        await server.indexer.catch_up()
        found = await find(
            server.database, query, among=among, graph=command.graph, beyond=beyond, limit=limit
        )
        hits = await best_runs(server.database, query, found[: command.limit])
    else:
        found = await server.database.read(
            partial(threads.page, among=among, graph=command.graph, beyond=beyond, limit=limit)
        )
        hits = {}
    page = results.ThreadPage(items=[])
    for thread in found[: command.limit]:
        item = cast(results.ThreadSummary, facts_of(thread))
        if thread.id in hits:
            item["run_id"] = hits[thread.id]
        page["items"].append(item)
    return _continued(page, found, lambda thread: (thread.updated_at, thread.id))


async def list_approvals(
    server: Server, user: User, command: commands.ListApprovals
) -> results.ApprovalPage:
    found, has_more = await server.database.read(
        partial(
            approvals.page,
            among=permissions.reach(user),
            reviewable=permissions.review_reach(user),
            reviews=partial(permissions.holds, user),
            filters=command.model_dump(include={"thread_id", "run_id", "graph"}, exclude_none=True),
            ids=command.approval_ids,
            status=command.status,
            oldest_first=command.order == "oldest",
            beyond=_position(_KEY, command.cursor),
            limit=command.limit,
        )
    )
    page = results.ApprovalPage(items=[server.view(user, each).record(each) for each in found])
    if has_more:
        page["cursor"] = str(found[-1].key)
    return page


async def list_crons(server: Server, user: User, command: commands.ListCrons) -> results.CronPage:
    permissions.require_state_read(user, "Listing crons")
    offset = _position(_KEY, command.cursor) or 0
    unfiltered: dict[str, object] = {"assistant_id": None, "thread_id": None, "metadata": {}}
    value = {**unfiltered, "limit": command.limit, "offset": offset}
    rule = await record_rule(server, user, "crons", "search", value)
    columns = command.model_dump(include={"graph", "owner"}, exclude_none=True)
    search = crons.Search(record_access.reach(user, rule, {}, value), {}, columns)
    found = await server.database.read(
        partial(crons.listed, search=search, offset=offset, limit=command.limit + 1)
    )
    page = results.CronPage(items=[cron_summary(cron) for cron in found[: command.limit]])
    if len(found) > command.limit:
        page["cursor"] = str(offset + command.limit)
    return page


async def list_graphs(
    server: Server, user: User, command: commands.ListGraphs
) -> results.GraphPage:
    first = _position(_KEY, command.cursor) or 0
    found = list(enumerate(server.catalog.graphs.values(), start=1))[first:]
    items = [
        results.GraphSummary(
            name=served.name,
            description=served.source.description,
            default=served.name == server.catalog.default,
            chat=served.schema.chat,
            input_schema=_input_schema(served, user),
            output_schema=narrowed(served.schema.outputs, served.exposure.output_keys),
        )
        for _, served in found[: command.limit]
    ]
    return _continued(results.GraphPage(items=items), found, lambda pair: pair[0])


def _input_schema(served: Served, user: User) -> dict[str, Any]:
    """With no `messages` to send, a caller who may set any key is told of them all."""
    inputs = served.schema.inputs
    opened = narrowed(inputs, served.open_inputs)
    if served.schema.chat or not permissions.may_set_values(user, served.policy):
        return opened
    whole = narrowed(inputs, served.open_inputs.union(inputs["properties"]))
    # A state's required keys include those that its nodes fill in.
    return {**whole, "required": opened["required"]}


def _position(kind: TypeAdapter[_Position], cursor: str | None) -> _Position | None:
    try:
        return None if cursor is None else kind.validate_json(cursor)
    except ValidationError:
        raise Refusal("invalid", "cursor: use the one that the previous page gave.") from None


def _continued(page: _Page, found: Sequence[_Row], position: Callable[[_Row], object]) -> _Page:
    """Give a page its cursor, if more rows were found than it has."""
    length = len(page["items"])
    if len(found) > length:
        page["cursor"] = orjson.dumps(position(found[length - 1])).decode()
    return page
