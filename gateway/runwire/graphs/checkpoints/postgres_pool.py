"""The connections that the checkpointer and the store share on PostgreSQL."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Any

from psycopg import AsyncConnection, errors
from psycopg.rows import DictRow
from psycopg_pool import AsyncConnectionPool

from runwire.store import trials
from runwire.store.faults import Faults
from runwire.store.postgres import Postgres


class Pool(AsyncConnectionPool[AsyncConnection[DictRow]]):
    """Remembers a write that found no room, which `/ready` could not see by reading."""

    @cached_property
    def _faults(self) -> Faults:
        return Faults("checkpointer")

    @asynccontextmanager
    async def connection(
        self,
        timeout: float | None = None,  # noqa: ASYNC109
    ) -> AsyncIterator[AsyncConnection[DictRow]]:
        try:
            async with super().connection(timeout) as connection:
                yield connection
        except errors.DiskFull as error:
            raise self._faults.note(error, full=True) from error

    async def require_writable(self) -> None:
        self._faults.require_no_refused_writes()
        async with self.connection() as connection:
            await connection.execute(trials.WRITABLE, prepare=False)
            if self._faults.was_full:
                with suppress(errors.InsufficientPrivilege):
                    await connection.execute(trials.ROOM, prepare=False)
                self._faults.was_full = False


class LentPool(Pool):
    """The database's own connections, in the one kind of pool that LangGraph's store takes."""

    def __init__(self, database: Postgres) -> None:
        super().__init__(open=False)
        self._database = database

    def connection(self, timeout: float | None = None) -> Any:
        return self._database.connection()
