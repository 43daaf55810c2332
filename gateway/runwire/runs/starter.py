"""Storing drafted starts in groups, and executing them here at once if there is room."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import structlog

from runwire.long_work import PAYER, Payer, give_way
from runwire.runs.draft import Draft, NeedsTransaction
from runwire.runs.journal import Journal
from runwire.runs.scheduler import Scheduler
from runwire.runs.transaction import Transaction
from runwire.store import starts
from runwire.store.database import Database, Unavailable

log = structlog.get_logger()

_T = TypeVar("_T")

_AT_ONCE = 32
"""The first of many starts need not wait for all the others."""


@dataclass(frozen=True)
class _Waiting:
    draft: Draft
    stored: asyncio.Future[bool]
    payer: Payer | None


class Starter:
    def __init__(self, database: Database, journal: Journal, scheduler: Scheduler) -> None:
        self._database = database
        self._journal = journal
        self._scheduler = scheduler
        self._waiting: list[_Waiting] = []
        self._due = asyncio.Event()

    async def start(self, thread_id: str | None, admit: Callable[[Transaction], _T]) -> _T:
        """As `journal.change(admit)`, or else raise `NeedsTransaction` having stored nothing."""
        keyring = self._database.keyring
        found = None
        if thread_id:
            try:
                found = await self._database.read(partial(starts.idle_thread, thread_id=thread_id))
            except starts.Busy:
                raise NeedsTransaction from None
        draft = Draft(keyring, thread_id, found)
        result = admit(draft)
        changes_key = found and found.thread.key_id != keyring.ids_by_graph.get(draft.new_run.graph)
        if changes_key or not draft.is_plain or (self._database.remote and draft.is_large):
            raise NeedsTransaction
        waiting = _Waiting(draft, asyncio.get_running_loop().create_future(), PAYER.get())
        self._waiting.append(waiting)
        self._due.set()
        if not await waiting.stored:
            raise NeedsTransaction
        await self._database.flush()
        return result

    async def run(self) -> None:
        """Store one group after another, until cancelled."""
        while True:
            await self._due.wait()
            await give_way()
            group = self._next_group()
            payers = {each.payer for each in group}
            PAYER.set(payers.pop() if len(payers) == 1 else None)
            try:
                stored = await self._store([each.draft for each in group])
            except Unavailable as error:
                for each in group:
                    if not each.stored.done():
                        each.stored.set_exception(error)
                continue
            except Exception as error:
                # Two servers may have raced for one run's id. Each is now tried by itself.
                log.info("starts_not_grouped", cause=type(error).__name__)
                stored = []
            for each in group:
                if not each.stored.done():  # Its caller may have left.
                    each.stored.set_result(each.draft in stored)
            await asyncio.sleep(0)

    def _next_group(self) -> list[_Waiting]:
        """Of two starts that share a thread or a run, the second waits for the next group."""
        group: list[_Waiting] = []
        later: list[_Waiting] = []
        ids: set[str] = set()
        for each in self._waiting:
            its_ids = {each.draft.new_run.id, each.draft.new_run.thread_id}
            has_place = len(group) < _AT_ONCE and ids.isdisjoint(its_ids)
            (group if has_place else later).append(each)
            ids |= its_ids
        self._waiting = later
        if not later:
            self._due.clear()
        return group

    async def _store(self, drafts: list[Draft]) -> list[Draft]:
        async with self._scheduler.claiming:
            began = time.monotonic()
            claimed = self._scheduler.claim_drafts(drafts)
            await give_way()
            stored = await self._journal.start(drafts, self._scheduler.lease_seconds)
            self._scheduler.begin_drafts({d: claimed[d] for d in stored if d in claimed}, began)
        return stored
