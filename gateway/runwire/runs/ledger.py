"""What remains to be done about charges, most of which commit with their leg's events.

Some cannot: the leg's lease was lost, or a sync node's model answered after its run was cancelled.
Those tokens were spent all the same, so they are stored from here. And once this server has made a
batch of charges, it sums them. A server whose models report nothing does neither.
"""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

import structlog

from runwire.store.batches import BATCH_ROWS, in_batches
from runwire.store.bulk import Row
from runwire.store.database import RETRY_SECONDS, Database, Unavailable
from runwire.store.usage import charges
from runwire.store.usage.charges import Spent

log = structlog.get_logger()


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._left_over: list[Row] = []
        self._unsummed = BATCH_ROWS - 1
        """The first charge sums those that earlier processes left."""
        self._due = asyncio.Event()

    def charges_for(self, spent: Sequence[Spent]) -> list[Row]:
        """Store these, or else give them to `store`."""
        made = charges.new(spent)
        self._unsummed += len(made)
        if self._unsummed >= BATCH_ROWS:
            self._due.set()
        return made

    def store(self, left_over: Sequence[Row]) -> None:
        """It does no harm if a commit that went unconfirmed has stored them."""
        if left_over:
            self._left_over += left_over
            self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            try:
                await self._store_left_over()
                await self._sum_if_due()
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
                self._due.set()
            except Exception:
                log.exception("upkeep_failed")

    async def _store_left_over(self) -> None:
        if some := self._left_over.copy():
            await self._database.write(partial(charges.ADD, rows=some))
            del self._left_over[: len(some)]
            await self._database.flush()

    async def _sum_if_due(self) -> None:
        if self._unsummed >= BATCH_ROWS:
            self._unsummed = 0
            summing = partial(charges.sum_some, now=time.time())
            await in_batches(partial(self._database.write, summing))
