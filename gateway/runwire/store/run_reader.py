"""Finding runs by id for a crowd of callers, as when every client reconnects at once."""

import asyncio
from copy import copy
from functools import partial

from sqlalchemy import Connection

from runwire.store import runs
from runwire.store.database import Database
from runwire.store.rows import Run


class RunReader:
    """Those who ask while a query waits for a connection share it. Nobody gets an older answer."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._wanted: set[str] = set()
        self._query: asyncio.Task[dict[str, Run]] | None = None
        """The one that has not begun."""

    async def get(self, run_id: str) -> Run | None:
        """Find a run, even a deleted one."""
        # An id that the driver refuses must fail nobody else's command.
        if not (self._database.remote and run_id.isprintable()):
            return await self._database.read(partial(runs.get, run_id=run_id))
        if self._query is None:
            self._wanted = set()
            self._query = asyncio.create_task(self._database.read(self._read))
            self._query.add_done_callback(self._ended)
        self._wanted.add(run_id)
        return copy((await asyncio.shield(self._query)).get(run_id))

    def _read(self, sql: Connection) -> dict[str, Run]:
        self._query = None
        return {run.id: run for run in runs.get_many(sql, self._wanted)}

    def _ended(self, query: asyncio.Task[dict[str, Run]]) -> None:
        if self._query is query:  # It got no connection.
            self._query = None
        if not query.cancelled():
            query.exception()  # If its callers have left, asyncio would log it as a fault.
