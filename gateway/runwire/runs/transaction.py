"""One transaction on runs: a change of state commits together with its events."""

import time
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from sqlalchemy import Connection

from runwire.delivery.hub import Notice, ThreadNotice
from runwire.json_values import for_log, timestamp
from runwire.store import approvals, legs, log, runs, threads
from runwire.store.keyring import Keyring
from runwire.store.log import Event
from runwire.store.rows import Approval, Chunk, Leg, Request, Run, Thread
from runwire.store.usage import sums
from runwire_protocol import TRANSITIONS, RunStatus
from runwire_protocol.events import Cancelled
from runwire_protocol.lifecycle import ENDINGS

_Row = TypeVar("_Row", Thread, Run, Approval)


class Transaction:
    """Loads rows under their locks, and writes back whatever was assigned to them.

    A thread's row is the lock for all of its runs, and is always taken first. A change touches
    one thread, or takes only locks that are free, so two changes never deadlock.
    """

    def __init__(self, sql: Connection, keyring: Keyring) -> None:
        self.sql = sql
        self.now = time.time()
        self.at = timestamp(self.now)
        self.chunks: dict[str, list[Chunk]] = {}
        self.notices: list[Notice] = []
        self.edits: list[ThreadNotice] = []
        self.ended: list[RunStatus] = []
        self.queued_webhooks = False
        self.keyring = keyring
        self.cancel_first: tuple[list[Run], Cancelled] | None = None
        """Runs that are too many to cancel here, and why they must be. See `queues.py`."""
        self._threads: dict[str, Thread] = {}
        self._runs: dict[str, Run] = {}
        self._approvals: dict[str, list[Approval]] = {}
        self._as_loaded: list[tuple[Thread | Run | Approval, dict[str, Any]]] = []
        self._events: dict[str, list[Event]] = {}
        self._changed: dict[str, Run] = {}

    def thread(self, thread_id: str) -> Thread | None:
        if thread_id not in self._threads:
            found = threads.get(self.sql, thread_id, lock=True)
            if found:
                self.hold_thread(found)
        return self._threads.get(thread_id)

    def thread_of(self, run: Run) -> Thread:
        thread = self.thread(run.thread_id)
        assert thread is not None
        return thread

    def run(self, run_id: str, thread_id: str | None = None) -> Run | None:
        """Lock a run. Naming its thread saves a query."""
        if run_id in self._runs:
            return self._runs[run_id]
        if thread_id is None:
            unlocked = runs.get(self.sql, run_id)
            if unlocked is None:
                return None
            thread_id = unlocked.thread_id
        self.thread(thread_id)
        found = runs.get(self.sql, run_id, lock=True)
        return found and self.hold(found)

    def queue(self, thread: Thread) -> list[Run]:
        """The thread's unfinished runs, oldest first."""
        held = map(self.hold, runs.queue(self.sql, thread.id, lock=True))
        return [run for run in held if run.ended_at is None]

    def delayed(self, thread: Thread) -> list[Run]:
        """The thread's runs that have yet to join its queue."""
        held = map(self.hold, runs.delayed(self.sql, thread.id, lock=True))
        return [run for run in held if run.is_delayed]

    def front(self, thread_id: str) -> list[Run]:
        """The first two of its queue, as stored: this transaction may have ended them since."""
        return [self.hold(run) for run in runs.lock_front(self.sql, thread_id)]

    def approvals(self, run: Run) -> list[Approval]:
        if run.id not in self._approvals:
            self._approvals[run.id] = [self._watch(a) for a in approvals.of_run(self.sql, run)]
        return self._approvals[run.id]

    def hold(self, run: Run) -> Run:
        """Take in a run that this transaction has locked."""
        if run.id not in self._runs:
            self._runs[run.id] = self._watch(run)
        return self._runs[run.id]

    def hold_thread(self, thread: Thread) -> Thread:
        if thread.id not in self._threads:
            self._threads[thread.id] = self._watch(thread)
        return self._threads[thread.id]

    def checkpoint_of_head(self, thread: Thread) -> str | None:
        head = runs.get(self.sql, thread.head_run_id) if thread.head_run_id else None
        return head.checkpoint_id if head else None

    def request(self, run: Run) -> Request:
        return runs.request(self.sql, run)

    def has_room(self, owner: str, max_unfinished: int) -> bool:
        return runs.count_unfinished(self.sql, owner) < max_unfinished

    def is_within(self, allowance: sums.Allowance) -> bool:
        return sums.is_within(self.sql, allowance)

    def add_thread(self, thread: Thread) -> bool:
        added = threads.add(self.sql, thread)
        if added:
            self.hold_thread(thread)
        return added

    def add_leg(self, leg: Leg) -> None:
        legs.add(self.sql, leg)

    def lease(self, run: Run, seconds: float) -> None:
        legs.lease(self.sql, run, seconds)

    def add_run(self, run: Run, request: Request) -> bool:
        added = runs.add(self.sql, run, request)
        if added:
            self.touch(self.hold(run))
        return added

    def add_approval(self, run: Run, approval: Approval) -> None:
        known = self.approvals(run)
        approval.key_id = run.key_id
        approvals.add(self.sql, approval)
        known.append(self._watch(approval))
        run.asked = True

    def log(self, run: Run, event: str, data: Mapping[str, Any]) -> None:
        self.log_encoded(run, [(event, for_log(data))])

    def log_encoded(self, run: Run, events: list[Event]) -> None:
        self._events.setdefault(run.id, []).extend(events)

    def move(
        self, run: Run, status: Literal["queued", "running", "waiting", "cancelling"], **more: str
    ) -> None:
        self._transition(run, status)
        self.log(run, "status", {"status": status, **more, "at": self.at})

    def end(self, run: Run, event: str, data: Mapping[str, Any]) -> None:
        self._transition(run, ENDINGS[event])
        run.ended_at = self.now
        run.trace_id = data.get("trace_id")
        self.ended.append(run.status)
        self.log(run, event, {**data, "at": self.at})

    @property
    def logged(self) -> list[tuple[Run, list[Event]]]:
        return [(self._runs[run_id], events) for run_id, events in self._events.items()]

    def touch(self, run: Run) -> None:
        """Have watches and schedulers hear of this run."""
        run.updated_at = self.now
        self._changed[run.id] = run

    def edited(self, thread: Thread) -> None:
        """Have watches hear of its new title or metadata."""
        # Clients tell the later of two edits by this time, which they get in milliseconds.
        thread.updated_at = thread.edited_at = max(self.now, thread.updated_at + 0.001)
        self.edits.append(ThreadNotice(thread, thread.edited_at))

    def write(self) -> None:
        """Store it all. The journal calls this last, and publishes once it has committed."""
        self._encode_events()
        log.add(self.sql, ((self._runs[id_], chunks) for id_, chunks in self.chunks.items()))
        for row, before in self._as_loaded:
            if row.graph != before["graph"]:  # A thread takes the key of its first run's graph.
                self.keyring.require(row.key_id)
                row.key_id = self.keyring.ids_by_graph.get(row.graph)
            changes = {k: v for k, v in vars(row).items() if v is not before[k]}
            if changes:
                self._save(row, changes)
        for run in self._changed.values():
            is_at_rest = run.status == "waiting" or run.ended_at is not None
            if is_at_rest and run.id in self._events:
                log.store_snapshot(self.sql, run)
            self.notices.append(Notice(run, self.approvals(run), self.thread_of(run).metadata))

    def _encode_events(self) -> None:
        for run_id, events in self._events.items():
            run = self._runs[run_id]
            self.chunks[run_id] = log.encode(run_id, run.seq + 1, events)
            run.seq += len(events)
            run.size += sum(len(data) for _, data in events)

    def _transition(self, run: Run, status: RunStatus) -> None:
        if status not in TRANSITIONS[run.status]:
            raise RuntimeError(f"run {run.id} cannot go from {run.status} to {status}")
        run.status = status
        self.touch(run)

    def _watch(self, row: _Row) -> _Row:
        self._as_loaded.append((row, vars(row).copy()))
        # If it is older than its graph's key, what is added to it is encrypted all the same.
        row.key_id = row.key_id or self.keyring.ids_by_graph.get(row.graph)
        return row

    def _save(self, row: Thread | Run | Approval, changes: dict[str, Any]) -> None:
        match row:
            case Thread():
                threads.save(self.sql, row, changes)
            case Run():
                runs.save(self.sql, row.key, changes)
            case Approval():
                approvals.save(self.sql, row, changes)
