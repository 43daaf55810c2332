"""Queries on the tables of Runwire's own checkpointer. `graphs/checkpoints/own/` fills them.

A checkpoint, a task's write and a part each have a `body`, and `refs`: the digests of the parts
that the body names. Those stay in the clear, so that one query can fetch all that is needed.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import orjson
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    TextClause,
    delete,
    func,
    or_,
    select,
    text,
    tuple_,
)

from runwire.store.batches import BATCH_ROWS, Batch
from runwire.store.bulk import Insert, Row
from runwire.store.tables import state_parts, state_writes, states

_SAME_WRITE = "(thread_id, ns, checkpoint_id, task_id, position)"
_REPLACE = "DO UPDATE SET refs = excluded.refs, body = excluded.body"

ADD_PARTS = Insert(state_parts, "DO NOTHING")
ADD_STATES = Insert(states, f"(thread_id, ns, id) {_REPLACE}, parent_id = excluded.parent_id")
# LangGraph gives a negative position to what a task may write again, such as its question.
ADD_WRITES = Insert(state_writes, f"{_SAME_WRITE} {_REPLACE} WHERE excluded.position < 0")


class State(NamedTuple):
    thread_id: str
    ns: str
    id: str
    parent_id: str | None
    body: bytes


class Write(NamedTuple):
    """Sorts in the order in which LangGraph applies a step's writes."""

    task_path: str
    task_id: str
    position: int
    channel: str
    body: bytes


class Found(NamedTuple):
    state: State
    writes: list[Write]
    parts: dict[str, bytes]
    left_out: list[str]


@dataclass(slots=True)
class NewRows:
    """Rows that are yet to be stored. They have keys, as a statement may touch each only once."""

    parts: list[Row] = field(default_factory=list)
    states: dict[tuple[str, ...], Row] = field(default_factory=dict)
    writes: dict[tuple[object, ...], Row] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.parts or self.states or self.writes)

    def add_state(self, row: Row) -> None:
        self.states[row["thread_id"], row["ns"], row["id"]] = row

    def add_write(self, row: Row) -> None:
        key = (row["thread_id"], row["ns"], row["checkpoint_id"], row["task_id"], row["position"])
        if row["position"] < 0 or key not in self.writes:
            self.writes[key] = row

    def extend(self, later: "NewRows") -> None:
        self.parts += later.parts
        self.states |= later.states
        for row in later.writes.values():
            self.add_write(row)


def add(sql: Connection, new: NewRows) -> None:
    ADD_PARTS(sql, new.parts)
    ADD_STATES(sql, new.states.values())
    ADD_WRITES(sql, new.writes.values())


def has_any(sql: Connection) -> bool:
    return sql.scalar(select(states.c.id).limit(1)) is not None


def as_refs(digests: Collection[str]) -> str | None:
    return orjson.dumps([*digests]).decode() if digests else None


def digests_of(refs: Iterable[str | None]) -> set[str]:
    return {digest for each in refs if each for digest in orjson.loads(each)}


# Subqueries, because as joins PostgreSQL may choose to read all of the thread's parts.
_OF_PART = "(SELECT {} FROM runwire_state_parts WHERE thread_id = :thread_id AND digest = part.id)"
_PART_BODY = _OF_PART.format("body")
_IN_NS = "thread_id = :thread_id AND ns = :ns"
_PART_REFS = _OF_PART.format("refs")
_IS_WANTED = {
    "sqlite": "part.id NOT IN (SELECT value FROM json_each(:but))",
    "postgresql": "part.id NOT IN (SELECT json_array_elements_text(CAST(:but AS json)))",
}

# The relation `part`: the digests that `root` names, those that their parts name, and so on.
# It does not look into the parts that the parameter `but` lists.
_REACHABLE = {
    "sqlite": f"""part (id) AS (
        SELECT ref.value FROM root, json_each(root.refs) AS ref
        UNION SELECT ref.value FROM part, json_each({_PART_REFS}) AS ref
        WHERE {_IS_WANTED["sqlite"]}
    )""",
    # With a row for each part, PostgreSQL would expect millions, and spend a second compiling.
    "postgresql": f"""level (ids) AS (
        SELECT ARRAY(SELECT json_array_elements_text(CAST(refs AS json)) FROM root)
        UNION ALL SELECT ARRAY(
            SELECT DISTINCT json_array_elements_text(CAST({_PART_REFS} AS json))
            FROM unnest(ids) AS part (id) WHERE {_IS_WANTED["postgresql"]}
        ) FROM level WHERE cardinality(ids) > 0
    ), part (id) AS (SELECT DISTINCT unnest(ids) FROM level)""",
}


@cache
def _whole(dialect: str, *, by_id: bool) -> TextClause:
    return text(f"""
        WITH RECURSIVE state AS (
            SELECT * FROM runwire_states WHERE {_IN_NS} {"AND id = :id" if by_id else ""}
            ORDER BY id DESC LIMIT 1
        ), written AS (
            SELECT * FROM runwire_state_writes
            WHERE {_IN_NS} AND checkpoint_id = (SELECT id FROM state)
        ), root AS (
            SELECT refs FROM state UNION ALL SELECT refs FROM written
        ), {_REACHABLE[dialect]}
        SELECT 'write', task_path, task_id, position, channel, body FROM written
        UNION ALL SELECT 'state', id, parent_id, NULL, NULL, body FROM state
        UNION ALL SELECT CASE WHEN {_IS_WANTED[dialect]} THEN 'part' ELSE 'left out' END,
            id, NULL, NULL, NULL, {_PART_BODY} FROM part
    """)


def find(
    sql: Connection, thread_id: str, ns: str, checkpoint_id: str | None, but: Collection[str] = ()
) -> Found | None:
    """A checkpoint, or else the newest, with its writes and the parts of both, `but` for these."""
    query = _whole(sql.dialect.name, by_id=checkpoint_id is not None)
    given = {"thread_id": thread_id, "ns": ns, "id": checkpoint_id, "but": as_refs(but)}
    state, writes, found, left_out = None, [], {}, []
    for row in sql.execute(query, given).all():
        if row[0] == "part":
            found[row[1]] = row[5]
        elif row[0] == "left out":
            left_out.append(row[1])
        elif row[0] == "write":
            writes.append(Write(*row[1:]))
        else:
            state = State(thread_id, ns, row[1], row[2], row[5])
    return state and Found(state, sorted(writes), found, left_out)


def parts(sql: Connection, thread_id: str, digests: Collection[str]) -> dict[str, bytes]:
    """These parts, and all that they name."""
    return dict(_reachable(sql, thread_id, digests, f"SELECT id, {_PART_BODY} FROM part"))


def lack_a_part(sql: Connection, thread_id: str, added: NewRows) -> bool:
    """Whether these checkpoints and writes lead to a part that is not stored."""
    digests = digests_of(row["refs"] for row in (*added.states.values(), *added.writes.values()))
    missing = f"SELECT id FROM part WHERE {_OF_PART.format('digest')} IS NULL"
    return bool(_reachable(sql, thread_id, digests, missing))


def _reachable(
    sql: Connection, thread_id: str, digests: Collection[str], selecting: str
) -> Sequence[Any]:
    query = text(f"""
        WITH RECURSIVE root AS (SELECT CAST(:refs AS text) AS refs), {_REACHABLE[sql.dialect.name]}
        {selecting}
    """)
    given = {"thread_id": thread_id, "refs": as_refs(digests), "but": None}
    return sql.execute(query, given).all() if digests else []


_STATES = select(*(states.c[name] for name in State._fields))


def page(
    sql: Connection, where: dict[str, str], before: tuple[str, ...] | None, limit: int
) -> list[State]:
    """Newest first. `before` is an id or, to go on after a page, its last `place_of`."""
    order = (states.c.id, states.c.thread_id, states.c.ns)
    query = _STATES.filter_by(**where).order_by(*(column.desc() for column in order)).limit(limit)
    if before:
        query = query.where(tuple_(*order[: len(before)]) < before)
    return [State(*row) for row in sql.execute(query)]


def place_of(state: State) -> tuple[str, ...]:
    return state.id, state.thread_id, state.ns


def _is_among(column: Column[str], ids: Collection[str]) -> ColumnElement[bool]:
    """Without the range, PostgreSQL may go through all the rows of a long thread."""
    return column.in_(ids) & (column >= min(ids, default="")) & (column <= max(ids, default=""))


def get_many(sql: Connection, thread_id: str, ids: Collection[str]) -> list[State]:
    """Checkpoints of the root graph."""
    query = _STATES.filter_by(thread_id=thread_id, ns="").where(_is_among(states.c.id, ids))
    return [State(*row) for row in sql.execute(query)]


def with_writes_by(
    sql: Connection, thread_id: str, ids: Collection[str], tasks: Iterable[str], but: str
) -> set[str]:
    """Of the root graph's checkpoints, those with a write to any channel `but` that one.

    `tasks` has the beginnings of the writers' ids.
    """
    columns = state_writes.c
    query = select(columns.checkpoint_id).filter_by(thread_id=thread_id, ns="")
    is_by_one = or_(*(columns.task_id.startswith(each) for each in tasks))
    query = query.where(_is_among(columns.checkpoint_id, ids), is_by_one, columns.channel != but)
    return set(sql.scalars(query))


_OF_STATE = f"(SELECT {{}} FROM runwire_states WHERE {_IN_NS} AND id = line.id)"
_LINE = text(f"""
    WITH RECURSIVE line (id, depth) AS (
        SELECT id, 1 FROM (SELECT id FROM runwire_states WHERE {_IN_NS} AND id = :id) AS first
        UNION ALL
        SELECT {_OF_STATE.format("parent_id")}, depth + 1 FROM line
        WHERE id IS NOT NULL AND depth < :limit
    )
    SELECT id, {_OF_STATE.format("parent_id")}, {_OF_STATE.format("body")} FROM line ORDER BY depth
""")


def line(sql: Connection, thread_id: str, ns: str, checkpoint_id: str, limit: int) -> list[State]:
    """A checkpoint, its parent, and so on."""
    given = {"thread_id": thread_id, "ns": ns, "id": checkpoint_id, "limit": limit}
    return [State(thread_id, ns, *row) for row in sql.execute(_LINE, given) if row[2] is not None]


def writes_to(
    sql: Connection, among: Sequence[State], channels: Collection[str]
) -> dict[str, list[Write]]:
    """By the ids of these checkpoints, which are of one graph."""
    found: dict[str, list[Write]] = {state.id: [] for state in among}
    columns = state_writes.c
    query = select(columns.checkpoint_id, *(columns[name] for name in Write._fields))
    query = query.filter_by(thread_id=among[0].thread_id, ns=among[0].ns)
    query = query.where(_is_among(columns.checkpoint_id, found), columns.channel.in_(channels))
    for checkpoint_id, *write in sql.execute(query):
        found[checkpoint_id].append(Write(*write))
    return {checkpoint_id: sorted(writes) for checkpoint_id, writes in found.items()}


def erase_some(sql: Connection, thread_id: str) -> bool:
    """Return whether more may be left. Parts go last, so that no row names one that is gone."""
    batch = Batch()
    for table in (states, state_writes, state_parts):
        key: Any = tuple_(*table.primary_key)
        its_rows = select(*table.primary_key, func.length(table.c.body))
        found = sql.execute(its_rows.where(table.c.thread_id == thread_id).limit(BATCH_ROWS)).all()
        if some := batch.take((tuple(place), size) for *place, size in found):
            sql.execute(delete(table).where(table.c.thread_id == thread_id, key.in_(some)))
        if batch.is_full:
            return True
    return False
