"""The client: a method for each command."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, cast

from runwire.client.credential import Credential, TokenSource
from runwire.client.files import Files
from runwire.client.paging import read_pages
from runwire.client.routing import Router
from runwire.client.run import Run
from runwire.client.socket import socket_url
from runwire.client.subscription import Subscription
from runwire.client.watch import Watch, WatchedSet
from runwire_protocol import RunStatus, Snapshot, results
from runwire_protocol.commands import (
    Breakpoints,
    GetHistory,
    GetThread,
    GetUsage,
    IfBusy,
    ListApprovals,
    ListRuns,
    UsageKey,
)
from runwire_protocol.events import RawMode
from runwire_protocol.uploads import Upload

_Result = TypeVar("_Result")
_Message = str | Sequence[Mapping[str, Any]]


class _Page(TypedDict, total=False):
    limit: int
    cursor: str | None


class Client:
    """A connection to a Runwire server, open inside `async with`.

    `token` is a bearer token, or a function, plain or async, that is asked for one at each
    connection and before each expiry. `on_connection` is told whenever the connection comes or
    goes. `traceparent` is asked at each command for the W3C trace that it belongs to.

    A command waits out a lost connection, a restart and a rate limit; bound it with
    `asyncio.timeout`. Any other `nack` raises `Refusal`.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8080",
        *,
        token: TokenSource = None,
        on_connection: Callable[[bool], object] | None = None,
        traceparent: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._credential = Credential(token)
        self._router = Router(socket_url(url), self._credential, on_connection, traceparent)
        self._connection = self._router.connection
        self._files = Files(socket_url(url), self._credential)

    async def __aenter__(self) -> Self:
        """Connect. Raise `ConnectionError` if no server is there, `Refusal` for a bad token."""
        await self._connection.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Disconnect. The runs go on."""
        await self._connection.close()

    async def start(
        self,
        message: _Message | None = None,
        *,
        graph: str | None = None,
        thread_id: str | None = None,
        input: Any = None,
        run_id: str | None = None,
        parent_run_id: str | None = None,
        after_run_id: str | None = None,
        context: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
        modes: Sequence[RawMode | Literal["custom"]] | None = None,
        if_busy: IfBusy | None = None,
        interrupt_before: Breakpoints | None = None,
        interrupt_after: Breakpoints | None = None,
    ) -> Run:
        """Start a run with a `message` or an `input`, on a new thread unless one is named."""
        return await self._begin(
            "start",
            run_id,
            message=message,
            graph=graph,
            thread_id=thread_id,
            input=input,
            parent_run_id=parent_run_id,
            after_run_id=after_run_id,
            context=context,
            metadata=metadata,
            modes=modes,
            if_busy=if_busy,
            interrupt_before=interrupt_before,
            interrupt_after=interrupt_after,
        )

    async def retry(self, from_run_id: str, *, run_id: str | None = None) -> Run:
        """Continue a failed run from its last checkpoint, as a new run."""
        return await self._begin("retry", run_id, from_run_id=from_run_id)

    async def fork(
        self, from_run_id: str, message: _Message | None = None, *, run_id: str | None = None
    ) -> Run:
        """Run a turn again as a sibling, with the same message or an edited one."""
        return await self._begin("fork", run_id, from_run_id=from_run_id, message=message)

    async def replay(
        self,
        thread_id: str,
        checkpoint_id: str,
        *,
        update: dict[str, Any] | None = None,
        as_node: str | None = None,
        run_id: str | None = None,
    ) -> Run:
        """Branch from a checkpoint, with or without a change to its state."""
        where = {"thread_id": thread_id, "checkpoint_id": checkpoint_id}
        return await self._begin("replay", run_id, **where, update=update, as_node=as_node)

    async def subscribe(self, run_id: str, *, after: int | None = None) -> Run:
        """Follow a run from a `snapshot` of it, or from the event that follows `after`."""
        snapshot = await self.get_run(run_id)
        subscription = Subscription(self._router.subscriptions, run_id)
        with _closed_on_failure(subscription):
            await subscription.attach(snapshot, after)
        return Run(self, subscription)

    async def watch(
        self,
        *,
        thread_id: str | None = None,
        graph: str | None = None,
        since: datetime | None = None,
    ) -> Watch:
        """Follow the unfinished runs that the caller may see, and those ended `since`."""
        watched = WatchedSet(self._router.watches, _given(thread_id=thread_id, graph=graph), since)
        with _closed_on_failure(watched):
            await watched.begin()
        return Watch(watched)

    async def cancel(self, run_id: str) -> RunStatus:
        """Stop a run, and return its status. Harmless on one that has ended."""
        return (await self._call(results.Stopping, "cancel", run_id=run_id))["status"]

    async def resume(
        self,
        answers: Mapping[str, Any],
        *,
        update: dict[str, Any] | None = None,
        answer_id: str | None = None,
    ) -> str:
        """Answer approvals of one run, by their ids, and return that run's id."""
        recorded = await self._call(
            results.Recorded, "resume", answers=dict(answers), update=update, answer_id=answer_id
        )
        return recorded["run_id"]

    async def update_state(
        self,
        thread_id: str,
        values: dict[str, Any] | None,
        *,
        checkpoint_id: str | None = None,
        expected_checkpoint_id: str | None = None,
        ns: Sequence[str] | None = None,
        as_node: str | None = None,
    ) -> str:
        """Change the graph's state, and return the new checkpoint's id.

        Raise `OutcomeUnknown` if the socket is lost before the `ack`.
        """
        where = _given(
            checkpoint_id=checkpoint_id,
            expected_checkpoint_id=expected_checkpoint_id,
            ns=ns,
            as_node=as_node,
        )
        data = {"thread_id": thread_id, "values": values, **where}
        updated: results.Updated = await self._connection.call("update_state", data)
        return updated["checkpoint_id"]

    async def update_thread(
        self, thread_id: str, *, title: str | None = None, metadata: dict[str, Any] | None = None
    ) -> results.ThreadDetails:
        """Rename a thread, or set some keys of its metadata and keep the others."""
        changes = {"title": title, "metadata": metadata}
        return await self._call(
            results.ThreadDetails, "update_thread", thread_id=thread_id, **changes
        )

    async def delete_thread(self, thread_id: str) -> None:
        """Delete a thread. Raise `OutcomeUnknown` if the socket is lost before the `ack`."""
        await self._call(results.Empty, "delete_thread", thread_id=thread_id)

    async def get_run(self, run_id: str) -> Snapshot:
        """Read a run's snapshot."""
        return await self._call(Snapshot, "get_run", run_id=run_id)

    async def get_drawing(self, run_id: str) -> results.Drawing:
        """Read the nodes and edges of a run's graph."""
        return await self._call(results.Drawing, "get_drawing", run_id=run_id)

    async def get_thread(
        self, thread_id: str, *, branch: str | None = None, **page: Unpack[_Page]
    ) -> results.Transcript:
        """Read a transcript: the head's branch, or the newest one through the run `branch`."""
        data = _given(thread_id=thread_id, branch=branch, **page)
        return cast(results.Transcript, await read_pages(self._connection, GetThread, data))

    async def get_history(
        self,
        thread_id: str,
        *,
        limit: int | None = None,
        before: str | None = None,
        order: Literal["asc", "desc"] = "desc",
        values: bool = False,
    ) -> results.History:
        """Read a thread's checkpoints. `before` is the last id of the previous page."""
        page = {"limit": limit, "before": before, "order": order, "values": values}
        data = _given(thread_id=thread_id, **page)
        return cast(results.History, await read_pages(self._connection, GetHistory, data))

    async def get_state(
        self, thread_id: str, *, checkpoint_id: str | None = None, subgraphs: bool = False
    ) -> results.State:
        """Read the graph's state at the head, or at a checkpoint."""
        where = {"thread_id": thread_id, "checkpoint_id": checkpoint_id}
        return await self._call(results.State, "get_state", **where, subgraphs=subgraphs)

    async def get_usage(
        self,
        *,
        user: str | None = None,
        graph: str | None = None,
        model: str | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        group_by: Sequence[UsageKey] | None = None,
        **page: Unpack[_Page],
    ) -> results.UsagePage:
        """Sum your tokens or, as an observer, everyone's. Days are in UTC, and both count."""
        filters = {"user": user, "graph": graph, "model": model, "since": since, "until": until}
        data = _given(**filters, group_by=group_by, **page)
        return cast(results.UsagePage, await read_pages(self._connection, GetUsage, data))

    async def list_runs(
        self,
        *,
        thread_id: str | None = None,
        graph: str | None = None,
        status: RunStatus | None = None,
        owner: str | None = None,
        find: str | None = None,
        ended_since: datetime | None = None,
        **page: Unpack[_Page],
    ) -> results.RunPage:
        """List runs, newest first. `find` is an owner, or a run's, thread's or failure's id."""
        filters = {"thread_id": thread_id, "graph": graph, "status": status, "owner": owner}
        data = _given(**filters, find=find, ended_since=ended_since, **page)
        return cast(results.RunPage, await read_pages(self._connection, ListRuns, data))

    async def get_run_stats(
        self,
        *,
        graph: str | None = None,
        find: str | None = None,
        ended_since: datetime | None = None,
        intervals: Sequence[datetime] = (),
    ) -> results.RunStats:
        """Sum ended runs, in all and in the intervals that begin at these times."""
        filters = {"graph": graph, "find": find, "ended_since": ended_since}
        return await self._call(results.RunStats, "get_run_stats", **filters, intervals=intervals)

    async def list_crons(
        self, *, graph: str | None = None, owner: str | None = None, **page: Unpack[_Page]
    ) -> results.CronPage:
        """List crons, oldest first."""
        return await self._call(results.CronPage, "list_crons", graph=graph, owner=owner, **page)

    async def update_cron(self, cron_id: str, *, enabled: bool) -> results.CronSummary:
        """Pause a cron, or let it go on from its next time."""
        change = {"cron_id": cron_id, "enabled": enabled}
        return await self._call(results.CronSummary, "update_cron", **change)

    async def delete_cron(self, cron_id: str) -> None:
        """Delete a cron. The runs that it has started go on."""
        await self._call(results.Empty, "delete_cron", cron_id=cron_id)

    async def list_threads(
        self, *, graph: str | None = None, query: str | None = None, **page: Unpack[_Page]
    ) -> results.ThreadPage:
        """List threads, or those with all the words of `query`, most recently used first."""
        return await self._call(
            results.ThreadPage, "list_threads", graph=graph, query=query, **page
        )

    async def list_approvals(
        self,
        *,
        thread_id: str | None = None,
        run_id: str | None = None,
        graph: str | None = None,
        approval_ids: list[str] | None = None,
        status: Literal["open", "decided"] | None = None,
        order: Literal["newest", "oldest"] | None = None,
        **page: Unpack[_Page],
    ) -> results.ApprovalPage:
        """List open approvals and the record of decided ones, by default newest first."""
        filters = {"thread_id": thread_id, "run_id": run_id, "graph": graph, "status": status}
        data = _given(**filters, approval_ids=approval_ids, order=order, **page)
        return cast(results.ApprovalPage, await read_pages(self._connection, ListApprovals, data))

    async def list_graphs(self, **page: Unpack[_Page]) -> results.GraphPage:
        """List the served graphs."""
        return await self._call(results.GraphPage, "list_graphs", **page)

    async def upload(
        self,
        file: bytes | str | os.PathLike[str],
        *,
        mime_type: str | None = None,
        filename: str | None = None,
        graph: str | None = None,
    ) -> Upload:
        """Store some bytes, or the file at a path, and return a content block that names it.

        It is tried once: `ConnectionError` means that it should be sent again.
        """
        return await self._files.upload(file, mime_type, _given(filename=filename, graph=graph))

    async def download(self, upload_id: str) -> bytes:
        """Read an upload."""
        return await self._files.download(upload_id)

    async def upload_url(self, upload_id: str) -> str:
        """Return an address that opens this upload alone, with no token, for up to an hour."""
        return await self._files.url(upload_id)

    async def auth(self, token: str) -> results.Authenticated:
        """Go on with another token of the same identity, in place of the one given at first."""
        authenticated = await self._call(results.Authenticated, "auth", token=token.strip())
        self._credential.source = token
        return authenticated

    async def ping(self) -> None:
        """Return once the server has answered."""
        await self._call(results.Empty, "ping")

    async def _call(self, _: type[_Result], command: str, /, **data: Any) -> _Result:
        return cast(_Result, await self._connection.call(command, _given(**data)))

    async def _begin(self, command: str, run_id: str | None, /, **data: Any) -> Run:
        # With an id from here, the server knows a second sending for the same run.
        run_id = secrets.token_hex(16) if run_id is None else run_id
        subscription = Subscription(self._router.subscriptions, run_id)
        with _closed_on_failure(subscription):
            await subscription.begin(command, _given(run_id=run_id, **data))
        return Run(self, subscription)


def _given(**data: Any) -> dict[str, Any]:
    return {key: value for key, value in data.items() if value is not None}


@contextmanager
def _closed_on_failure(follower: Subscription | WatchedSet) -> Iterator[None]:
    try:
        yield
    except BaseException:
        follower.close()
        raise
