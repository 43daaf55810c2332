"""`get_run` and `get_thread`: snapshots."""

from typing import Any, cast

import orjson
from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import STATE_READ, User
from runwire.commands.context import Server
from runwire.commands.start_point import retry_of, turn_in
from runwire.json_values import jsonable
from runwire.store import branches, runs, snapshots, threads
from runwire.store.paging import PAGE_BYTES
from runwire.store.rows import Run, Thread
from runwire_protocol import Snapshot, commands
from runwire_protocol.results import Transcript, Turn


async def get_run(server: Server, user: User, command: commands.GetRun) -> Snapshot:
    run = await server.readable_run(user, command.run_id)
    return server.view(user, run).snapshot(await snapshots.of_run(server.database, run))


async def get_thread(server: Server, user: User, command: commands.GetThread) -> Transcript:
    def read(sql: Connection) -> tuple[Thread, list[Run], list[dict[str, Any]]]:
        # The queue is read first: a run that is claimed meanwhile is then found twice, not never.
        queue = runs.queue(sql, command.thread_id)
        thread = permissions.readable(user, threads.get(sql, command.thread_id), "thread")
        found = _newest_first(sql, thread, queue, command)[: command.limit + 1]
        parents = [run.parent_run_id for run in found if run.placed]
        siblings = branches.children(sql, thread.id, parents)
        return thread, found, _lineages(sql, user, found[: command.limit], siblings)

    thread, found, lineages = await server.database.read(read)
    page = await snapshots.page(server.database, found[: len(lineages)])
    turns = [
        cast(Turn, {**server.view(user, run).snapshot(snapshot), **lineage})
        for run, snapshot, lineage in zip(found, page, lineages, strict=False)
    ]
    transcript = Transcript(
        thread_id=thread.id,
        graph=thread.graph,
        title=thread.title,
        metadata=thread.metadata,
        runs=turns[::-1],
    )
    if len(found) > len(page):
        transcript["cursor"] = found[len(page)].id
    return transcript


def _newest_first(
    sql: Connection, thread: Thread, queue: list[Run], command: commands.GetThread
) -> list[Run]:
    """A page's runs and at least one more, if there are. Queued runs follow the head."""
    newest_id = thread.head_run_id
    queued = [run for run in queue if not (run.placed or run.aside)]
    if command.cursor:
        last = turn_in(sql, thread, command.cursor)
        if last.placed:
            newest_id = last.id
            queued = []
        else:
            newest_id = _head_before(sql, thread, last)
            queued = [run for run in queued if run.key <= last.key]
    elif command.branch:
        through = turn_in(sql, thread, command.branch)
        if through.placed:
            newest_id = branches.newest_below(sql, through)
        if newest_id != thread.head_run_id:
            queued = []
    branch = branches.ancestry(sql, newest_id, command.limit + 1) if newest_id else []
    placed = {run.id for run in branch}
    return [*branch, *(run for run in queued if run.id not in placed)][::-1]


def _head_before(sql: Connection, thread: Thread, queued: Run) -> str | None:
    """If that run was cancelled, later ones may have begun, which an earlier page has had."""
    run_id = thread.head_run_id
    while run_id:
        run = turn_in(sql, thread, run_id)
        if run.position < queued.position:
            break
        run_id = run.parent_run_id
    return run_id


def _lineages(
    sql: Connection, user: User, found: list[Run], children: dict[str | None, list[str]]
) -> list[dict[str, Any]]:
    """What the first turns have beside their snapshots, until their edits fill a page.

    A turn that is neither failed nor redone costs no query.
    """
    lineages, size = [], 0
    for run in found:
        each: dict[str, Any] = {"siblings": children[run.parent_run_id] if run.placed else [run.id]}
        if run.status == "failed" and (retried := retry_of(sql, run)):
            each["retried_as"] = retried.id
        if run.turn_run_id != run.id and (replayed := runs.request(sql, run).get("replayed")):
            each["edits"] = jsonable(replayed["edits"]) if user.has(STATE_READ) else {}
            size += len(orjson.dumps(replayed["edits"]))
        lineages.append(each)
        if size >= PAGE_BYTES:
            break
    return lineages
