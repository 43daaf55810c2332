"""`get_run` and `get_thread`: snapshots."""

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.store import branches, runs, snapshots, threads
from runwire.store.rows import Run, Thread
from runwire_protocol import Refusal, Snapshot, commands
from runwire_protocol.results import Transcript, Turn


async def get_run(server: Server, user: User, command: commands.GetRun) -> Snapshot:
    run = await server.readable_run(user, command.run_id)
    return server.view(user, run).snapshot(await snapshots.of_run(server.database, run))


async def get_thread(server: Server, user: User, command: commands.GetThread) -> Transcript:
    def read(sql: Connection) -> tuple[Thread, list[Run], dict[str | None, list[str]]]:
        # The queue is read first: a run that is claimed meanwhile is then found twice, not never.
        queue = runs.queue(sql, command.thread_id)
        thread = permissions.readable(user, threads.get(sql, command.thread_id), "thread")
        found = _newest_first(sql, thread, queue, command)[: command.limit + 1]
        parents = [run.parent_run_id for run in found if run.placed]
        return thread, found, branches.children(sql, thread.id, parents)

    thread, found, siblings = await server.database.read(read)
    page = await snapshots.page(server.database, found[: command.limit])
    turns = []
    for run, snapshot in zip(found, page, strict=False):
        sibling_ids = siblings[run.parent_run_id] if run.placed else [run.id]
        turns.append(Turn(**server.view(user, run).snapshot(snapshot), siblings=sibling_ids))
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
        last = _member(sql, thread, command.cursor)
        if last.placed:
            newest_id = last.id
            queued = []
        else:
            newest_id = _head_before(sql, thread, last)
            queued = [run for run in queued if run.key <= last.key]
    elif command.branch:
        through = _member(sql, thread, command.branch)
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
        run = _member(sql, thread, run_id)
        if run.position < queued.position:
            break
        run_id = run.parent_run_id
    return run_id


def _member(sql: Connection, thread: Thread, run_id: str) -> Run:
    run = runs.get(sql, run_id)
    if run is None or run.deleted or run.aside or run.thread_id != thread.id:
        raise Refusal("not_found", "There is no such run in this thread.")
    return run
