"""Checkpoints in PostgreSQL."""

import asyncio
import re
import select
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from langgraph.store.base import BaseStore
from psycopg import AsyncConnection, OperationalError
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row

from runwire.graphs.checkpoints.backend import Persistence
from runwire.graphs.checkpoints.postgres_pool import LentPool, Pool
from runwire.graphs.checkpoints.postgres_saver import PostgresSaver
from runwire.graphs.langgraph_private import drop_saver_lock
from runwire.graphs.memory_store.postgres import open_postgres_store
from runwire.graphs.storage import Storage
from runwire.store import keepalive
from runwire.store.database import Database, Unavailable
from runwire.store.hosts import with_hosts_in_query
from runwire.store.postgres import Postgres

_CONNECTIONS = 10
_PATIENCE = 5
"""Seconds to wait for a connection, before the database counts as away."""
_TRY_SETUP_LOCK = "SELECT WHERE pg_try_advisory_xact_lock(hashtext('runwire checkpointer'))"


@asynccontextmanager
async def open_postgres(
    url: str, storage: Storage, *, behind_pooler: bool
) -> AsyncIterator[Persistence]:
    url = re.sub(r"^[\w+]+", "postgresql", with_hosts_in_query(url))
    options: dict[str, Any] = {
        **keepalive.on_client(conninfo_to_dict(url)),
        "autocommit": True,
        "row_factory": dict_row,
        # A pooler may give each transaction another session, which has prepared nothing.
        "prepare_threshold": None if behind_pooler else 0,
    }

    async def configure(connection: AsyncConnection[DictRow]) -> None:
        await connection.execute(keepalive.ON_SERVER, prepare=False)

    async def check(connection: AsyncConnection[DictRow]) -> None:
        # An idle connection has nothing to read unless the server hung up: no round trip needed.
        socket = select.poll()
        socket.register(connection.fileno(), select.POLLIN)
        if socket.poll(0):
            await pool.drain()  # The others are as dead, and the pool backs off after each.
            await pool.check_connection(connection)

    pool: Pool = Pool(
        url,
        kwargs=options,
        min_size=1,
        max_size=_CONNECTIONS,
        timeout=_PATIENCE,
        # The pool's backoff has no ceiling. Once it gives up, the next request starts afresh.
        reconnect_timeout=_PATIENCE,
        configure=None if behind_pooler else configure,
        check=check,
        open=False,
    )
    # Connecting directly first gives the cause of a failure, where the pool would only time out.
    first = await AsyncConnection[DictRow].connect(url, **options)
    async with first, pool, AsyncExitStack() as stack:
        saver = PostgresSaver(pool)
        drop_saver_lock(saver)
        async with _setup_lock(first):
            await saver.setup()
            store = await stack.enter_async_context(open_postgres_store(pool, storage))
        await first.close()
        checks = {"checkpointer": pool.require_writable}
        yield Persistence(saver, store, transient=(OperationalError, Unavailable), checks=checks)


@asynccontextmanager
async def open_store_in(database: Database, storage: Storage) -> AsyncIterator[BaseStore]:
    """The store alone, on the database's own connections."""
    assert isinstance(database, Postgres)
    async with AsyncExitStack() as stack:
        async with database.connection() as connection, _setup_lock(connection):
            store = await stack.enter_async_context(
                open_postgres_store(LentPool(database), storage)
            )
        yield store


@asynccontextmanager
async def _setup_lock(connection: AsyncConnection[Any]) -> AsyncIterator[None]:
    """Let one server at a time set up, with a transaction's lock, which a pooler cannot mislay.

    The others poll. A blocked statement would hold a snapshot, and the first server's
    CREATE INDEX CONCURRENTLY would wait for that snapshot for ever.
    """
    while True:
        async with connection.transaction():
            await connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            if (await connection.execute(_TRY_SETUP_LOCK, prepare=False)).rowcount:
                yield
                return
        await asyncio.sleep(0.1)
