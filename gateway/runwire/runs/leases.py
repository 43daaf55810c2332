"""Keeping this node's leases alive, and taking over those that another has let lapse."""

import asyncio
import threading
import time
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
        self._trusted_from = 0.0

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
        if time.monotonic() < self._trusted_from:
            return
        # With the database to itself, this node knows that a lease which it does not hold is dead.
        shared = self._database.shared
        async with self._scheduler.claiming:
            ours = {executor.writer.run.lease for executor in self._executors()}
            leased = await self._database.read(partial(legs.leased, lapsed_only=shared))
        for run_id, lease in leased:
            if lease not in ours:
                taking = partial(lifecycle.take_over, run_id, lease, lapsed_only=shared)
                if await self._journal.change(taking):
                    log.warning("leg_recovered", run_id=run_id)

    def note_outage(self) -> None:
        """No node could renew while the database was away: give the living time to do so."""
        if self._database.shared:
            self._trusted_from = time.monotonic() + self._seconds

    def _executors(self) -> list[Executor]:
        return list(self._scheduler.executors.copy().values())

    def _renew_until_closed(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._closed.wait(self._seconds / 5):
            executors = {str(each.writer.run.lease): each for each in self._executors()}
            if not executors:
                continue
            began = time.monotonic()
            renewal = partial(legs.renew, leases=[*executors], seconds=self._seconds)
            try:
                held = self._database.write_blocking(renewal)
            except Unavailable:
                self.note_outage()
                continue
            except Exception:
                log.exception("renewal_failed")
                continue
            for lease, executor in executors.items():
                if lease in held:
                    executor.writer.lease_until = began + self._seconds
                else:
                    executor.writer.lost = True
                    loop.call_soon_threadsafe(executor.stop)
