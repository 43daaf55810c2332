"""Deleting one run of a thread. The runs that followed it then follow its parent.

    before   A -- B -- C        after deleting B   A -- C        after deleting C   A -- B

C's state was built on B's, so deleting B leaves in it whatever the graph carried forward. Nothing
is built on C's, so deleting C erases its checkpoints, and the thread goes on from B's.

`begin` hides the run and records that it is to be erased. `finish` removes that record last, so a
deletion that a crash or a new run has interrupted is finished later.
"""

from functools import partial

from sqlalchemy import Connection

from runwire.delivery.hub import Notice
from runwire.graphs.checkpoints import Persistence
from runwire.graphs.checkpoints.thread_checkpoints import ThreadCheckpoints
from runwire.graphs.state import keeping
from runwire.runs import deletion, lifecycle
from runwire.runs.at_rest import AtRest, changed_meanwhile, only_waiting
from runwire.runs.transaction import Transaction
from runwire.search.indexer import Indexer
from runwire.store import branches, checkpoints, erasures, log, runs, webhooks
from runwire.store.batches import Batch, in_batches
from runwire.store.database import Database
from runwire.store.erasures import Erasure
from runwire.store.rewriting import rewrite_parent
from runwire.store.rows import NO_RETRY, CheckpointRef, Run, Thread
from runwire_protocol import Refusal


def require_deletable(transaction: Transaction, run: Run) -> None:
    """A later run of its turn relies on its approvals, which say who may go past them."""
    last = runs.of_turn(transaction.sql, run)[-1]
    if last.id != run.id:
        raise Refusal(
            "conflict", f"This run was retried or replayed as {last.id}. Delete that first."
        )
    thread = transaction.thread_of(run)
    if run.placed:
        only_waiting([each for each in transaction.queue(thread) if each.id != run.id])
    if thread.head_run_id == run.id:
        head = _head_without(transaction.sql, run)
        checkpoints.require_kept(transaction.sql, thread.id, (head or thread).checkpoint_id)


def begin(transaction: Transaction, run: Run) -> Erasure:
    """Hide a run that has ended, and that `require_deletable` accepts."""
    sql = transaction.sql
    thread = transaction.thread_of(run)
    erasure = Erasure(
        run.id, thread.id, checkpoints.newest_id(sql, thread.id) if run.placed else None
    )
    erasures.add(sql, erasure)
    request = runs.request(sql, run)
    if thread.head_run_id == run.id:
        head = _head_without(sql, run)
        thread.head_run_id = head.id if head else None
    if run.placed:
        _take_out_of_tree(transaction, run)
    parent = transaction.run(run.parent_run_id, thread.id) if run.parent_run_id else None
    if parent and parent.turn_run_id == run.turn_run_id and request.get("retry"):
        parent.cut_checkpoint_id = NO_RETRY
    if thread.title == lifecycle.title(request):
        thread.title = _title_without(sql, thread, run)
        transaction.edited(thread)
    thread.updated_at = max(thread.updated_at, transaction.now)
    run.updated_at = transaction.now
    for approval in transaction.approvals(run):
        deletion.erase_values(sql, approval)
    run.deleted = True
    run.digest = ""
    run.seq += 1
    transaction.notices.append(Notice(run, (), thread.metadata))
    return erasure


async def finish(
    database: Database, persistence: Persistence, indexer: Indexer, erasure: Erasure
) -> None:
    """Refuses if the thread is in use. Only storage of the graph's state is then left to free."""
    await in_batches(partial(database.write, partial(_erase_some, erasure)))
    database.erased()
    await indexer.catch_up()
    if erasure.newest_checkpoint_id is not None:
        await _erase_checkpoints(database, persistence, erasure)
    await database.write(partial(erasures.remove, run_id=erasure.run_id))
    await database.flush()


def _head_without(sql: Connection, run: Run) -> Run | None:
    """The end of the branch that this run took the place of, or else its parent."""
    parent_id = run.parent_run_id
    beside = runs.get_many(sql, branches.children(sql, run.thread_id, [parent_id])[parent_id])
    others = [each for each in beside if each.id != run.id and each.status != "cancelled"]
    if others:
        return runs.get(sql, branches.newest_below(sql, max(others, key=lambda each: each.key)))
    return runs.get(sql, parent_id) if parent_id else None


def _take_out_of_tree(transaction: Transaction, run: Run) -> None:
    """A checkpoint of its own from which another turn began is that turn's from now on."""
    sql = transaction.sql
    handed_on = checkpoints.begun_from(sql, run)
    checkpoints.remove_of_run(sql, run)
    checkpoints.add(sql, [CheckpointRef(run.thread_id, *each) for each in handed_on.items()])
    for child_id in branches.children(sql, run.thread_id, [run.id])[run.id]:
        child = transaction.run(child_id, run.thread_id)
        assert child is not None
        child.parent_run_id = run.parent_run_id
        rewrite_parent(sql, child)


def _title_without(sql: Connection, thread: Thread, deleted: Run) -> str:
    first = runs.next_in_thread(sql, thread.id, None)
    if first and first.id == deleted.id:
        first = runs.next_in_thread(sql, thread.id, deleted)
    return lifecycle.title(runs.request(sql, first)) if first else ""


def _erase_some(erasure: Erasure, sql: Connection) -> bool:
    """Return whether more is left."""
    run = runs.get(sql, erasure.run_id)
    batch = Batch()
    if run and not log.delete_some(sql, run.key, batch):
        return True
    if run:
        runs.erase(sql, run.key, batch)
        webhooks.erase_callbacks(sql, run)
    return False


async def _erase_checkpoints(
    database: Database, persistence: Persistence, erasure: Erasure
) -> None:
    thread_id = erasure.thread_id
    rest = await database.write(partial(AtRest.read, thread_id=thread_id))
    stored = ThreadCheckpoints(database, persistence, thread_id)
    if not await stored.can_erase():
        return
    write = partial(rest.write, database)
    every = await stored.headers()
    in_history = await write(partial(checkpoints.ids, thread_id=thread_id))
    doomed = keeping.unused(every, in_history, str(erasure.newest_checkpoint_id))
    if not await stored.erase(doomed, write):
        raise changed_meanwhile()
