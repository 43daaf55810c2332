"""The events of one running leg that the journal has not stored yet."""

import asyncio
import time
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Protocol, TypeVar

from runwire.graphs.execution.outcomes import Failed
from runwire.graphs.progress import Progress
from runwire.json_values import for_log
from runwire.runs.large_events import Splitter
from runwire.runs.ledger import Ledger
from runwire.runs.transaction import Transaction
from runwire.settings import MIB, Settings
from runwire.store import log
from runwire.store.append import Batch
from runwire.store.bulk import Row
from runwire.store.rows import Run, ToolExecution
from runwire.store.states import NewRows
from runwire.store.usage.charges import Spent
from runwire_protocol.events import RunUsage

_T = TypeVar("_T")

_JOINED_TOKEN_CHARS = 8192
_BACKLOG_BYTES = MIB
_BATCH_BYTES = 4 * MIB
"""More than this is stored in several commits, each of which holds up all other runs."""


class LeaseLost(Exception):
    """Another server has taken this leg over. Nothing more of it can be stored from here.

    Code that outlives its leg, such as a sync node's thread, gets this too.
    """


class Committer(Protocol):
    ledger: Ledger

    def schedule(self, buffer: "EventBuffer", *, now: bool) -> None: ...

    async def change(self, apply: Callable[[Transaction], _T], *, flush: bool = True) -> _T: ...

    async def flush(self) -> None: ...

    def record_blocking(self, run: Run, execution: ToolExecution) -> None: ...


class EventBuffer:
    """Gathers one leg's events until the journal takes them. Appending never waits."""

    def __init__(self, journal: Committer, run: Run, settings: Settings, claimed_at: float) -> None:
        self.run = run
        self.seq = run.seq
        """The run's last, as far as this server knows."""
        self.crowded = False
        """If set, the graph must call `make_room` before it appends more."""
        self.progress = Progress()
        self.lease_lost = False
        self.lease_until = claimed_at + settings.lease
        """On the monotonic clock, counted from before the database was asked."""
        self.first_token_at: float | None = None
        self.leg_is_ending = False
        """Once set, what is too large is left out: the run is ending anyway."""
        self.state_from_checkpoints = False
        """If set, no state is too large: raw events go in pieces, or are left to checkpoints."""
        self._journal = journal
        self._settings = settings
        self._splitter = Splitter(settings.max_event_bytes)
        self._events: list[log.Event] = []
        self._checkpoint_ids: list[str] = []
        self._held_checkpoint_ids: list[str] | None = None
        self._state = NewRows()
        self._storing_state = False
        self._executions: list[ToolExecution] = []
        self._usage: bytes | None = None
        self._spent: list[Spent] = []
        self._token: Mapping[str, Any] | None = None
        self._pieces: list[str] = []
        self._chars = 0
        self._backlog = 0
        self._size = run.size
        self._snapshot_at = run.size + MIB
        self._batches = 0
        self._scheduled = False
        self._waiting: list[asyncio.Future[None]] = []
        self._storing: list[asyncio.Future[None]] = []
        self.closed = False
        self.in_flight = False
        """Whether the journal is storing a batch of this buffer's."""

    def append(self, event: str, data: Mapping[str, Any]) -> None:
        """Queue an event, or raise `Failed` if it takes the run past a limit."""
        if self.state_from_checkpoints and event in log.RAW_EVENTS:
            self._seal_token()
            self._push_raw(event, data)
        elif event != "token":
            self._seal_token()
            self._push(event, data)
        elif self._token is not None and self._token["message_id"] == data["message_id"]:
            self._pieces.append(data["text"])
            self._chars += len(data["text"])
        else:
            self._seal_token()
            self._token = data
            self._pieces = [data["text"]]
            self._chars = len(data["text"])
            if self.first_token_at is None:
                self.first_token_at = time.time()
                self._schedule(now=True)
        if self._chars > min(_JOINED_TOKEN_CHARS, self._settings.max_event_bytes // 8):
            self._seal_token()
        if not self._scheduled:
            self._schedule()

    def checkpoint(self, checkpoint_id: str) -> None:
        if self._held_checkpoint_ids is None:
            self._checkpoint_ids.append(checkpoint_id)
        else:
            self._held_checkpoint_ids.append(checkpoint_id)

    def hold_checkpoints(self) -> None:
        """Keep those that follow for the last batch."""
        self._held_checkpoint_ids = self._held_checkpoint_ids or []

    def carry(self, rows: NewRows) -> None:
        """Store these rows of the checkpointer's with the next events."""
        self._state.extend(rows)
        if not self._scheduled:
            self._schedule()

    async def deliver(self) -> None:
        if self._state or self._storing_state:
            await self.commit(flush=False)

    def count(self, usage: RunUsage | None, spent: list[Spent]) -> None:
        """`usage` is the run's so far. What was `spent` counts even if the leg is over."""
        self._spent += spent
        if self._is_writable():
            self._usage = for_log(usage)
            self._schedule()
        else:
            self._journal.ledger.store(self._take_charges())

    def record(self, execution: ToolExecution) -> None:
        self._executions.append(copy(execution))
        self._schedule()

    def record_blocking(self, execution: ToolExecution) -> None:
        with self.progress.waiting_for_storage():
            self._journal.record_blocking(self.run, execution)

    async def commit(self, *, flush: bool = True) -> None:
        """Wait until all that was appended is stored, and on disk. Raises `LeaseLost`."""
        if self._is_writable():
            stored = asyncio.get_running_loop().create_future()
            self._waiting.append(stored)
            self._schedule(now=True)
            with self.progress.waiting_for_storage():
                await stored
                if flush:
                    await self._journal.flush()
        if not self._is_writable():
            raise LeaseLost

    async def check_lease(self) -> None:
        """Raise `LeaseLost` unless the leg is still ours. If in doubt, ask the database."""
        may_have_lapsed = time.monotonic() > self.lease_until
        if may_have_lapsed or not self._is_writable():
            await self.commit(flush=False)

    async def make_room(self) -> None:
        """Raise `Failed` if the log is too large.

        It does not wait for a backlog. A node would go on writing meanwhile, into LangGraph's
        queue, where nothing counts it.
        """
        if self._size > self._settings.max_log_bytes:
            raise _too_large()
        if not self._is_writable():
            raise LeaseLost
        if self._backlog > _BACKLOG_BYTES or self.in_flight:
            self._schedule(now=True)
            await asyncio.sleep(0)
            return
        self.crowded = False
        if self._size > self._snapshot_at:
            # Spaced by the snapshot's own size, so that the cost stays in proportion to the log.
            with self.progress.waiting_for_storage():
                size = await self._journal.change(self._store_snapshot, flush=False)
            self._snapshot_at = self._size + max(MIB, size)

    def fits(self, data: object) -> bool:
        return len(for_log(data)) <= self._settings.max_event_bytes

    def check_fits(self, data: object) -> None:
        """Raise `Failed` if an event with this data would be too large."""
        if not self.fits(data):
            raise _too_large()

    def take(self) -> Batch:
        """Hand over the next batch. The journal calls `stored` once it has dealt with it."""
        return self._take_some() if self.has_backlog else self._take_all()

    @property
    def has_backlog(self) -> bool:
        return self._backlog > _BATCH_BYTES and len(self._events) > 1

    def _take_some(self) -> Batch:
        """The oldest events alone. All else must stay behind the rest of them."""
        count = size = 0
        while size < _BACKLOG_BYTES:
            size += len(self._events[count][1])
            count += 1
        events, self._events = self._events[:count], self._events[count:]
        self._backlog -= size
        self._batches += 1
        self._storing = []
        self.in_flight = True
        self._schedule(now=True)
        return Batch(self.run, self._batches, events, size, [], NewRows())

    def _take_all(self) -> Batch:
        self._seal_token(checked=False)
        self._batches += 1
        batch = Batch(
            self.run, self._batches, self._events, self._backlog, self._checkpoint_ids, self._state
        )
        batch.executions = self._executions
        batch.usage = self._usage
        if self.first_token_at and not self.run.asked:
            began = self.run.due_at or self.run.created_at  # Perhaps by another server's clock.
            batch.first_token_ms = max(0, round(1000 * (self.first_token_at - began)))
        if self._spent:
            batch.charges = self._take_charges()
        self._events = []
        self._checkpoint_ids = []
        self._storing_state = bool(self._state)
        self._state = NewRows()
        self._executions = []
        self._usage = None
        self._backlog = 0
        self._storing = self._waiting
        self._waiting = []
        self._scheduled = False
        self.in_flight = True
        return batch

    def _take_charges(self) -> list[Row]:
        spent, self._spent = self._spent, []
        return self._journal.ledger.charges_for(spent)

    def close(self) -> Batch:
        """Hand over the last batch. A `commit` that waits now, or comes later, raises."""
        self._checkpoint_ids += self._held_checkpoint_ids or ()
        batch = self._take_all()
        self.closed = True
        self.stored()
        return batch

    def stored(self) -> None:
        self.in_flight = self._storing_state = False
        for waiter in self._storing:
            if not waiter.done():
                waiter.set_result(None)

    def _schedule(self, *, now: bool = False) -> None:
        self._scheduled = True
        self._journal.schedule(self, now=now)

    def _is_writable(self) -> bool:
        return not (self.lease_lost or self.closed)

    def _seal_token(self, *, checked: bool = True) -> None:
        """Queue the tokens that were gathered for one message as a single event."""
        token = self._token
        if token is None:
            return
        self._token = None
        self._chars = 0
        if len(self._pieces) > 1:
            token = {**token, "text": "".join(self._pieces)}
        self._pieces = []
        self._push("token", token, checked=checked)

    def _push_raw(self, event: str, data: Mapping[str, Any]) -> None:
        read_from_checkpoints = event in ("values", "checkpoints") and "ns" not in data
        if not read_from_checkpoints:
            for each in self._splitter.split(data):
                self._push(event, each, checked=False)

    def _push(self, event: str, data: Mapping[str, Any], *, checked: bool = True) -> None:
        encoded = for_log(data)
        limits = self._settings
        size = self._size + len(encoded)
        if checked and len(encoded) > limits.max_event_bytes:
            if event == "message":  # Or its draft would stay on the screen, unfinished.
                self._push("retract", {"message_id": data["message_id"]})
            if self.leg_is_ending or event == "state":  # That would fail each later run too.
                return
            raise _too_large()
        if self._backlog > _BACKLOG_BYTES:
            encoded = bytes(memoryview(encoded))  # orjson reserves many times what it writes.
        self._events.append((event, encoded))
        self._size = size
        self._backlog += len(encoded)
        log_needs_attention = size > self._snapshot_at or size > limits.max_log_bytes
        if log_needs_attention or self._backlog > _BACKLOG_BYTES:
            self.crowded = True

    def _store_snapshot(self, transaction: Transaction) -> int:
        run = transaction.run(self.run.id, self.run.thread_id)
        if run is None or run.lease != self.run.lease:
            return 0
        return log.store_snapshot(transaction.sql, run)


def _too_large() -> Failed:
    return Failed("too_large", "This run produced more than the server can keep.", retryable=False)
