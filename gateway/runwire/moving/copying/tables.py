"""Copying one table's rows as they are stored, and telling whether two tables have the same."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain
from typing import Any

import ormsgpack
import psycopg
from sqlalchemy import Boolean, Column, Connection, Double, Table

from runwire.moving.progress import Progress
from runwire.store.tables import metadata

Row = Sequence[Any]

_STATEMENT_BYTES = 8 << 20


@dataclass(frozen=True)
class Transfer:
    """A table that both databases have, under one name."""

    name: str
    columns: Sequence[str]
    for_postgres: Callable[[Row], Row]
    """Of a row as SQLite's driver gives it."""
    read_back: str = ""
    """What to select of it in PostgreSQL to get such rows, unless that is just its columns."""
    comparable: Callable[[Row], Row] = list

    @property
    def listed(self) -> str:
        return ", ".join(f'"{name}"' for name in self.columns)

    def in_sqlite(self, sqlite: Connection) -> Iterator[Row]:
        with sqlite.exec_driver_sql(f"SELECT {self.listed} FROM {self.name}") as rows:
            yield from map(self.for_postgres, rows)

    def in_postgres(self, postgres: psycopg.Connection) -> Iterator[Row]:
        """A row at a time, since one may be a large part of a file."""
        query = f"SELECT {self.read_back or self.listed} FROM {self.name}"
        with postgres.cursor(binary=True) as cursor:
            yield from cursor.stream(query.encode())

    def write(self, rows: Iterable[Row], postgres: psycopg.Connection) -> None:
        """In several statements: the driver buffers all of one that the network has not taken."""
        statement = f"COPY {self.name} ({self.listed}) FROM STDIN".encode()
        left = iter(rows)
        for first in left:
            size = 0
            with postgres.cursor() as cursor, cursor.copy(statement) as copy:
                for row in chain([first], left):
                    copy.write_row(row)
                    size += sum(map(sys.getsizeof, row))
                    if size > _STATEMENT_BYTES:
                        break

    def digest(self, rows: Iterable[Row]) -> tuple[int, int]:
        """How many they are, and a number that does not depend on their order."""
        count = total = 0
        for row in rows:
            count += 1
            total += int.from_bytes(sha256(ormsgpack.packb([*self.comparable(row)])).digest())
        return count, total


def of_runwire() -> list[Transfer]:
    return [_as_it_is(table) for table in metadata.sorted_tables]


def counted(rows: Iterable[Row], progress: Progress, doing: str) -> Iterator[Row]:
    for count, row in enumerate(rows, start=1):
        progress.now_and_then(f"{doing}: {count:,} rows")
        yield row


@contextmanager
def without_triggers(postgres: Connection) -> Iterator[None]:
    """They would queue for the search index what is copied with its part of that index."""
    for table in metadata.sorted_tables:
        postgres.exec_driver_sql(f"ALTER TABLE {table.name} DISABLE TRIGGER USER")
    yield
    for table in metadata.sorted_tables:
        postgres.exec_driver_sql(f"ALTER TABLE {table.name} ENABLE TRIGGER USER")


def continue_sequences(postgres: Connection) -> None:
    """Or a new run would be given the key of a copied one."""
    for table in metadata.sorted_tables:
        if (key := table.autoincrement_column) is not None:
            sequence = f"pg_get_serial_sequence('{table.name}', '{key.name}')"
            postgres.exec_driver_sql(
                f'SELECT setval({sequence}, max("{key.name}")) FROM {table.name}'
            )


def _as_it_is(table: Table) -> Transfer:
    kinds = [_kind_of(column) for column in table.columns]

    def for_postgres(row: Row) -> Row:
        return [
            kind(value) if kind and value is not None else value
            for kind, value in zip(kinds, row, strict=True)
        ]

    return Transfer(str(table.name), table.columns.keys(), for_postgres)


def _kind_of(column: Column[Any]) -> type | None:
    """SQLite may give an integer for either of these."""
    if isinstance(column.type, Boolean):
        return bool
    return float if isinstance(column.type, Double) else None
