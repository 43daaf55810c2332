"""Reading snapshots for a client, with pauses in which the event loop serves others."""

import asyncio
import time
from collections.abc import Sequence

import orjson
from sqlalchemy import Connection

from runwire.store import log
from runwire.store.database import Database
from runwire.store.paging import PAGE_BYTES
from runwire.store.rows import Run
from runwire_protocol import Fold, Refusal, Snapshot

_SECONDS_AT_ONCE = 0.005


async def of_run(database: Database, run: Run) -> Snapshot:
    [snapshot] = await page(database, [run])
    return snapshot


async def page(database: Database, runs: Sequence[Run]) -> list[Snapshot]:
    """Those of the first runs, until they fill a page. Refuses if a run is deleted meanwhile."""
    reading = _Reading(runs)
    while True:
        await database.read(reading.go_on)
        if reading.is_done:
            return reading.snapshots
        await asyncio.sleep(0)  # Reading SQLite never suspends.


class _Reading:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.snapshots: list[Snapshot] = []
        self._runs = runs
        self._size = 0
        self._fold: Fold | None = None
        """Of the next run, if its stored snapshot is behind its log."""
        self._after = 0

    @property
    def is_done(self) -> bool:
        return len(self.snapshots) == len(self._runs) or self._size >= PAGE_BYTES

    def go_on(self, sql: Connection) -> None:
        until = time.monotonic() + _SECONDS_AT_ONCE
        while not self.is_done:
            run = self._runs[len(self.snapshots)]
            if self._fold is None:
                self._begin(sql, run)
            else:
                self._fold_more(sql, run, self._fold)
            if time.monotonic() > until:
                return

    def _begin(self, sql: Connection, run: Run) -> None:
        stored = log.stored_snapshot(sql, run)
        if stored and stored["seq"] >= run.seq:
            self._add(stored)
        else:
            self._fold = Fold(stored)
            self._after = self._fold.seq

    def _fold_more(self, sql: Connection, run: Run, fold: Fold) -> None:
        parsed, self._after = log.parsed_page(sql, run, self._after)
        for envelope in parsed:
            fold.apply(envelope)
        if fold.seq == 0:
            raise Refusal("not_found", "There is no such run.")
        if self._after >= run.seq:
            self._fold = None
            self._add(fold.snapshot())

    def _add(self, snapshot: Snapshot) -> None:
        self.snapshots.append(snapshot)
        if not self.is_done:
            self._size += len(orjson.dumps(snapshot))
