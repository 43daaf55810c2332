"""Queries on the record of tool executions."""

import time
from collections.abc import Iterable

import orjson
from sqlalchemy import Connection, bindparam, delete, select, update

from runwire.json_values import digest, jsonable
from runwire.store.bulk import Insert, Row
from runwire.store.keyring import Keyring, keyring_of
from runwire.store.rows import Run, ToolExecution
from runwire.store.tables import runs, tool_executions

_OF_RUN = tool_executions.c.run_key == bindparam("key")
_ALL = select(tool_executions.c.record, tool_executions.c.result).where(_OF_RUN)
_OLDEST_FIRST = _ALL.order_by(tool_executions.c.stored_at)
_ERASE = delete(tool_executions).where(_OF_RUN)

SAVE = Insert(
    tool_executions,
    "(run_key, id) DO UPDATE SET "
    "stored_at = excluded.stored_at, record = excluded.record, result = excluded.result",
)


def of_run(sql: Connection, run: Run) -> list[ToolExecution]:
    rows = sql.execute(_OLDEST_FIRST, {"key": run.key})
    return [ToolExecution(**record, result=result) for record, result in rows]


def rows(keyring: Keyring, run: Run, executions: Iterable[ToolExecution]) -> list[Row]:
    """The last of each execution's versions, since a statement may not touch a row twice."""
    latest: dict[str, Row] = {}
    for execution in executions:
        record = jsonable({name: v for name, v in vars(execution).items() if name != "result"})
        row_id = digest(record["id"])
        latest[row_id] = {
            "run_key": run.key,
            "id": row_id,
            "stored_at": time.time(),
            "record": keyring.encrypt(run.key_id, orjson.dumps(record)),
            "result": execution.result,
        }
    return [*latest.values()]


def save(sql: Connection, run: Run, executions: Iterable[ToolExecution]) -> None:
    SAVE(sql, rows(keyring_of(sql.dialect), run, executions))


def replace(sql: Connection, run: Run, executions: Iterable[ToolExecution]) -> None:
    sql.execute(_ERASE, {"key": run.key})
    save(sql, run, executions)


def hand_to_retry(sql: Connection, retry: Run) -> None:
    """Give a retry the results that its failed run has left for it."""
    failed = select(runs.c.key).where(runs.c.id == retry.parent_run_id).scalar_subquery()
    moving = update(tool_executions).where(tool_executions.c.run_key == failed)
    sql.execute(moving.values(run_key=retry.key))
