"""Claims queued legs for this server, and owns their executors."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial

import structlog

from runwire.access.quotas import Account, Quotas
from runwire.delivery.hub import Notice
from runwire.graphs.execution.runner import ClaimedLeg
from runwire.graphs.loading.catalog import Catalog
from runwire.long_work import PAYER
from runwire.monitoring.metrics import Metrics
from runwire.runs import lifecycle
from runwire.runs.draft import Draft
from runwire.runs.event_buffer import EventBuffer
from runwire.runs.executor import Executor
from runwire.runs.journal import Journal
from runwire.runs.transaction import Transaction
from runwire.settings import Settings
from runwire.store import legs
from runwire.store.database import Unavailable
from runwire.store.rows import Chunk, Leg, Run, Thread

log = structlog.get_logger()

_CLAIM_AT_ONCE = 32
"""Few enough that other servers get a share of a long queue."""
_LOOK_AGAIN_SECONDS = 0.02
"""After passing over a locked leg. Whoever holds it may change nothing, and so wake nobody."""


class Scheduler:
    def __init__(
        self,
        catalog: Catalog,
        journal: Journal,
        settings: Settings,
        metrics: Metrics,
        quotas: Quotas,
        *,
        fair: bool,
    ) -> None:
        """With `fair`, no identity gets more than its share of this server's legs."""
        self.executors: dict[asyncio.Task[None], Executor] = {}
        self._by_run: dict[str, Executor] = {}
        self._catalog = catalog
        self._journal = journal
        self._settings = settings
        self._metrics = metrics
        self._quotas = quotas
        self._share = settings.max_legs_per_identity if fair else settings.max_legs
        self._owners: Counter[str] = Counter()
        self._woken = asyncio.Event()
        self.claiming = asyncio.Lock()
        self._cancelled_meanwhile: set[str] = set()
        self._offered: set[str] = set()
        self._passed_over = False
        self.takes_legs = False
        self._context = copy_context()
        """For legs: that of `run`, which has what the project's lifespan set."""
        self._reading_queue = False
        self._queue_goes_first = False
        """Set while a place has come free that a queued leg may have been waiting for."""
        self.lease_seconds = settings.lease
        metrics.legs.set_function(lambda: len(self.executors))

    def wake(self) -> None:
        self._woken.set()

    def offer(self, run_id: str) -> None:
        self._offered.add(run_id)
        self.wake()

    def notice(self, notice: Notice) -> None:
        run = notice.run
        if run.awaits_server:
            self.wake()
        elif run.status == "cancelling":
            executor = self._by_run.get(run.id)
            if executor and executor.buffer.run.lease == run.lease:
                executor.stop()
            elif self.claiming.locked():  # The lease may be one that is being taken here.
                self._cancelled_meanwhile.add(run.id)

    async def run(self) -> None:
        self._context = copy_context()
        self.takes_legs = True
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_AGAIN_SECONDS if self._passed_over else None):
                        await self._woken.wait()
                self._woken.clear()
                self._passed_over = False
                offered, self._offered = self._offered, set()
                try:
                    async with self.claiming:
                        claimed = await self._claim()
                    if offered - claimed:
                        await self._journal.call_workers()
                except Unavailable:
                    pass  # Maintenance wakes this again.
                except Exception:
                    log.exception("claim_failed")
        finally:
            self.takes_legs = False
            await self._abandon()

    async def drain(self) -> None:
        """Take no more legs, and hand over those that finish their step in time."""
        self.takes_legs = False
        async with self.claiming:
            for executor in self.executors.values():
                executor.runner.drain()
        if self.executors:
            await asyncio.wait(self.executors, timeout=self._settings.drain_timeout)
        late = [executor.buffer.run for executor in self.executors.values()]
        await self._abandon()
        for run in late:
            log.warning("step_outlasted_drain", run_id=run.id, thread_id=run.thread_id)
            with suppress(Unavailable):
                await self._journal.change(partial(lifecycle.take_over, run.id, str(run.lease)))

    def claim_drafts(self, drafts: Sequence[Draft]) -> dict[Draft, ClaimedLeg]:
        """Claim the legs that there is room for. Hold `claiming` until `begin_drafts`."""
        if self._queue_goes_first or not self.takes_legs:
            return {}
        room = self._settings.max_legs - len(self.executors)
        added: Counter[str] = Counter()
        claimed: dict[Draft, ClaimedLeg] = {}
        for draft in drafts:
            run = draft.new_run
            has_share = self._owners[run.owner] + added[run.owner] < self._share
            if (
                draft.leg
                and len(claimed) < room
                and has_share
                and run.graph in self._catalog.graphs
            ):
                thread = draft.thread_of(run)
                claimed[draft] = self._claim_leg(draft, draft.leg, run, thread)
                added[run.owner] += 1
        return claimed

    def begin_drafts(self, claimed: Mapping[Draft, ClaimedLeg], claimed_at: float) -> None:
        for draft, leg in claimed.items():
            self._start(leg, claimed_at, whole_log=draft.chunks[leg.run.id])
        self._cancelled_meanwhile.clear()

    async def _abandon(self) -> None:
        for task in self.executors:
            task.cancel()
        await asyncio.gather(*self.executors, return_exceptions=True)

    async def _claim(self) -> set[str]:
        """Return the ids of the runs whose legs were claimed."""
        if not self.takes_legs:
            return set()
        began = time.monotonic()
        room = self._settings.max_legs - len(self.executors)
        leasing = partial(self._lease, room, self._owners.copy())
        self._reading_queue = True
        self._queue_goes_first = False
        try:
            claimed, more = await self._journal.change(leasing, flush=False)
        finally:
            self._reading_queue = False
        for leg in claimed:
            self._start(leg, began)
        self._cancelled_meanwhile.clear()
        if more:
            self._queue_goes_first = True
            self.wake()
            await asyncio.sleep(0)
        return {leg.run.id for leg in claimed}

    def _lease(
        self, room: int, owners: Counter[str], transaction: Transaction
    ) -> tuple[list[ClaimedLeg], bool]:
        at_their_limit = [owner for owner, count in owners.items() if count >= self._share]
        # Another server may serve a graph that this one does not, so give it time to come.
        patience = self._settings.lease if transaction.sql.dialect.name == "postgresql" else 0
        queued, self._passed_over = legs.lock_queued(
            transaction.sql,
            graphs=self._catalog.graphs,
            orphaned_at=transaction.now - patience,
            except_owners=at_their_limit,
            limit=_CLAIM_AT_ONCE,
        )
        claimed: list[ClaimedLeg] = []
        for leg, run, thread in queued:
            has_room = len(claimed) < room and owners[run.owner] < self._share
            if has_room or leg.repair:
                claimed.append(self._claim_leg(transaction, leg, run, thread))
                owners[run.owner] += 1
        may_be_more = bool(claimed) and len(queued) == _CLAIM_AT_ONCE
        return claimed, may_be_more

    def _claim_leg(
        self, transaction: Transaction, leg: Leg, run: Run, thread: Thread
    ) -> ClaimedLeg:
        server_id = self._journal.server_id
        return lifecycle.claim(transaction, leg, run, thread, server_id, self.lease_seconds)

    def _start(
        self, claimed: ClaimedLeg, claimed_at: float, whole_log: list[Chunk] | None = None
    ) -> None:
        run = claimed.run
        buffer = EventBuffer(self._journal, run, self._settings, claimed_at)
        self._journal.remember(run, whole_log)
        served = self._catalog.get_or_stand_in(run.graph)
        executor = Executor(served, claimed, self._journal, buffer, self._settings)
        if run.id in self._cancelled_meanwhile:
            executor.stop()
        context = self._context.copy()
        context.run(PAYER.set, Account(self._quotas, run.owner))
        task = asyncio.create_task(executor.run(), context=context)
        task.add_done_callback(partial(self._finished, claimed.earlier is None))
        self.executors[task] = self._by_run[run.id] = executor
        self._owners[run.owner] += 1

    def _finished(self, first_leg: bool, task: asyncio.Task[None]) -> None:
        full = len(self.executors) >= self._settings.max_legs
        executor = self.executors.pop(task)
        run = executor.buffer.run
        self._journal.forget(run)
        first_token_at = executor.buffer.first_token_at
        if self._by_run.get(run.id) is executor:
            del self._by_run[run.id]
        frees_a_place = full or self._owners[run.owner] >= self._share
        if frees_a_place or self._reading_queue:
            self._queue_goes_first |= frees_a_place
            self.wake()
        self._owners -= Counter([run.owner])
        if first_leg and first_token_at:
            self._metrics.first_token.observe(first_token_at - (run.due_at or run.created_at))
        if not task.cancelled() and task.exception():
            # Its lease is no longer renewed, so the leg is recovered like any other.
            log.error("executor_failed", run_id=run.id, exc_info=task.exception())
