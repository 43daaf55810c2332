"""Erasing a thread's old checkpoints. Its transcript stays, and so does all that it needs to go on.

That is the head's checkpoint and, if the last turn waits or has failed, that turn's others: an
answer, a retry and a rollback all look back as far as its beginning. An undelivered webhook
also keeps the checkpoint whose values it is to send.

Checkpoints leave the history first, so that no command starts from one that is being erased. A
kill therefore leaves only rows that nothing uses, which the next pruning erases.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection

from runwire.graphs.checkpoints import Persistence
from runwire.graphs.checkpoints.thread_checkpoints import ThreadCheckpoints
from runwire.graphs.loading.catalog import Catalog
from runwire.graphs.state import keeping
from runwire.graphs.state.thread_state import thread_state
from runwire.runs.at_rest import AtRest, changed_meanwhile
from runwire.store import checkpoints, runs, webhooks
from runwire.store.batches import BATCH_ROWS, in_batches
from runwire.store.database import Database
from runwire.store.rows import Request, Run, Thread
from runwire_protocol import Refusal


async def prune(
    database: Database,
    persistence: Persistence,
    catalog: Catalog,
    thread_id: str,
    check: Callable[[Thread], object] = lambda thread: None,
    *,
    blank: Request | None = None,
) -> None:
    """`check` may refuse the thread. `blank` is for the factory of one that has had no run."""

    def read(sql: Connection) -> tuple[AtRest, set[str], str | None, Request | None]:
        rest = AtRest.read(sql, thread_id)
        check(rest.thread)
        head = runs.get(sql, rest.thread.head_run_id or "")
        request = runs.request(sql, head) if head else blank
        return rest, _needed(sql, rest.thread, head), checkpoints.newest_id(sql, thread_id), request

    rest, needed, newest_id, request = await database.write(read)
    if newest_id is None:
        return
    stored = ThreadCheckpoints(database, persistence, thread_id)
    if not await stored.can_erase():
        raise Refusal("conflict", "This checkpointer can't erase a part of this thread.")
    every = await stored.headers()
    # A newer one may be an edit that is about to be recorded.
    wanted = needed | {each.id for each in every if not each.ns and each.id > newest_id}
    served = catalog.get(rest.thread.graph)
    async with thread_state(served, thread_id, None, request) as state:
        doomed = await keeping.prunable(state, every, wanted, can_rewrite=persistence.own)

    # Those that stay only for another's sake leave the history too: they may lack their subgraphs.
    leaving = deque(each.id for each in every if not each.ns and each.id not in wanted)

    def take_some_out(sql: Connection) -> bool:
        some = [leaving.popleft() for _ in range(min(BATCH_ROWS, len(leaving)))]
        checkpoints.remove(sql, thread_id, some)
        return bool(leaving)

    write = partial(rest.write, database)
    await in_batches(partial(write, take_some_out))
    await database.flush()  # A stock checkpointer's file could otherwise reach the disk first.
    if not await stored.erase(doomed, write):
        raise changed_meanwhile()
    await database.flush()


def _needed(sql: Connection, thread: Thread, head: Run | None) -> set[str]:
    ids = {(head or thread).checkpoint_id}
    ids |= {each.facts["checkpoint_id"] for each in webhooks.queued_callbacks(sql, thread.id)}
    if head and head.status in ("waiting", "failed"):
        its_turn = runs.of_turn(sql, head)
        before = runs.get(sql, its_turn[0].parent_run_id or "")
        ids |= {its_turn[0].base_checkpoint_id, (before or thread).checkpoint_id}
        ids |= checkpoints.of_runs(sql, thread.id, [run.id for run in its_turn])
    return set(filter(None, ids))
