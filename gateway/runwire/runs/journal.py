"""The only way to change a run: store, then send.

A client must never see an event that a crash could take back, so each is committed before it is
published. But a commit for each token would cost more than the graph does, and a server that has
lost a leg's lease must not add to that run's log. So there are two ways in:

- What every run does is committed in groups, each in one statement. A running leg appends events
  and checkpoints to its `EventBuffer`, without waiting, and `run` commits all the buffers together.
  A plain start and a plain ending go in groups too: see `start` and `complete`.
- Any other change of state, such as an answer, is a transaction of its own. See `change`.

For example, with the runs A and B executing on this server:

    0 ms   A's model yields "Hel". A's buffer calls `schedule`, which sets a timer.
    1 ms   A's model yields "lo", and B starts a tool.
    2 ms   One commit stores the token "Hello" for A and a `tool` event for B.
           Then the hub hands both to their subscribers.

Had another server taken B over, that commit would store only A's token. B's buffer would be marked
`lease_lost`, and its graph would stop at its next commit.

On SQLite a commit survives a kill, but only a `flush` makes it survive a power cut. Events are sent
without one. An `ack`, a tool and a graph's next step wait for one.

When a leg ends, `close` takes what is left in its buffer. Those events are stored with the
ending, so a run's new status is never seen without the events that came before it.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import orjson
import structlog
from sqlalchemy import Connection

from runwire.delivery.bus import Bus
from runwire.delivery.hub import Hub, Notice, YoungLog
from runwire.delivery.notices import read_notices
from runwire.json_values import for_log, timestamp
from runwire.long_work import give_way
from runwire.monitoring.metrics import Metrics
from runwire.runs.draft import Draft
from runwire.runs.event_buffer import EventBuffer, LeaseLost
from runwire.runs.gathering import Gathering
from runwire.runs.ledger import Ledger
from runwire.runs.transaction import Transaction
from runwire.store import append, log, runs, starts, tool_executions
from runwire.store.append import Batch
from runwire.store.bulk import LARGE_BYTES
from runwire.store.database import RETRY_SECONDS, Database, Unavailable
from runwire.store.notifications import notify
from runwire.store.rows import Chunk, Run, ToolExecution
from runwire.webhooks.queue import Queue
from runwire_protocol import fold

logger = structlog.get_logger()

_T = TypeVar("_T")


class _Due(NamedTuple):
    batch: Batch
    tell: Callable[[bool], object]
    """Is told whether the batch was stored."""

    @property
    def goes_apart(self) -> bool:
        """A photo takes tenths of a second to store, and other runs need not wait."""
        return self.batch.whole_size > LARGE_BYTES


class Journal:
    def __init__(
        self,
        database: Database,
        hub: Hub,
        bus: Bus,
        metrics: Metrics,
        webhooks: Queue | None = None,
    ) -> None:
        self.server_id = hub.server_id
        self.ledger = Ledger(database)
        self._database = database
        self._hub = hub
        self._bus = bus
        self._metrics = metrics
        self._webhooks = webhooks
        self._scheduled: dict[EventBuffer, None] = {}
        self._endings: list[_Due] = []
        self.on_large_commit: Callable[[str, float], None] = lambda owner, seconds: None
        """Other runs' commits wait for the same disk meanwhile."""
        self._storing_large = asyncio.Lock()
        self._gathering = Gathering()
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def change(self, apply: Callable[[Transaction], _T], *, flush: bool = True) -> _T:
        """Run `apply` in a transaction. If it raises, nothing is stored or sent.

        It returns once the change is on disk, so the caller may acknowledge it. Leave out the
        `flush` only for what the next start would do again by itself.
        """

        def transact(sql: Connection) -> tuple[Transaction, _T]:
            transaction = Transaction(sql, self._database.keyring)
            result = apply(transaction)
            transaction.write()
            if self._webhooks:
                transaction.queued_webhooks |= self._webhooks.add(
                    sql, transaction.logged, transaction.now
                )
            notify(sql, self._bus.notifications((), transaction.notices, transaction.edits))
            return transaction, result

        await give_way()
        transaction, result = await self._database.write(transact)
        self._bus.committed((), transaction.notices, transaction.edits)
        self._publish(transaction)
        if flush:
            await self._database.flush()
        return result

    async def start(self, drafts: Sequence[Draft], lease_seconds: float) -> list[Draft]:
        """Store new runs in one commit. Return the drafts whose threads had not changed."""
        rows = [draft.as_start() for draft in drafts]
        notices = [notice for draft in drafts for notice in draft.notices]
        notifications = self._bus.notifications((), notices)
        keys = await self._database.write_group(
            lambda sql: starts.store(sql, rows, lease_seconds, notifications)
        )
        self._bus.committed((), notices)
        stored = [draft for draft in drafts if draft.new_run.id in keys]
        for draft in stored:
            draft.new_run.key = keys[draft.new_run.id]
            self._publish(draft)
        return stored

    async def complete(self, last: Batch, run: Run, done: Mapping[str, Any]) -> bool:
        """End a run with `done`, in the next group. If that can't be, store nothing and say so."""
        await give_way()
        young = self._hub.young.get(run.id)
        if young is None or young.run.lease != run.lease:
            return False
        now = time.time()
        usage = {"usage": run.usage} if run.usage else {}
        ending = for_log({**done, **usage, "at": timestamp(now)})
        batch = replace(last, events=[*last.events, ("done", ending)], size=last.size + len(ending))
        batch.usage = for_log(run.usage) if run.usage else None
        batch.completed_at = now
        batch.number_after(young.chunks[-1].last_seq)
        batch.snapshot = orjson.dumps(fold(log.parsed([*young.chunks, *batch.chunks])))
        seq = batch.chunks[-1].last_seq
        ended = replace(run, status="completed", ended_at=now, updated_at=now, seq=seq, lease=None)
        if self._webhooks:
            batch.webhooks = self._webhooks.rows(ended, [("done", ending)], now)
        stored = asyncio.Queue[bool]()
        self._endings.append(_Due(batch, stored.put_nowait))
        self._due.set()
        if not await stored.get():
            return False
        if self._webhooks and batch.webhooks:
            self._webhooks.changed.set()
        self._metrics.runs_ended.labels("completed").inc()
        await self._announce(ended)
        return True

    async def _announce(self, run: Run) -> None:
        """Its thread's metadata says who may hear of it, and may have changed since it began."""
        notice = Notice(run, (), {})
        while self._hub.wants_metadata:
            with suppress(Unavailable):
                [notice] = await self._database.read(
                    lambda sql: read_notices(sql, self._hub, [run])
                )
                break
            await asyncio.sleep(RETRY_SECONDS)
        self._bus.announce(notice)

    def remember(self, run: Run, whole_log: list[Chunk] | None) -> None:
        """A leg of this run executes here, until `forget`."""
        self._hub.leg_began(run)
        if whole_log:
            size = sum(len(chunk.body) for chunk in whole_log)
            self._hub.young[run.id] = YoungLog(run, whole_log, size)

    def forget(self, run: Run) -> None:
        self._hub.leg_ended(run)

    async def call_workers(self) -> None:
        await self._bus.call_workers()

    async def flush(self) -> None:
        """Wait until all that has been committed is on disk, however long that is away."""
        while True:
            with suppress(Unavailable):
                return await self._database.flush()
            await asyncio.sleep(RETRY_SECONDS)

    def record_blocking(self, run: Run, execution: ToolExecution) -> None:
        """Store a tool's execution behind its leg's lease, from any thread."""

        def store(sql: Connection) -> None:
            current = runs.get(sql, run.id)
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
            wait = self._gathering.seconds()
            self._timer = asyncio.get_running_loop().call_later(wait, self._due.set)

    async def close(self, buffer: EventBuffer) -> Batch:
        """Close a buffer. Return its last events, to store with the change that ends its leg."""
        if buffer.in_flight or buffer.has_backlog:
            await buffer.commit(flush=False)
        return buffer.close()

    async def run(self) -> None:
        """Commit the scheduled buffers, one group after another, until cancelled."""
        async with asyncio.TaskGroup() as apart:
            apart.create_task(self.ledger.run())
            while True:
                await self._due.wait()
                began = time.perf_counter()
                group = self._next_group()
                for each in group:
                    if each.goes_apart:
                        apart.create_task(self._commit_apart(each))
                if together := [each for each in group if not each.goes_apart]:
                    await self._commit(together)
                    self._gathering.last_group_seconds = time.perf_counter() - began
                if self._due.is_set():
                    await asyncio.sleep(0)  # On SQLite a commit does not give way.

    def _next_group(self) -> list[_Due]:
        self._due.clear()
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        buffers = [each for each in self._scheduled if not (each.in_flight or each.closed)]
        self._scheduled = {each: None for each in self._scheduled if each.in_flight}
        group, self._endings = self._endings, []
        for buffer in buffers:
            batch = buffer.take()
            batch.number_after(buffer.seq)
            group.append(_Due(batch, partial(self._tell, buffer, batch)))
        return group

    async def _commit_apart(self, due: _Due) -> None:
        async with self._storing_large:
            await give_way()
            began = time.perf_counter()
            await self._commit([due])
            self.on_large_commit(due.batch.run.owner, time.perf_counter() - began)

    def _publish(self, transaction: Transaction) -> None:
        for run_id, chunks in transaction.chunks.items():
            self._hub.publish(run_id, chunks)
        for notice in transaction.notices:
            self._bus.announce(notice)
        for edit in transaction.edits:
            self._bus.announce_edit(edit)
        for status in transaction.ended:
            self._metrics.runs_ended.labels(status).inc()
        if self._webhooks and transaction.queued_webhooks:
            self._webhooks.changed.set()

    async def _commit(self, group: Sequence[_Due]) -> None:
        began = time.perf_counter()
        stored = await self._store([each.batch for each in group])
        self._metrics.commit.observe(time.perf_counter() - began)
        for batch, tell in group:
            if batch.run.lease in stored:
                self._hub.publish(batch.run.id, batch.chunks)
            tell(batch.run.lease in stored)

    def _tell(self, buffer: EventBuffer, batch: Batch, is_stored: bool) -> None:
        if is_stored:
            buffer.seq = batch.after + len(batch.events)
        else:
            buffer.lease_lost = True
            self.ledger.store(batch.charges)
        buffer.stored()
        if buffer in self._scheduled and self._timer is None:  # It was passed over meanwhile.
            self._due.set()

    async def _store(self, batches: Sequence[Batch]) -> set[str | None]:
        """Return the leases of those that were stored."""
        stored: set[str | None] = set()
        while batches:
            try:
                stored |= await self._append(batches)
                refused = [batch for batch in batches if batch.run.lease not in stored]
                batches = await self._renumbered(refused, stored) if refused else []
            except Unavailable:
                batches = [batch for batch in batches if batch.run.lease not in stored]
                await asyncio.sleep(RETRY_SECONDS)
            except Exception:
                if len(batches) == 1:  # This leg gives up its lease, and is recovered.
                    logger.exception("append_failed", run_id=batches[0].run.id)
                    return stored
                return stored.union(*[await self._store([batch]) for batch in batches])
        return stored

    async def _append(self, batches: Sequence[Batch]) -> set[str | None]:
        grown = [batch.run for batch in batches if batch.events and not batch.completed_at]
        ended = [Notice(batch.run, ()) for batch in batches if batch.completed_at]
        notifications = self._bus.notifications(grown, ended)
        appending = partial(append.append, batches=batches, notifications=notifications)
        stored = await self._database.write_group(appending)
        self._bus.committed(grown, ended)
        return stored

    async def _renumbered(self, refused: Sequence[Batch], stored: set[str | None]) -> list[Batch]:
        """The batches to try again. Any that an unconfirmed commit did store joins `stored`."""
        ids = [batch.run.id for batch in refused]
        found = await self._database.write_group(partial(runs.get_many, run_ids=ids))
        by_id = {run.id: run for run in found}
        again = []
        for batch in refused:
            run = by_id.get(batch.run.id)
            if run is None:
                continue
            if batch.completed_at:
                if run.ended_at == batch.completed_at:
                    stored.add(batch.run.lease)
            elif run.lease == batch.run.lease and run.batch >= batch.number:
                stored.add(run.lease)
            elif batch.follows(run):
                batch.number_after(run.seq)
                again.append(batch)
        return again
