"""SQLite's full-text index, as one FTS5 table, a volume, for each 8,192 rows of terms.

FTS5 keeps a deleted row's words until it happens to merge them away. Its `secure-delete` needs
SQLite 3.42, and makes a file that older ones can't read. So nothing is ever deleted from a volume:
it is dropped whole, which overwrites it, and later filled again from the rows that are left.

    rows      1 … 8,191 │ 8,192 … 16,383 │ 16,384 …
    volume    filled    │ half filled    │ none yet

The rows that a volume lacks are read one by one, which takes a few milliseconds.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from runwire.store.batches import BATCH_ROWS
from runwire.store.bulk import sqlite_connection

Forms = tuple[str, ...]
"""A term of a query, and its digest under each key. Any of them may begin a stored term."""

_ROWS = 8192
_OPTIONS = """terms, content='', detail=none, tokenize="ascii tokenchars '_'" """
_KEYS = "SELECT (SELECT min(key) FROM runwire_terms), (SELECT max(key) FROM runwire_terms)"
_BETWEEN = "FROM runwire_terms WHERE key > ? AND key <= ?"


@dataclass(frozen=True)
class Volume:
    number: int

    @property
    def name(self) -> str:
        return f"runwire_volume_{self.number}"

    def exists(self, sql: Connection) -> bool:
        return bool(_column(sql, "SELECT 1 FROM pragma_table_info(?)", self.name))

    def is_filled(self, sql: Connection) -> bool:
        return not _column(sql, f"SELECT key {_BETWEEN} LIMIT 1", *self._lacking(sql))

    def fill_some(self, sql: Connection) -> bool:
        """Return whether more may be left."""
        execute = sqlite_connection(sql).execute
        execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS {self.name} USING fts5({_OPTIONS})")
        some = f"SELECT key, terms {_BETWEEN} ORDER BY key LIMIT {BATCH_ROWS}"
        added = execute(f"INSERT INTO {self.name} (rowid, terms) {some}", self._lacking(sql))
        return added.rowcount == BATCH_ROWS

    def look_up(self, sql: Connection, forms: Forms, limit: int) -> list[str]:
        """The thread of each row that has the word."""
        found = []
        if self.exists(sql):
            matches = f"SELECT rowid FROM {self.name}(?) LIMIT ?"
            query = f"SELECT thread_id FROM runwire_terms WHERE key IN ({matches})"
            found = _column(sql, query, " OR ".join(f'"{each}"*' for each in forms), limit)
        has_word = " OR ".join("instr(terms, ' ' || ?)" for _ in forms)
        query = f"SELECT thread_id {_BETWEEN} AND ({has_word}) LIMIT ?"
        return found + _column(sql, query, *self._lacking(sql), *forms, limit - len(found))

    def _lacking(self, sql: Connection) -> tuple[int, int]:
        """The keys above the first of these, up to the second."""
        last = f"SELECT rowid FROM {self.name} ORDER BY rowid DESC LIMIT 1"
        held = _column(sql, last) if self.exists(sql) else []
        first = self.number * _ROWS
        return held[0] if held else first - 1, first + _ROWS - 1


def every(sql: Connection) -> list[Volume]:
    """Newest first, whether they exist or not."""
    [(lowest, highest)] = sqlite_connection(sql).execute(_KEYS)
    numbers = range(lowest // _ROWS, highest // _ROWS + 1) if highest else ()
    return [Volume(number) for number in reversed(numbers)]


def unfilled(sql: Connection) -> list[Volume]:
    """But for the newest, whose rows still come and go."""
    return [volume for volume in every(sql)[1:] if not volume.is_filled(sql)]


def drop_one(sql: Connection, keys: Iterable[int]) -> bool:
    """Drop a volume that may have one of these rows. Return whether there was one."""
    if sql.dialect.name == "sqlite":
        for volume in {Volume(key // _ROWS) for key in keys}:
            if volume.exists(sql):
                sqlite_connection(sql).execute(f"DROP TABLE {volume.name}")
                return True
    return False


def _column(sql: Connection, query: str, *given: object) -> list[Any]:
    return [value for (value,) in sqlite_connection(sql).execute(query, given)]
