"""Waking when something is due. Any number of servers may: each step is harmless to repeat."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import structlog

from runwire.commands.context import Server
from runwire.runs import deletion
from runwire.runs.transaction import Transaction
from runwire.schedules.delays import end_delay
from runwire.schedules.firing import Prepare, fire
from runwire.store import agenda, crons, runs
from runwire.store.database import Unavailable

log = structlog.get_logger()

_T = TypeVar("_T")

_AT_ONCE = 20
"""Of each kind in one round, so that midnight's crons do not hold back a delayed run."""


@dataclass
class Timer:
    """With nothing scheduled, it makes one query in each `lease`.

    A server is told of what it schedules itself. That query finds what another has left behind.
    """

    server: Server
    prepare: Prepare
    before_deleting: Callable[[Server, str], Awaitable[None]]
    """Is given the id of a cron's thread, while that can still be read."""

    async def run(self) -> None:
        while not self.server.draining:
            self.server.rescheduled.clear()
            pause = await _unless_it_fails(self._round(), self.server.settings.poll_interval)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self.server.rescheduled.wait()

    async def _round(self) -> float:
        """Do some of what is due, and return the seconds until the next round."""
        settings = self.server.settings
        graphs = [*self.server.catalog.graphs]
        ahead = await self.server.database.read(partial(agenda.read, graphs=graphs))
        now = time.time()
        pauses = [settings.lease]
        for due_at, job in (
            (ahead.delayed_run_at, self._end_delays),
            (ahead.cron_at, self._fire_crons),
            (now if ahead.has_cron_threads else None, self._delete_cron_threads),
        ):
            if due_at is not None and due_at > now:
                pauses.append(due_at - now)
            elif due_at is not None:
                # What is due and could not be done waits for a run to end, or for the database.
                did_some = await _unless_it_fails(job(now), False)
                pauses.append(0 if did_some else settings.poll_interval)
        return min(pauses)

    async def _end_delays(self, now: float) -> bool:
        find = partial(agenda.free_runs, now=now, limit=_AT_ONCE)
        run_ids = await self.server.database.read(find)
        for run_id in run_ids:
            await self.server.journal.change(partial(end_delay, self.server, run_id), flush=False)
        return bool(run_ids)

    async def _fire_crons(self, now: float) -> bool:
        find = partial(crons.due, graphs=[*self.server.catalog.graphs], now=now, limit=_AT_ONCE)
        cron_ids = await self.server.database.read(find)
        async with asyncio.TaskGroup() as tasks:
            firings = [tasks.create_task(fire(self.server, self.prepare, id_)) for id_ in cron_ids]
        return any(firing.result() for firing in firings)

    async def _delete_cron_threads(self, now: float) -> bool:
        server = self.server
        find = partial(
            crons.finished_threads,
            graphs=[*server.catalog.graphs],
            orphaned_at=now - server.settings.lease,
            limit=_AT_ONCE,
        )
        finished = await server.database.read(find)
        for run_id, thread_id in finished:
            try:
                await self.before_deleting(server, thread_id)
            except Unavailable:
                raise
            except Exception:  # A thread that can't be read would keep all others from going.
                log.exception("upkeep_failed", thread_id=thread_id)
            if await server.journal.change(partial(_begin_deletion, run_id)):
                await deletion.finish(
                    server.database, server.persistence, server.journal, thread_id
                )
        return bool(finished)


async def _unless_it_fails(work: Awaitable[_T], otherwise: _T) -> _T:
    try:
        with suppress(Unavailable):
            return await work
    except Exception:
        log.exception("upkeep_failed")
    return otherwise


def _begin_deletion(run_id: str, transaction: Transaction) -> bool:
    """A thread that has been given another run is somebody's conversation now, and stays."""
    run = transaction.run(run_id)
    crons.remove_thread(transaction.sql, run_id)
    if run is None or run.deleted or runs.newest_key(transaction.sql, run.thread_id) != run.key:
        return False
    deletion.begin(transaction, transaction.thread_of(run))
    return True
