"""The only way to change a run: store, then send.

A client must never see an event that a crash could take back, so each is committed before it is
published. But a commit for each token would cost more than the graph does, and a server that has
lost a leg's lease must not add to that run's log. So there are two ways in:

- A running leg appends to its `EventBuffer`, without waiting. `run` commits all the buffers that
  have events in one transaction, which checks each leg's lease and gives out `seq`.
- A change of state, such as a start, an answer or an ending, is a transaction of its own. See
  `change`.

For example, with the runs A and B executing on this server:

    0 ms   A's model yields "Hel". A's buffer calls `schedule`, which sets a timer for 2 ms.
    1 ms   A's model yields "lo", and B starts a tool.
    2 ms   One transaction stores the token "Hello" for A and a `tool` event for B.
           Then the hub hands both to their subscribers.

Had another server taken B over, the same transaction would store only A's token. B's buffer would
be marked `lease_lost`, and its graph would stop at its next commit.

On SQLite a commit survives a kill, but only a `flush` makes it survive a power cut. Events are sent
without one. An `ack`, a tool and a graph's next step wait for one.

When a leg ends, `close` takes what is left in its buffer. Those events are stored by the `change`
that ends the leg, so a run's new status is never seen without the events that came before it.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import structlog
from sqlalchemy import Connection

from runwire.delivery.bus import Bus
from runwire.delivery.hub import Hub
from runwire.long_work import give_way
from runwire.monitoring.metrics import Metrics
from runwire.runs.event_buffer import EventBuffer, LeaseLost
from runwire.runs.transaction import Transaction
from runwire.store import append, runs, tool_executions
from runwire.store.append import Batch
from runwire.store.database import RETRY_SECONDS, Database, Unavailable
from runwire.store.rows import Chunk, Run, ToolExecution

log = structlog.get_logger()

_T = TypeVar("_T")

_GATHER_SECONDS = 0.002
_BUSY_LEGS = 24
_BUSY_SECONDS = 0.015
"""A busy server gathers for about one frame of a screen, which saves most of its commits."""


class Journal:
    """Legs' events are committed in groups. A change of state is a transaction of its own."""

    def __init__(self, database: Database, hub: Hub, bus: Bus, metrics: Metrics) -> None:
        self.legs = 0
        """How many this server is executing."""
        self._database = database
        self._hub = hub
        self._bus = bus
        self._metrics = metrics
        self._scheduled: dict[EventBuffer, None] = {}
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def change(self, apply: Callable[[Transaction], _T], *, flush: bool = True) -> _T:
        """Run `apply` in a transaction. If it raises, nothing is stored or sent.

        It returns once the change is on disk, so the caller may acknowledge it. Leave out the
        `flush` only for what the next start would do again by itself.
        """

        def transact(sql: Connection) -> tuple[Transaction, _T]:
            transaction = Transaction(sql)
            result = apply(transaction)
            transaction.write()
            self._bus.tell(sql, [notice.run.id for notice in transaction.notices], changed=True)
            return transaction, result

        await give_way()
        transaction, result = await self._database.write(transact)
        for run_id, chunks in transaction.chunks.items():
            self._hub.publish(run_id, chunks)
        for notice in transaction.notices:
            self._bus.announce(notice)
        for status in transaction.ended:
            self._metrics.runs_ended.labels(status).inc()
        if flush:
            await self._database.flush()
        return result

    async def flush(self) -> None:
        """Wait until all that has been committed is on disk, however long that is away."""
        while True:
            with suppress(Unavailable):
                return await self._database.flush()
            await asyncio.sleep(RETRY_SECONDS)

    def record_blocking(self, run: Run, execution: ToolExecution) -> None:
        """Store a tool's execution behind its leg's lease, from any thread."""

        def store(sql: Connection) -> None:
            current = runs.get(sql, run.id, lock=True)
            if current is None or current.lease != run.lease:
                raise LeaseLost
            tool_executions.save(sql, run, [execution])

        self._database.write_blocking(store)
        self._database.flush_blocking()

    def schedule(self, buffer: EventBuffer, *, now: bool) -> None:
        self._scheduled[buffer] = None
        if now:
            self._due.set()
        elif self._timer is None:
            wait = _GATHER_SECONDS if self.legs < _BUSY_LEGS else _BUSY_SECONDS
            self._timer = asyncio.get_running_loop().call_later(wait, self._due.set)

    async def close(self, buffer: EventBuffer) -> Batch:
        """Close a buffer. Return its last events, to store with the change that ends its leg."""
        if buffer.in_flight:
            await buffer.commit(flush=False)
        self._scheduled.pop(buffer, None)
        return buffer.close()

    async def run(self) -> None:
        """Commit the scheduled buffers, one group after another, until cancelled."""
        while True:
            await self._due.wait()
            self._due.clear()
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
            buffers = list(self._scheduled)
            self._scheduled = {}
            if buffers:
                await self._commit(buffers)

    async def _commit(self, buffers: Sequence[EventBuffer]) -> None:
        batches = [buffer.take() for buffer in buffers]
        began = time.perf_counter()
        stored, lost = await self._store(batches)
        self._metrics.commit.observe(time.perf_counter() - began)
        for buffer in buffers:
            self._hub.publish(buffer.run.id, stored.get(buffer.run.key, ()))
            if buffer.run.key in lost:
                buffer.lease_lost = True
            buffer.stored()

    async def _store(self, batches: Sequence[Batch]) -> tuple[dict[int, list[Chunk]], set[int]]:
        """Return the stored chunks by run key, and the keys of the runs whose lease is lost."""
        while True:
            try:
                return await self._database.write(partial(self._append, batches))
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
            except Exception:
                # These legs give up their leases and are recovered; all others go on.
                log.exception("append_failed", run_ids=[batch.run.id for batch in batches])
                return {}, {batch.run.key for batch in batches}

    def _append(
        self, batches: Sequence[Batch], sql: Connection
    ) -> tuple[dict[int, list[Chunk]], set[int]]:
        stored = append.append(sql, batches)
        grown = [batch.run.id for batch in batches if stored.get(batch.run.key)]
        self._bus.tell(sql, grown, changed=False)
        refused = [batch.run for batch in batches if batch.run.key not in stored]
        # A batch is also refused if an attempt whose commit went unconfirmed did store it.
        held = {run.lease for run in runs.get_many(sql, [run.id for run in refused])}
        return stored, {run.key for run in refused if run.lease not in held}
