"""The store's tables in PostgreSQL."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from langgraph.store.base import BaseStore, Op, Result
from langgraph.store.postgres.aio import AsyncPostgresStore
from psycopg import errors
from psycopg.rows import tuple_row

from runwire.errors import StartupError
from runwire.graphs.checkpoints.postgres_pool import Pool
from runwire.graphs.langgraph_private import stop_store_batching, vector_migrations
from runwire.graphs.memory_store.sql_store import open_sql_store
from runwire.graphs.memory_store.tables import StoreTables, parse_vectors
from runwire.graphs.storage import Storage

_WHOLE_MINUTES = """
    SELECT 1 FROM pg_attribute
    WHERE attrelid = 'store'::regclass AND attname = 'ttl_minutes' AND atttypid = 'int'::regtype
"""
# The first release left no record. It made its own tables before LangGraph's, and ids count up.
_RECORD_ORIGIN = """
    CREATE TABLE IF NOT EXISTS runwire_store_origin AS
    SELECT to_regclass('store') IS NULL
        OR coalesce(to_regclass('store')::oid > to_regclass('runwire_version')::oid, false)
        AS made_by_runwire
"""


class _ExactStore(AsyncPostgresStore):
    """Without LangGraph's third step, which builds an approximate index.

    That index takes 2,000 dimensions at most, and picks its few candidates before the namespace is
    looked at, so among many users' items it may find none of the caller's. In its place the column
    loses its fixed length, so that the model can change.
    """

    VECTOR_MIGRATIONS = vector_migrations(
        "ALTER TABLE store_vectors ALTER COLUMN embedding TYPE vector"
    )


class _PostgresTables:
    vector = "CAST(? AS vector)"

    def __init__(self, store: AsyncPostgresStore, pool: Pool) -> None:
        self._store = store
        self._pool = pool
        self.are_foreign = False

    async def batch(self, ops: Sequence[Op]) -> list[Result]:
        return await self._store.abatch(ops)

    async def flush(self) -> None:
        """A commit has waited for the disk already."""

    async def execute(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        async with self._pool.connection() as sql, sql.cursor(row_factory=tuple_row) as cursor:
            await cursor.execute(statement.replace("?", "%s"), values, prepare=False)
            return await cursor.fetchall() if cursor.description else []


@asynccontextmanager
async def open_postgres_store(pool: Pool, storage: Storage) -> AsyncIterator[BaseStore]:
    """One server at a time may enter."""
    tables = await set_up_tables(pool, vectors=bool(storage.embedder), ttl=bool(storage.store_ttl))
    async with open_sql_store(tables, storage) as opened:
        yield opened


async def set_up_tables(pool: Pool, *, vectors: bool, ttl: bool) -> StoreTables:
    """Raises StartupError."""
    store = _ExactStore(pool, index={"embed": parse_vectors, "dims": 1} if vectors else None)
    stop_store_batching(store)
    tables = _PostgresTables(store, pool)
    await tables.execute(_RECORD_ORIGIN)
    [(made_by_runwire,)] = await tables.execute("SELECT made_by_runwire FROM runwire_store_origin")
    tables.are_foreign = not made_by_runwire
    if tables.are_foreign and (vectors or ttl):
        raise StartupError(
            'Another application made the table "store" in this database, and an index or a time '
            "to live would rewrite its vectors or delete its items. Name its store in "
            '"store.path", or use another database. If Runwire may have that table, run '
            "`UPDATE runwire_store_origin SET made_by_runwire = true`."
        )
    if vectors:
        await _require_pgvector(tables)
    await store.setup()
    if ttl and await tables.execute(_WHOLE_MINUTES):
        # A read would otherwise renew a life of 20 seconds for 0 minutes.
        await tables.execute("ALTER TABLE store ALTER COLUMN ttl_minutes TYPE numeric")
    return tables


async def _require_pgvector(tables: _PostgresTables) -> None:
    if not await tables.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        [(version,)] = await tables.execute("SHOW server_version_num")
        raise StartupError(
            "Search by meaning needs the pgvector extension, which this PostgreSQL lacks. Install "
            f"it on the database's machine: the package postgresql-{int(version) // 10_000}-"
            "pgvector, or the image pgvector/pgvector."
        )
    try:
        await tables.execute("CREATE EXTENSION IF NOT EXISTS vector")
    except errors.InsufficientPrivilege:
        raise StartupError(
            "Search by meaning needs the pgvector extension, which this role may not turn on. "
            "Have a superuser run `CREATE EXTENSION vector` in this database."
        ) from None
