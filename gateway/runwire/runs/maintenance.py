"""Periodic jobs: expiring approvals, recovering legs, and deleting what is old."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from runwire.graphs.checkpoints import Persistence
from runwire.graphs.execution.outcomes import STATE_GONE, worker_lost
from runwire.runs import deletion, lifecycle
from runwire.runs.journal import Journal
from runwire.runs.leases import Leases
from runwire.runs.scheduler import Scheduler
from runwire.runs.transaction import Transaction
from runwire.settings import Settings
from runwire.store import approvals, log, runs, threads, tickets
from runwire.store.batches import in_batches
from runwire.store.database import Database, Unavailable
from runwire.uploads import erasing

logger = structlog.get_logger()

_STALLED_DELETION_SECONDS = 60


@dataclass
class Maintenance:
    """Any number of servers may do this. Each step is a transaction that is harmless to repeat."""

    database: Database
    persistence: Persistence
    journal: Journal
    scheduler: Scheduler
    leases: Leases
    settings: Settings

    async def settle(self) -> None:
        """Before serving: deal with what the last process left."""
        await self.leases.recover()
        if not self.persistence.durable:
            for run in await self.database.read(runs.unfinished):
                await self.journal.change(partial(_fail_if_waiting, run.id), flush=False)
        await self._expire_approvals()
        if not self.database.shared:
            await self._finish_deletions(stalled_for=0)
        self.scheduler.wake()

    async def run(self) -> None:
        """Each job has its own task, so one that is stuck or failing holds up no other."""
        jobs = (self._find_legs, self._expire_approvals, self._finish_deletions, self._delete_old)
        async with asyncio.TaskGroup() as tasks:
            for job in jobs:
                tasks.create_task(self._repeat(job, self.settings.poll_interval))
            erase_uploads = partial(erasing.erase_lapsed, self.database)
            seconds = min(erasing.SECONDS_BETWEEN_LOOKS, self.settings.upload_ttl)
            tasks.create_task(self._repeat(erase_uploads, seconds))

    async def _repeat(self, job: Callable[[], Awaitable[None]], seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            try:
                with suppress(Unavailable):
                    await job()
            except Exception:
                logger.exception("upkeep_failed")

    async def _find_legs(self) -> None:
        self.scheduler.wake()
        await self.leases.recover()

    async def _expire_approvals(self) -> None:
        for run_id in await self.database.read(partial(approvals.overdue_runs, now=time.time())):
            await self.journal.change(partial(_expire, run_id))

    async def _finish_deletions(self, stalled_for: float = _STALLED_DELETION_SECONDS) -> None:
        before = time.time() - stalled_for
        for thread_id in await self.database.read(partial(threads.deleted_before, time=before)):
            await deletion.finish(self.database, self.persistence, self.journal, thread_id)

    async def _delete_old(self) -> None:
        now = time.time()
        await self.database.write(partial(tickets.expire, now=now))
        await in_batches(partial(self._expire_some_events, now - self.settings.retention))

    async def _expire_some_events(self, ended_before: float) -> bool:
        any_was_due = await self.database.write(partial(log.expire_some, ended_before=ended_before))
        if any_was_due:
            self.database.erased()
        return any_was_due


def _expire(run_id: str, transaction: Transaction) -> None:
    run = transaction.run(run_id)
    if run and transaction.keyring.holds(run.key_id):
        lifecycle.expire(transaction, run)


def _fail_if_waiting(run_id: str, transaction: Transaction) -> None:
    """Checkpoints kept in memory went with the last process, so no answer could be used."""
    run = transaction.run(run_id)
    if run is None or run.status != "waiting" or not transaction.keyring.holds(run.key_id):
        return
    for card in log.snapshot(transaction.sql, run)["tools"]:
        if card["status"] == "waiting":
            closed = {key: value for key, value in card.items() if key not in ("seq", "stages")}
            transaction.log(run, "tool", {**closed, "status": "cancelled", "at": transaction.at})
    failed = worker_lost(STATE_GONE)
    trace_id = secrets.token_hex(16)
    logger.error(
        "run_failed", run_id=run.id, code=failed.code, trace_id=trace_id, cause="memory://"
    )
    lifecycle.end(transaction, run, "error", failed.event(trace_id))
