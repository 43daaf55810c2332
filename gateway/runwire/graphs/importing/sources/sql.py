"""LangGraph's stock checkpointers for SQLite and PostgreSQL.

Their own classes would set up tables, so they are not used. Each thread is read in one read-only
transaction, and so as it was at one moment.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import cast

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.base import SerializerProtocol
from sqlalchemy import Connection, Engine, create_engine, exc, inspect, make_url

from runwire.errors import StartupError
from runwire.graphs.checkpoints.moving.stock_reading import (
    Entry,
    PostgresReader,
    Serialized,
    SqliteReader,
    StockReader,
    columns_of,
)
from runwire.graphs.importing.sources.source import (
    Saved,
    Source,
    SourceThread,
    revived,
    revived_writes,
)
from runwire.graphs.loading.factories import Graph
from runwire.store.addresses import shown
from runwire.store.hosts import with_hosts_in_query
from runwire.store.looking import existing_file, read_only_engine
from runwire.store.tables import threads


class _Tables:
    away: tuple[type[Exception], ...] = (exc.OperationalError,)

    def __init__(self, engine: Engine, reader: StockReader, serde: SerializerProtocol) -> None:
        self._engine = engine
        self._reader = reader
        self.thread_ids: list[str] = []
        self._serde = serde

    def look(self, place: str) -> None:
        with self._engine.connect() as sql:
            has_table = inspect(sql).has_table
            if not has_table("checkpoints"):
                hint = " It is a database of Runwire's." if has_table(threads.name) else ""
                raise StartupError(f"{place} has no tables of a LangGraph checkpointer.{hint}")
            is_known = {"checkpoint_ns", "checkpoint_id"} <= {*columns_of(sql, "checkpoints")}
            if not (is_known and has_table(self._reader.writes_table)):
                raise StartupError(
                    f'The table "checkpoints" of {place} is in another format: that of LangGraph '
                    "before 0.2, of a shallow checkpointer, or of another program."
                )
            self._reader.learn_format(sql)
            found = sql.exec_driver_sql("SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1")
            self.thread_ids = [*found.scalars()]

    @asynccontextmanager
    async def open(self, thread_id: str) -> AsyncIterator[SourceThread]:
        with self._engine.connect() as sql:
            if sql.dialect.name == "sqlite":
                sql.exec_driver_sql("BEGIN")  # The driver begins one only for a write.
            first = self._reader.entries(sql, thread_id, "", "")
            yield SourceThread(
                self._reader.version(sql, thread_id),
                partial(self._checkpoints, sql, first),
                first[0].metadata if first else {},
            )

    async def _checkpoints(
        self, sql: Connection, entries: list[Entry], graph: Graph
    ) -> AsyncIterator[Saved]:
        while entries:
            for entry in entries:
                tasks = revived_writes(self._serde, self._reader.writes(sql, entry))
                checkpoint = self._checkpoint(sql, entry)
                yield Saved(entry.ns, entry.parent_id, checkpoint, entry.metadata, tasks)
            entries = self._reader.entries(sql, entry.thread_id, entry.ns, entry.id)

    def _checkpoint(self, sql: Connection, entry: Entry) -> Checkpoint:
        stored = self._reader.checkpoint(sql, entry)
        if isinstance(stored, Serialized):
            return cast(Checkpoint, revived(self._serde, stored))
        values = {
            name: revived(self._serde, value) if isinstance(value, Serialized) else value
            for name, value in stored["channel_values"].items()
        }
        return cast(Checkpoint, stored | {"channel_values": values})


@asynccontextmanager
async def open_sqlite(url: str, serde: SerializerProtocol) -> AsyncIterator[Source]:
    source = _Tables(read_only_engine(existing_file(url)), SqliteReader(), serde)
    source.look(shown(url))
    yield source


@asynccontextmanager
async def open_postgres(url: str, serde: SerializerProtocol) -> AsyncIterator[Source]:
    engine = create_engine(
        make_url(with_hosts_in_query(url)).set(drivername="postgresql+psycopg"),
        isolation_level="REPEATABLE READ",
        execution_options={"postgresql_readonly": True},
        connect_args={"prepare_threshold": None},  # The address may be a pooler's.
        hide_parameters=True,
    )
    try:
        source = _Tables(engine, PostgresReader(), serde)
        source.look(shown(url))
        yield source
    finally:
        engine.dispose()
