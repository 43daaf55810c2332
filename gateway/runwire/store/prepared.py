"""Statements that every run executes: written with SQLAlchemy, run on the driver.

SQLAlchemy's own execution takes several times as long as SQLite does to answer one of these, and a
run has some thirty of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Boolean, ClauseElement, Connection, Dialect
from sqlalchemy.sql.compiler import SQLCompiler

from runwire.store.tables import Json


@dataclass(frozen=True)
class _Form:
    text: str
    constants: dict[str, Any]
    json_parameters: list[tuple[str, Json]]
    order: list[str] | None
    """Of the parameters, for a driver that takes them by position."""
    returns: bool
    to_decode: list[tuple[int, Json | Boolean]]


class Prepared:
    """A statement with no `IN` list. An insert or update sets the columns that it is given."""

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._forms: dict[tuple[str, ...], _Form] = {}

    def __call__(self, sql: Connection, given: Mapping[str, Any]) -> list[list[Any]]:
        key = (sql.dialect.name, *given)
        form = self._forms.get(key) or self._forms.setdefault(key, self._form(sql.dialect, given))
        values = {**form.constants, **given}
        for name, json in form.json_parameters:
            values[name] = json.process_bind_param(values[name], sql.dialect)
        parameters = values if form.order is None else [values[name] for name in form.order]
        cursor = sql.exec_driver_sql(
            form.text, parameters if form.order is None else tuple(parameters)
        )
        rows = [*map(list, cursor.fetchall())] if form.returns else []
        for index, kind in form.to_decode:
            for row in rows:
                if row[index] is None:
                    continue
                if isinstance(kind, Json):
                    row[index] = kind.process_result_value(row[index], sql.dialect)
                else:
                    row[index] = bool(row[index])
        return rows

    def scalar(self, sql: Connection, given: Mapping[str, Any]) -> Any:
        """The first column of the first row, or None."""
        rows = self(sql, given)
        return rows[0][0] if rows else None

    def _form(self, dialect: Dialect, given: Mapping[str, Any]) -> _Form:
        compiled = self._statement.compile(dialect=dialect, column_keys=list(given))
        assert isinstance(compiled, SQLCompiler)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        columns = getattr(self._statement, "exported_columns", ())
        return _Form(
            compiled.string,
            {name: bind.value for name, bind in binds.items() if not bind.required},
            [(name, bind.type) for name, bind in binds.items() if isinstance(bind.type, Json)],
            compiled.positiontup,
            bool(len(columns)),
            [
                (index, column.type)
                for index, column in enumerate(columns)
                if isinstance(column.type, Json | Boolean)
            ],
        )


def driver(sql: Connection) -> Any:
    """The `sqlite3` or `psycopg` connection, inside the same transaction."""
    return sql.connection.driver_connection
