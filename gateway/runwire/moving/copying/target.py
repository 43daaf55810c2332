"""Whether a PostgreSQL database may be copied into: if it is unused, or has only an earlier copy.

A copy leaves a record with a digest of all that it wrote. While the tables still have that digest,
nobody has used them, and a later copy of the same source may replace them.
"""

from typing import NamedTuple

from sqlalchemy import Connection, inspect, select, text

from runwire.errors import StartupError
from runwire.moving.copying import store_items
from runwire.moving.copying.source import Files
from runwire.moving.copying.tables import Transfer, of_runwire
from runwire.store import runs, tables
from runwire.store.earlier_servers import SERVER_LOCK

IN_USE = "The target already has Runwire's data ({}), and the two would be mixed. Copy to another."

_RECORD = "runwire_copy"
_MADE_BY_A_START = {tables.keys.name, tables.thread_ttl.name, store_items.INDEX.name}


class Record(NamedTuple):
    path: str
    source_digest: str
    target_digest: str


def look_first(sql: Connection, *, needs_store: bool) -> None:
    """Before it is opened, which would upgrade an earlier format. Raises StartupError."""
    if not sql.scalar(text(f"SELECT pg_try_advisory_lock({SERVER_LOCK})")):
        raise StartupError("A Runwire process is using the target. Stop it first.")
    sql.execute(text(f"SELECT pg_advisory_unlock({SERVER_LOCK})"))
    if read_record(sql) is None and (used := first_used(sql, own_tables(sql))):
        raise StartupError(IN_USE.format(used))
    if needs_store and inspect(sql).has_table("store") and not _has_own_store(sql):
        raise StartupError(
            'Another application made the table "store" in the target, and the two would have '
            "each other's items. Copy to another database."
        )


def own_tables(sql: Connection) -> list[Transfer]:
    """Those that are there. The store is left out if another application made it."""
    every = [*of_runwire(), *(store_items.EVERY if _has_own_store(sql) else ())]
    return [each for each in every if inspect(sql).has_table(each.name)]


def _has_own_store(sql: Connection) -> bool:
    origin = text("SELECT made_by_runwire FROM runwire_store_origin")
    return inspect(sql).has_table("runwire_store_origin") and bool(sql.scalar(origin))


def first_used(sql: Connection, among: list[Transfer]) -> str | None:
    """The name of a table that has more than a server makes by starting."""
    for name in (each.name for each in among if each.name not in _MADE_BY_A_START):
        if sql.scalar(text(f"SELECT 1 FROM {name} LIMIT 1")):
            return name
    return None


def is_copy_of(files: Files, record: Record, sql: Connection) -> bool:
    """Another database may since have taken the source's path. A run's row outlives its thread."""
    newest = sql.scalar(select(tables.runs.c.id).order_by(tables.runs.c.key.desc()).limit(1))
    return bool(runs.get(files.database, newest)) if newest else record.path == str(files.path)


def read_record(sql: Connection) -> Record | None:
    row = inspect(sql).has_table(_RECORD) and sql.execute(text(f"SELECT * FROM {_RECORD}")).first()
    return Record(*row) if row else None


def save_record(sql: Connection, record: Record) -> None:
    columns = ", ".join(f"{name} text NOT NULL" for name in Record._fields)
    sql.execute(text(f"DROP TABLE IF EXISTS {_RECORD}"))
    sql.execute(text(f"CREATE TABLE {_RECORD} ({columns})"))
    values = ", ".join(f":{name}" for name in Record._fields)
    sql.execute(text(f"INSERT INTO {_RECORD} VALUES ({values})"), record._asdict())
