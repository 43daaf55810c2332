"""Inserting many rows at little cost. A row is a dict that has every column of its table.

For a group, PostgreSQL gets them as JSON, so that one parameter carries those of many tables.
"""

import sqlite3
from binascii import hexlify
from collections.abc import Collection
from typing import Any, cast

import orjson
from sqlalchemy import Connection, Table

from runwire.store.keyring import Keyring
from runwire.store.tables import Json, Private

Row = dict[str, Any]

LARGE_BYTES = 256 * 1024
"""More than this would hold up the rest of a group."""


class Insert:
    def __init__(self, table: Table, on_conflict: str = "", *, without: str = "") -> None:
        self.table = table
        self._on_conflict = on_conflict and f"ON CONFLICT {on_conflict}"
        self._names = [column.name for column in table.columns if column.name != without]
        self._into = f"INSERT INTO {table.name} ({', '.join(self._names)})"
        values = ", ".join(f":{name}" for name in self._names)
        self.on_sqlite = f"{self._into} VALUES ({values}) {self._on_conflict}"
        values = ", ".join(f"%({name})s" for name in self._names)
        self._one_by_one = f"{self._into} VALUES ({values}) {self._on_conflict}"

    def __call__(self, sql: Connection, rows: Collection[Row]) -> None:
        if not rows:
            return
        if sql.dialect.name == "sqlite":
            sqlite_connection(sql).executemany(self.on_sqlite, rows)
        else:
            sql.exec_driver_sql(self._one_by_one, [*rows])

    def at_once(self, sql: Connection, rows: Collection[Row]) -> None:
        """For many small rows, which the driver would send to PostgreSQL one by one."""
        if sql.dialect.name == "sqlite":
            self(sql, rows)
        else:
            sql.exec_driver_sql(self.on_postgres(json_in("rows")), {"rows": as_json(rows)})

    def on_postgres(self, rows: str, beside: str = "", **instead: str) -> str:
        """`rows` is SQL that gives the JSON, perhaps from the relation `beside`.

        `instead` has SQL for the columns that are not to be taken from there.
        """
        values = ", ".join(instead.get(name, f"given.{name}") for name in self._names)
        given = f"json_populate_recordset(NULL::{self.table.name}, {rows}) AS given"
        source = f"{beside}, {given}" if beside else given
        return f"{self._into} SELECT {values} FROM {source} {self._on_conflict}"


def stored_form(keyring: Keyring, table: Table, row: Any) -> Row:
    """One of the classes of `rows.py`, with its JSON encoded and, if private, encrypted."""
    stored = {**vars(row)}
    for column in table.columns:
        if isinstance(column.type, Json) and stored[column.name] is not None:
            key_id = row.key_id if isinstance(column.type, Private) else None
            stored[column.name] = keyring.encrypt(key_id, orjson.dumps(stored[column.name]))
    return stored


def sqlite_connection(sql: Connection) -> sqlite3.Connection:
    """In the same transaction. SQLAlchemy takes longer over a statement than SQLite does."""
    return cast(sqlite3.Connection, sql.connection.driver_connection)


def as_json(value: object) -> bytes:
    """The parameter for `json_in`, with bytes in the form in which PostgreSQL reads a `bytea`."""
    return orjson.dumps(value, default=lambda data: orjson.Fragment(b'"\\\\x%b"' % hexlify(data)))


def json_in(parameter: str) -> str:
    """SQL for a parameter. It is sent as bytes, which spares several copies of a photo."""
    return f"convert_from(%({parameter})s, 'UTF8')::json"
