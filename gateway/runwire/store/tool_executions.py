"""Queries on the record of tool executions."""

import time
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, bindparam, delete, select, update
from sqlalchemy.dialects import postgresql, sqlite

from runwire.json_values import digest, jsonable
from runwire.store.prepared import Prepared
from runwire.store.rows import Run, ToolExecution
from runwire.store.tables import encrypted, runs, tool_executions

_OF_RUN = tool_executions.c.run_key == bindparam("key")
_ALL = select(tool_executions.c.record, tool_executions.c.result).where(_OF_RUN)
_OLDEST_FIRST = Prepared(_ALL.order_by(tool_executions.c.stored_at))
_ERASE = Prepared(delete(tool_executions).where(_OF_RUN))


def _upsert(statement: Any) -> Prepared:
    changed = {name: statement.excluded[name] for name in ("stored_at", "record", "result")}
    return Prepared(statement.on_conflict_do_update(index_elements=["run_key", "id"], set_=changed))


_SAVE = {
    "sqlite": _upsert(sqlite.insert(tool_executions)),
    "postgresql": _upsert(postgresql.insert(tool_executions)),
}


def of_run(sql: Connection, run: Run) -> list[ToolExecution]:
    rows = _OLDEST_FIRST(sql, {"key": run.key})
    return [ToolExecution(**record, result=result) for record, result in rows]


def save(sql: Connection, run: Run, executions: Iterable[ToolExecution]) -> None:
    for execution in executions:
        record = jsonable({name: v for name, v in vars(execution).items() if name != "result"})
        row = {
            "run_key": run.key,
            "id": digest(record["id"]),
            "stored_at": time.time(),
            "record": record,
            "result": execution.result,
        }
        _SAVE[sql.dialect.name](sql, encrypted(sql, tool_executions, run.key_id, row))


def replace(sql: Connection, run: Run, executions: Iterable[ToolExecution]) -> None:
    _ERASE(sql, {"key": run.key})
    save(sql, run, executions)


def hand_to_retry(sql: Connection, retry: Run) -> None:
    """Give a retry the results that its failed run has left for it."""
    failed = select(runs.c.key).where(runs.c.id == retry.parent_run_id).scalar_subquery()
    moving = update(tool_executions).where(tool_executions.c.run_key == failed)
    sql.execute(moving.values(run_key=retry.key))
