"""Keeping a thread out of sight until all of it is there.

Its checkpoints take many transactions. Meanwhile its row says that it is being deleted, which hides
it and reserves its id. So a killed import leaves only what any server finishes deleting, as does
the next import. The time on the row is renewed, or a running server would do that at once.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection

from runwire.graphs.importing.sources.source import Unfit
from runwire.store import moves, states, threads
from runwire.store.database import Database
from runwire.store.moves import Move
from runwire.store.rows import Thread
from runwire.store.states import NewRows

_RENEW_SECONDS = 5


class Hold:
    def __init__(
        self,
        database: Database,
        thread_id: str,
        owner: str,
        graph: str,
        on_work: Callable[[], None],
    ) -> None:
        now = time.time()
        self._thread = Thread(thread_id, owner, now, now, graph, deleted_at=now)
        self._database = database
        self._on_work = on_work
        self._renewed_at = now

    async def take(self) -> None:
        def add(sql: Connection) -> None:
            if not threads.add(sql, self._thread):
                raise Unfit("Runwire has another thread with this id.")
            # The source may be in this database, where start-up would take it for Runwire's own.
            moves.save(sql, Move(self._thread.id, "kept"))

        await self._database.write(add)

    async def store(self, rows: NewRows) -> None:
        if rows or time.time() > self._renewed_at + _RENEW_SECONDS:
            self._renewed_at = await self._database.write(partial(self._add, rows))
        self._on_work()
        await asyncio.sleep(0)  # SQLite's queries never yield.

    def is_mine(self, sql: Connection) -> bool:
        found = threads.get(sql, self._thread.id, lock=True)
        return found is not None and found.deleted_at == self._renewed_at

    def locked(self, sql: Connection) -> Thread:
        if not self.is_mine(sql):
            raise Unfit("A server or another import took it to be abandoned. Import again.")
        return self._thread

    def _add(self, rows: NewRows, sql: Connection) -> float:
        now = time.time()
        threads.save(sql, self.locked(sql), {"deleted_at": now})
        states.add(sql, rows)
        return now
