"""Acting on the lifetimes that threads have of their own, and finishing deletions of runs.

With neither, this costs two small queries every few minutes. A server looks sooner when it has
stored something that is due, and other servers stand in for it if it dies.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import structlog

from runwire.graphs.checkpoints import Persistence
from runwire.graphs.loading.catalog import Catalog
from runwire.runs import deletion
from runwire.runs.journal import Journal
from runwire.runs.thinning import run_deletion
from runwire.runs.thinning.pruning import prune
from runwire.runs.transaction import Transaction
from runwire.search.indexer import Indexer
from runwire.store import erasures, idleness, lifetimes
from runwire.store.database import Database
from runwire.store.keyring import KeyMissing
from runwire.store.lifetimes import Strategy
from runwire_protocol import Refusal

log = structlog.get_logger()

_PAGE = 200
_LONGEST_SLEEP = 300
_LONGEST_BACKOFF = 24 * 3600


@dataclass
class ThreadUpkeep:
    """Any number of servers may do this. `pause` is the least time between two rounds."""

    database: Database
    persistence: Persistence
    catalog: Catalog
    journal: Journal
    indexer: Indexer
    pause: float
    _next_at: float = 0
    _moved_up: asyncio.Event = field(default_factory=asyncio.Event)

    def look_by(self, at: float) -> None:
        """Call this once what is due then has been committed."""
        if at < self._next_at:
            self._next_at = at
            self._moved_up.set()

    async def run(self) -> None:
        while True:
            self._next_at = time.time() + _LONGEST_SLEEP
            for job in (self._finish_erasures, self._end_lifetimes):
                with self._outliving_faults():
                    await job()
            await asyncio.sleep(self.pause)
            while (left := self._next_at - time.time()) > 0:
                self._moved_up.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._moved_up.wait(), left)

    @contextmanager
    def _outliving_faults(self) -> Iterator[None]:
        """So that one thread's holds up no other. Work that was refused is tried again soon."""
        try:
            yield
        except KeyMissing:
            pass  # It is left to a server that has the key.
        except Refusal:
            self.look_by(0)
        except Exception:
            log.exception("upkeep_failed")

    async def _finish_erasures(self) -> None:
        for erasure in await self.database.read(erasures.find):
            with self._outliving_faults():
                await run_deletion.finish(self.database, self.persistence, self.indexer, erasure)

    async def _end_lifetimes(self) -> None:
        find = partial(lifetimes.due, now=time.time(), limit=_PAGE)
        while thread_ids := await self.database.read(find):
            for thread_id in thread_ids:
                strategy = await self.journal.change(
                    partial(_begin_if_idle, thread_id), flush=False
                )
                with self._outliving_faults():
                    await self._carry_out(strategy, thread_id)
                await asyncio.sleep(0)  # SQLite's queries never yield.
        if due_at := await self.database.read(lifetimes.next_due_at):
            self.look_by(due_at)

    async def _carry_out(self, strategy: Strategy | None, thread_id: str) -> None:
        if strategy == "delete":
            await deletion.finish(self.database, self.persistence, self.journal, thread_id)
            log.info("thread_expired", thread_id=thread_id)
        elif strategy == "keep_latest":
            try:
                await prune(self.database, self.persistence, self.catalog, thread_id)
            except Refusal as refusal:
                log.warning("thread_not_pruned", thread_id=thread_id, cause=refusal.message)


def _begin_if_idle(thread_id: str, transaction: Transaction) -> Strategy | None:
    """Return what is to be done with the thread. Unless it is deleted, set when to look again."""
    sql = transaction.sql
    thread = transaction.thread(thread_id)
    own = lifetimes.get(sql, thread_id)
    if thread is None or thread.deleted_at is not None:
        lifetimes.remove(sql, thread_id)
        return None
    now = transaction.now
    if own is None or own.due_at > now:
        return None  # Another server has seen to it.
    used_at = idleness.last_used(sql, thread, now)
    is_due = now - used_at >= own.seconds
    if is_due and own.strategy == "delete":
        deletion.begin(transaction, thread)
        return own.strategy
    due_at = used_at + own.seconds
    # A thread may stay pruned, or in use, for months. So each look comes later than the last.
    if is_due:
        due_at = now + max(own.seconds, min(now - used_at, _LONGEST_BACKOFF))
    elif used_at == now:
        due_at = now + max(own.seconds, min(now - thread.updated_at, _LONGEST_SLEEP))
    lifetimes.save(sql, own._replace(due_at=due_at))
    return own.strategy if is_due else None
