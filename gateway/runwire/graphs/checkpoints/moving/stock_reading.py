"""Reading the tables of LangGraph's stock SQL checkpointers, without reviving any value."""

import json
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

_IN_NS = "thread_id = :thread_id AND checkpoint_ns = :ns"
_ONE = f"{_IN_NS} AND checkpoint_id = :id"
_AFTER = """
    SELECT thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, CAST(metadata AS text)
    FROM checkpoints WHERE thread_id = :thread_id AND (checkpoint_ns, checkpoint_id) > (:ns, :id)
    ORDER BY checkpoint_ns, checkpoint_id LIMIT 20
"""


class Serialized(NamedTuple):
    """What a serializer's `dumps_typed` gave."""

    kind: str
    data: bytes


class Entry(NamedTuple):
    """A checkpoint, without its state."""

    thread_id: str
    ns: str
    id: str
    parent_id: str | None
    metadata: dict[str, Any]


class StockWrite(NamedTuple):
    task_id: str
    task_path: str
    position: int
    channel: str
    value: Serialized


class StockReader(ABC):
    writes_table: str
    _value_column: str
    _task_path = "''"

    def learn_format(self, sql: Connection) -> None:
        """Older tables do not say which node made a write."""
        if "task_path" in columns_of(sql, self.writes_table):
            self._task_path = "task_path"

    def entries(self, sql: Connection, thread_id: str, ns: str, after: str) -> list[Entry]:
        """A thread's next few checkpoints, in order of namespace and id."""
        rows = self._select(sql, _AFTER, {"thread_id": thread_id, "ns": ns, "id": after})
        return [Entry._make((*row[:4], json.loads(row[4] or "{}"))) for row in rows]

    def has(self, sql: Connection, thread_id: str, checkpoint_id: str) -> bool:
        where = {"thread_id": thread_id, "ns": "", "id": checkpoint_id}
        return bool(self._select(sql, f"SELECT 1 FROM checkpoints WHERE {_ONE}", where))

    def writes(self, sql: Connection, entry: Entry) -> list[StockWrite]:
        columns = f"task_id, {self._task_path}, idx, channel, type, {self._value_column}"
        query = f"SELECT {columns} FROM {self.writes_table} WHERE {_ONE}"
        rows = self._select(sql, query, entry._asdict())
        return [StockWrite._make((*row[:4], Serialized(*row[4:]))) for row in rows]

    def version(self, sql: Connection, thread_id: str) -> str:
        """It changes with each step, and with each answer that leads to no more than a question."""
        query = f"""
            SELECT max(checkpoint_id), count(*) FROM checkpoints WHERE thread_id = :id UNION ALL
            SELECT CAST(sum(length({self._value_column})) AS text), count(*)
            FROM {self.writes_table} WHERE thread_id = :id
        """
        return " ".join(
            str(each) for row in self._select(sql, query, {"id": thread_id}) for each in row
        )

    @abstractmethod
    def checkpoint(self, sql: Connection, entry: Entry) -> Serialized | dict[str, Any]:
        """Serialized either as a whole, or value by value."""

    def _select(self, sql: Connection, query: str, values: dict[str, Any]) -> list[Any]:
        return [*sql.execute(text(query), values)]


class PostgresReader(StockReader):
    writes_table = "checkpoint_writes"
    _value_column = "blob"
    _BLOBS = f"""
        SELECT channel, type, blob FROM json_each_text(CAST(:versions AS json)), LATERAL (
            SELECT * FROM checkpoint_blobs
            WHERE {_IN_NS} AND channel = key AND version = value AND type <> 'empty' LIMIT 1
        ) AS found
    """

    def checkpoint(self, sql: Connection, entry: Entry) -> dict[str, Any]:
        query = f"SELECT CAST(checkpoint AS text) FROM checkpoints WHERE {_ONE}"
        [[stored]] = self._select(sql, query, entry._asdict())
        checkpoint: dict[str, Any] = json.loads(stored, parse_int=_number)
        wanted = entry._asdict() | {"versions": json.dumps(checkpoint["channel_versions"])}
        blobs = {row[0]: Serialized(*row[1:]) for row in self._select(sql, self._BLOBS, wanted)}
        return checkpoint | {"channel_values": (checkpoint.get("channel_values") or {}) | blobs}


class SqliteReader(StockReader):
    writes_table = "writes"
    _value_column = "value"

    def checkpoint(self, sql: Connection, entry: Entry) -> Serialized:
        query = f"SELECT type, checkpoint FROM checkpoints WHERE {_ONE}"
        return Serialized(*self._select(sql, query, entry._asdict())[0])


class FileReader(SqliteReader):
    """Reads a file of its own, whichever connection its methods are given."""

    def __init__(self, file: Connection) -> None:
        super().__init__()
        self._file = file

    def _select(self, sql: Connection, query: str, values: dict[str, Any]) -> list[Any]:
        with self._file.begin():
            return super()._select(self._file, query, values)


def columns_of(sql: Connection, table: str) -> list[str]:
    with sql.exec_driver_sql(f"SELECT * FROM {table} LIMIT 0") as result:
        return [*result.keys()]


def _number(digits: str) -> int | float:
    """JSONB gives a large float back as an integer."""
    number = int(digits)
    return number if -(2**63) <= number < 2**64 else float(digits)
