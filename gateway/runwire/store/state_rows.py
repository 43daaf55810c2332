"""Going through one thread's rows in Runwire's own checkpointer, to copy them or to erase some."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Table, delete, func, select, tuple_

from runwire.store.batches import BATCH_ROWS, Batch
from runwire.store.bulk import Row
from runwire.store.states import digests_of
from runwire.store.tables import state_parts, state_writes, states

Key = tuple[Any, ...]
"""A row's primary key. It begins with the thread's id."""


class Scan:
    """A thread's rows in one table, a batch at a time."""

    def __init__(self, table: Table, thread_id: str) -> None:
        self._table = table
        self._of_thread = table.c.thread_id == thread_id
        self._key: Any = tuple_(*table.primary_key)
        self._after: Key | None = None

    def keys(self, sql: Connection) -> list[Key]:
        """Those of the next batch. There are none at the end."""
        table = self._table
        query = select(*table.primary_key, func.length(table.c.body)).where(self._of_thread)
        if self._after:
            query = query.where(self._key > self._after)
        sized = sql.execute(query.order_by(*table.primary_key).limit(BATCH_ROWS)).all()
        keys: list[Key] = Batch().take((tuple(key), size) for *key, size in sized)
        self._after = keys[-1] if keys else self._after
        return keys

    def rows(self, sql: Connection, *columns: str) -> list[Row]:
        """The next batch, whole unless columns are named."""
        keys = self.keys(sql)
        if not keys:
            return []
        query = select(*([self._table.c[name] for name in columns] or self._table.c))
        query = query.where(self._of_thread, self._key >= keys[0], self._key <= keys[-1])
        return [dict(row) for row in sql.execute(query).mappings()]

    def erase(self, sql: Connection, keys: Collection[Key]) -> None:
        if keys:
            between = (self._key >= min(keys), self._key <= max(keys))
            sql.execute(delete(self._table).where(self._of_thread, *between, self._key.in_(keys)))


def named_by(sql: Connection, thread_id: str, digests: Collection[str]) -> set[str]:
    """The parts that these parts name."""
    query = select(state_parts.c.refs).filter_by(thread_id=thread_id)
    return digests_of(sql.scalars(query.where(state_parts.c.digest.in_(digests))))


def fingerprint(sql: Connection, thread_id: str) -> tuple[Any, ...]:
    """It changes when a checkpoint or a write is added, erased or given other parts."""
    totals = (
        select(func.count(), func.sum(func.length(table.c.refs))).where(
            table.c.thread_id == thread_id
        )
        for table in (states, state_writes)
    )
    return tuple(tuple(sql.execute(query).one()) for query in totals)
