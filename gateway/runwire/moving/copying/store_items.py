"""LangGraph's store, whose tables differ a little between the two databases."""

import json
from array import array
from datetime import UTC, datetime

from sqlalchemy import Connection, inspect

from runwire.graphs.checkpoints.postgres_pool import LentPool
from runwire.graphs.memory_store.postgres import set_up_tables
from runwire.graphs.memory_store.vectors import CREATE_RECORD
from runwire.moving.copying.tables import Row, Transfer
from runwire.store.postgres import Postgres


def _item(row: Row) -> Row:
    prefix, key, value, *times, minutes = row
    text = value.decode() if isinstance(value, bytes) else value
    return [prefix, key, text, *map(_time, times), minutes]


def _comparable_item(row: Row) -> Row:
    """JSONB has its own order of keys, and its own way to write a number."""
    prefix, key, text, *times, minutes = row
    value = json.loads(text, parse_float=_number, parse_int=_number)
    seconds = [time and time.timestamp() for time in times]
    return [prefix, key, json.dumps(value, sort_keys=True), *seconds, minutes]


def _vector(row: Row) -> Row:
    *place, packed = row
    return [*place, json.dumps(array("f", packed).tolist())]


def _comparable_vector(row: Row) -> Row:
    *place, text = row
    return [*place, array("f", json.loads(text, parse_int=float)).tobytes()]


def _time(text: str | None) -> datetime | None:
    """SQLite's own are in UTC, and do not say so."""
    if text is None:
        return None
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC)


def _number(text: str) -> float:
    return float(text) or 0.0


ITEMS = Transfer(
    "store",
    ["prefix", "key", "value", "created_at", "updated_at", "expires_at", "ttl_minutes"],
    _item,
    "prefix, key, value::text, created_at, updated_at, expires_at, ttl_minutes::float8",
    _comparable_item,
)
VECTORS = Transfer(
    "store_vectors",
    ["prefix", "key", "field_name", "embedding"],
    _vector,
    "prefix, key, field_name, embedding::text",
    _comparable_vector,
)
INDEX = Transfer("runwire_store_index", ["signature", "done"], list)
"""Says which model made the vectors, so that the next start need not make them again."""

EVERY = (ITEMS, VECTORS, INDEX)


def worth_copying(store: Connection) -> list[Transfer]:
    def has_rows(table: str, where: str = "true") -> bool:
        query = f"SELECT 1 FROM {table} WHERE {where} LIMIT 1"
        return inspect(store).has_table(table) and bool(store.exec_driver_sql(query).first())

    if not has_rows(ITEMS.name):
        return []
    # A start with no index leaves vectors behind that the next one would delete.
    is_indexed = has_rows(INDEX.name, "signature <> ''") and has_rows(VECTORS.name)
    return [*EVERY] if is_indexed else [ITEMS]


async def set_up(database: Postgres, wanted: list[Transfer]) -> None:
    """Raises StartupError."""
    tables = await set_up_tables(LentPool(database), vectors=VECTORS in wanted, ttl=True)
    await tables.execute(CREATE_RECORD)
