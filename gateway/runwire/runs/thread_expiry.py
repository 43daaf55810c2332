"""Deleting the threads that nobody has used for their lifetime, and then what they leave behind."""

import asyncio
import math
import time
from dataclasses import dataclass
from functools import partial

import structlog

from runwire.graphs.checkpoints import Persistence
from runwire.graphs.loading.manifest import ThreadTtl
from runwire.runs import deletion
from runwire.runs.journal import Journal
from runwire.runs.transaction import Transaction
from runwire.settings import Settings
from runwire.store import idleness
from runwire.store.batches import in_batches
from runwire.store.database import Database, Unavailable

log = structlog.get_logger()

_PAGE = 200
_LONGEST_SWEEP_INTERVAL = 300


@dataclass(frozen=True)
class Lifetime:
    """Times are in seconds."""

    of_threads: float
    of_remains: float
    """For the rows of deleted runs, which keep a command that is sent again from running twice."""
    sweep_interval: float
    sweep_limit: float = math.inf
    is_default: bool = False
    """Whether a thread's own lifetime takes its place. Otherwise that can only be shorter."""


def lifetime_of(settings: Settings, manifest: ThreadTtl | None) -> Lifetime | None:
    """The setting wins over the manifest's `checkpointer.ttl`. With neither, threads stay."""
    if settings.thread_ttl:
        seconds = settings.thread_ttl
        interval = min(max(seconds / 10, settings.poll_interval), _LONGEST_SWEEP_INTERVAL)
        return Lifetime(seconds, settings.retention, interval)
    if manifest and manifest.default_ttl:
        limit = manifest.sweep_limit or math.inf
        return Lifetime(
            60 * manifest.default_ttl,
            settings.retention,
            manifest.sweep_seconds,
            limit,
            is_default=True,
        )
    return None


@dataclass
class ThreadExpiry:
    """Any number of servers may do this. A thread with an unfinished run is never idle."""

    database: Database
    persistence: Persistence
    journal: Journal
    lifetime: Lifetime

    async def run(self) -> None:
        while True:
            for sweep in (self._delete_idle_threads, self._delete_remains):
                try:
                    await sweep()
                except Unavailable:
                    pass
                except Exception:
                    log.exception("upkeep_failed")
            await asyncio.sleep(self.lifetime.sweep_interval)

    async def _delete_idle_threads(self) -> None:
        now = time.time()
        cutoff = now - self.lifetime.of_threads
        # Threads that are older than the rule get its whole time too, so that the first start
        # with it destroys nothing.
        if await self.database.write(partial(idleness.counted_since, now=now)) > cutoff:
            return
        allowed = self.lifetime.sweep_limit
        spare_own = self.lifetime.is_default
        while allowed > 0:
            limit = int(min(allowed, _PAGE))
            find = partial(idleness.idle_threads, since=cutoff, limit=limit, spare_own=spare_own)
            thread_ids = await self.database.read(find)
            if not thread_ids:
                return
            allowed -= len(thread_ids)
            for thread_id in thread_ids:
                if await self.journal.change(partial(_erase_if_idle, thread_id, cutoff, spare_own)):
                    await deletion.finish(self.database, self.persistence, self.journal, thread_id)
                    log.info("thread_expired", thread_id=thread_id)
                await asyncio.sleep(0)  # SQLite's queries never yield.

    async def _delete_remains(self) -> None:
        before = time.time() - self.lifetime.of_remains
        batch = partial(idleness.delete_some_remains, before=before, limit=_PAGE)
        await in_batches(partial(self.database.write, batch))


def _erase_if_idle(
    thread_id: str, cutoff: float, spare_own: bool, transaction: Transaction
) -> bool:
    """Look again under the thread's lock, since a run may have started meanwhile."""
    thread = transaction.thread(thread_id)
    if thread is None or not idleness.is_idle(
        transaction.sql, thread_id, since=cutoff, spare_own=spare_own
    ):
        return False
    deletion.begin(transaction, thread)
    return True
