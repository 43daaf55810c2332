"""Making a copy of a thread, in batches, so that nobody sees it until it is whole.

The copy and its runs begin marked as deleted, and the last transaction takes the marks away. So
what a kill leaves is a deletion that has stalled, which maintenance finishes.

A run that has ended is copied as its snapshot, as if its events had expired. A run that waits is
copied with its log, and each of its questions becomes a new one, with a decision of its own.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from runwire.graphs.checkpoints import Persistence
from runwire.graphs.checkpoints.branch_saver import BranchSaver
from runwire.graphs.checkpoints.thread_checkpoints import ThreadCheckpoints
from runwire.runs import deletion
from runwire.runs.at_rest import AtRest, changed_meanwhile
from runwire.runs.copying.renaming import Renaming
from runwire.runs.journal import Journal
from runwire.runs.transaction import Transaction
from runwire.store import (
    approvals,
    checkpoints,
    erasures,
    log,
    runs,
    state_rows,
    tables,
    tool_executions,
    uploads,
)
from runwire.store.batches import Batch, in_batches
from runwire.store.bulk import Row, stored_form
from runwire.store.database import Database, Unavailable
from runwire.store.rows import NO_RETRY, Approval, CheckpointRef, Request, Run, Thread
from runwire.store.search import backlog

_RUNS_AT_ONCE = 20
_LONGEST_GAP_SECONDS = 30
"""Between two batches. After twice that, maintenance would begin to erase the copy."""


class ThreadCopy:
    """`adapt` gives the request that a copied run is to have."""

    def __init__(
        self,
        database: Database,
        persistence: Persistence,
        journal: Journal,
        source: AtRest,
        target: Thread,
        adapt: Callable[[Request], Request],
    ) -> None:
        self._database = database
        self._persistence = persistence
        self._journal = journal
        self._source = source
        self._target = target
        self._adapt = adapt
        self._renaming = Renaming(target)
        self._runs_left: deque[str] = deque()
        self._answered_turns: set[str] = set()
        self._approvals: list[Row] = []
        """An approval has no mark to hide it by, so they are all stored at the end."""
        self._last_checkpoint_id = ""
        self._last_seq = 0

    async def make(self, saver: BranchSaver | None, check: Callable[[Transaction], None]) -> None:
        """`saver` is the graph's, if the thread has state. `check` may refuse at the end."""
        fingerprint = await self._journal.change(self._begin)
        try:
            await in_batches(partial(self._write, self._some_runs))
            await in_batches(partial(self._write, self._some_events))
            await in_batches(partial(self._write, self._some_history))
            if saver:
                stored = ThreadCheckpoints(
                    self._database, self._persistence, self._source.thread.id
                )
                await stored.copy(saver, self._target, self._renaming.id, self._write)
            await self._journal.change(partial(self._reveal, fingerprint, check))
        except Exception:
            with suppress(Unavailable):
                await self._discard()
            raise

    def _begin(self, transaction: Transaction) -> tuple[Any, ...]:
        self._source.require_unchanged(transaction.sql)
        self._runs_left += runs.ids_of_thread(transaction.sql, self._source.thread.id)
        self._target.deleted_at = transaction.now
        if not transaction.add_thread(self._target):
            raise changed_meanwhile()
        return self._fingerprint(transaction.sql)

    def _fingerprint(self, sql: Connection) -> tuple[Any, ...]:
        """It shows pruning, which does not count as a use of the thread."""
        thread_id = self._source.thread.id
        if erasures.find(sql, thread_id=thread_id):
            raise changed_meanwhile()
        return checkpoints.count(sql, thread_id), state_rows.fingerprint(sql, thread_id)

    async def _write(self, query: Callable[[Connection], bool]) -> bool:
        def renewing(transaction: Transaction) -> bool:
            self._unfinished_copy(transaction).deleted_at = transaction.now
            return query(transaction.sql)

        return await self._journal.change(renewing, flush=False)

    def _unfinished_copy(self, transaction: Transaction) -> Thread:
        self._source.require_unchanged(transaction.sql)
        last_at = self._target.deleted_at or 0
        thread = transaction.thread(self._target.id)
        if thread is None or transaction.now - last_at > _LONGEST_GAP_SECONDS:
            raise Unavailable
        self._target.deleted_at = transaction.now
        return thread

    def _some_runs(self, sql: Connection) -> bool:
        batch = Batch(_RUNS_AT_ONCE)
        while self._runs_left and not batch.is_full:
            run = runs.get(sql, self._runs_left.popleft())
            assert run is not None
            self._copy_run(sql, run)
            batch.add(runs.body_size(sql, run))
        return bool(self._runs_left)

    def _copy_run(self, sql: Connection, run: Run) -> None:
        for approval in approvals.of_run(sql, run):
            self._approvals.append(self._as_row(self._renaming.approval(approval)))
            if approval.answer:
                self._answered_turns.add(run.turn_run_id)
        copy = self._renaming.run(run)
        if run.status == "failed" and run.turn_run_id in self._answered_turns:
            copy.cut_checkpoint_id = NO_RETRY  # Or one answer could pay for a retry in each thread.
        copy.expired = run.ended_at is not None
        hidden = replace(copy, deleted=True, digest="copy", ended_at=run.ended_at or run.updated_at)
        runs.add(sql, hidden, self._adapt(runs.request(sql, run)))
        snapshot = self._renaming.data(log.snapshot(sql, run))
        log.save_snapshot(sql, replace(hidden, ended_at=None), snapshot)  # No events are to expire.
        if run.status in ("waiting", "failed"):
            tool_executions.save(sql, hidden, tool_executions.of_run(sql, run))

    def _as_row(self, approval: Approval) -> Row:
        return stored_form(self._database.keyring, tables.approvals, approval)

    def _some_events(self, sql: Connection) -> bool:
        waiting = self._source.waiting
        chunks = log.page(sql, waiting, self._last_seq) if waiting else []
        if waiting is None or not chunks:
            return False
        copy = runs.get(sql, self._renaming.id(waiting.id))
        assert copy is not None
        log.add(sql, [(copy, [self._renaming.chunk(waiting, each) for each in chunks])])
        self._last_seq = chunks[-1].last_seq
        return True

    def _some_history(self, sql: Connection) -> bool:
        refs = checkpoints.batch_after(sql, self._source.thread.id, self._last_checkpoint_id)
        new_id = self._renaming.id
        copies = [CheckpointRef(self._target.id, r.id, r.run_id and new_id(r.run_id)) for r in refs]
        checkpoints.add(sql, copies)
        self._last_checkpoint_id = refs[-1].id if refs else self._last_checkpoint_id
        return bool(refs)

    def _reveal(
        self,
        fingerprint: tuple[Any, ...],
        check: Callable[[Transaction], None],
        transaction: Transaction,
    ) -> None:
        sql = transaction.sql
        thread = self._unfinished_copy(transaction)
        if self._fingerprint(sql) != fingerprint:
            raise changed_meanwhile()
        check(transaction)
        source = self._source.thread
        thread.deleted_at = None
        thread.updated_at = transaction.now
        thread.checkpoint_id = source.checkpoint_id
        runs.reveal_copies(sql, thread.id)
        backlog.add_runs(sql, thread.id)
        approvals.ADD(sql, self._approvals)
        uploads.share(sql, source.id, thread.id)
        if source.head_run_id:
            thread.head_run_id = self._renaming.id(source.head_run_id)
            head = transaction.run(thread.head_run_id, thread.id)
            assert head is not None
            if head.status == "waiting":
                head.ended_at = None
            transaction.touch(head)

    async def _discard(self) -> None:
        """Not if the last transaction has committed after all."""
        thread = await self._journal.change(lambda each: each.thread(self._target.id), flush=False)
        if thread and thread.deleted_at is not None:
            await deletion.finish(self._database, self._persistence, self._journal, thread.id)
