"""Keeping this node's leases alive, and taking over those that another has let lapse."""

import asyncio
import math
import threading
import time
from contextlib import suppress
from functools import partial

import structlog

from runwire.runs import lifecycle
from runwire.runs.executor import Executor
from runwire.runs.journal import Journal
from runwire.runs.scheduler import Scheduler
from runwire.store import legs
from runwire.store.database import Database, Unavailable

log = structlog.get_logger()


class Leases:
    def __init__(
        self, database: Database, journal: Journal, scheduler: Scheduler, seconds: float
    ) -> None:
        self._database = database
        self._journal = journal
        self._scheduler = scheduler
        self._seconds = seconds
        self._closed = threading.Event()
        self._renewed_at = self._steady_since = -math.inf

    async def run(self) -> None:
        """Renew from a thread, so that a node which blocks the event loop keeps its lease."""
        if not self._database.shared:
            return
        loop = asyncio.get_running_loop()
        thread = threading.Thread(target=self._renew_until_closed, args=[loop], daemon=True)
        thread.start()
        try:
            await loop.create_future()
        finally:
            self._closed.set()
            await asyncio.to_thread(thread.join)

    async def recover(self) -> None:
        """Queue again the legs that have no living owner."""
        # With the database to itself, this node knows that a lease which it does not hold is dead.
        shared = self._database.shared
        if shared and not self._may_judge():
            return
        async with self._scheduler.claiming:
            ours = {executor.writer.run.lease for executor in self._executors()}
            leased = await self._database.read(partial(legs.leased, lapsed_only=shared))
        for run_id, lease in leased:
            if lease not in ours:
                taking = partial(lifecycle.take_over, run_id, lease, lapsed_only=shared)
                if await self._journal.change(taking):
                    log.warning("leg_recovered", run_id=run_id)

    def _may_judge(self) -> bool:
        """Whether this node's own renewals have gone through for a whole lease.

        Otherwise the database may have been away, and the living have had no time to renew.
        """
        now = time.monotonic()
        return not self._interrupted(now) and now - self._steady_since > self._seconds

    def _interrupted(self, now: float) -> bool:
        # An outage that makes a living lease lapse lasts for three renewals at least.
        return now - self._renewed_at > self._seconds / 2

    def _executors(self) -> list[Executor]:
        return list(self._scheduler.executors.copy().values())

    def _renew_until_closed(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._closed.is_set():
            try:
                with suppress(Unavailable):
                    self._renew(loop)
            except Exception:
                log.exception("renewal_failed")
            self._closed.wait(self._seconds / 5)

    def _renew(self, loop: asyncio.AbstractEventLoop) -> None:
        executors = {str(each.writer.run.lease): each for each in self._executors()}
        began = time.monotonic()
        renewal = partial(legs.renew, leases=[*executors], seconds=self._seconds)
        held = self._database.write_blocking(renewal)
        now = time.monotonic()
        if self._interrupted(now):
            self._steady_since = now
        self._renewed_at = now
        for lease, executor in executors.items():
            if lease in held:
                executor.writer.lease_until = began + self._seconds
            else:
                executor.writer.lost = True
                loop.call_soon_threadsafe(executor.stop)
