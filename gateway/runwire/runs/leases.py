"""Keeping this server's leases alive, and taking over those that another has let lapse."""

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

_AT_ONCE = 64
"""One by one, each takeover's round trips would wait behind the legs already recovered."""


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
        """Renew from a thread, so that a node which blocks the event loop costs no lease."""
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
        """Queue again the legs that no running server holds."""
        # With the database to itself, this server knows that any other lease is dead.
        shared = self._database.shared
        if shared and not self._may_take_over():
            return
        async with self._scheduler.claiming:
            ours = {executor.buffer.run.lease for executor in self._executors()}
            leased = await self._database.read(partial(legs.leased, lapsed_only=shared))
        dead = [(run_id, lease) for run_id, lease in leased if lease not in ours]
        for start in range(0, len(dead), _AT_ONCE):
            taking = [self._take_over(*each) for each in dead[start : start + _AT_ONCE]]
            for outcome in await asyncio.gather(*taking, return_exceptions=True):
                if outcome is not None:
                    raise outcome

    async def _take_over(self, run_id: str, lease: str) -> None:
        taking = partial(lifecycle.take_over, run_id, lease, lapsed_only=self._database.shared)
        if await self._journal.change(taking, flush=False):
            log.warning("leg_recovered", run_id=run_id)

    def _may_take_over(self) -> bool:
        """Whether this server's own renewals have gone through for a whole lease.

        Otherwise the database may have been away, and other servers have had no time to renew.
        """
        now = time.monotonic()
        return not self._interrupted(now) and now - self._steady_since > self._seconds

    def _interrupted(self, now: float) -> bool:
        # Renewals are a fifth of a lease apart, so any outage that lapses a lease shows here.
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
        executors = {str(each.buffer.run.lease): each for each in self._executors()}
        began = time.monotonic()
        renewal = partial(legs.renew, leases=[*executors], seconds=self._seconds)
        renewed, lost = self._database.write_blocking(renewal)
        now = time.monotonic()
        if self._interrupted(now):
            self._steady_since = now
        self._renewed_at = now
        for lease, executor in executors.items():
            if lease in renewed:
                executor.buffer.lease_until = began + self._seconds
            elif lease in lost:
                executor.buffer.lease_lost = True
                loop.call_soon_threadsafe(executor.stop)
