"""Queries on the tree of a thread's runs. Each costs a page, however long the thread is."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, Integer, bindparam, literal_column, select

from runwire.store.rows import Run
from runwire.store.runs import ALL, POSITION
from runwire.store.tables import runs

_IN_TREE = (
    runs.c.thread_id == bindparam("thread_id"),
    runs.c.placed,
    ~runs.c.aside,
    ~runs.c.deleted,
)

_head = select(runs.c.key, runs.c.parent_run_id, literal_column("1", Integer).label("depth"))
_ancestors = _head.where(runs.c.id == bindparam("head")).cte(recursive=True)
_ancestors = _ancestors.union_all(
    select(runs.c.key, runs.c.parent_run_id, _ancestors.c.depth + 1).where(
        runs.c.id == _ancestors.c.parent_run_id, _ancestors.c.depth < bindparam("limit")
    )
)
_ANCESTRY = ALL.join(_ancestors, _ancestors.c.key == runs.c.key).order_by(_ancestors.c.depth.desc())

_member = select(runs.c.id, *(each.label(f"order_{n}") for n, each in enumerate(POSITION)))
_below = _member.where(runs.c.id == bindparam("top")).cte(recursive=True)
_below = _below.union_all(_member.where(*_IN_TREE, runs.c.parent_run_id == _below.c.id))
_NEWEST_BELOW = select(_below.c.id).order_by(*(each.desc() for each in _below.c[1:])).limit(1)

_MEMBERS = select(runs.c.key, runs.c.parent_run_id, runs.c.id).where(*_IN_TREE)
_CHILDREN = _MEMBERS.where(runs.c.parent_run_id.in_(bindparam("parents", expanding=True)))
_ROOTS = _MEMBERS.where(runs.c.parent_run_id.is_(None))


def ancestry(sql: Connection, head: str, limit: int) -> list[Run]:
    """Up to `limit` runs that end with `head`, oldest first."""
    return [Run(*row) for row in sql.execute(_ANCESTRY, {"head": head, "limit": limit})]


def newest_below(sql: Connection, run: Run) -> str:
    """The head of the newest branch through `run`."""
    found = sql.execute(_NEWEST_BELOW, {"top": run.id, "thread_id": run.thread_id})
    return str(found.scalar_one())


def children(
    sql: Connection, thread_id: str, parents: Sequence[str | None]
) -> dict[str | None, list[str]]:
    """The children of each parent, oldest first. The parent None has the thread's first turns."""
    rows = list(sql.execute(_CHILDREN, {"thread_id": thread_id, "parents": parents}))
    if None in parents:
        rows += sql.execute(_ROOTS, {"thread_id": thread_id})
    found = defaultdict(list)
    for _, parent, run_id in sorted(rows, key=lambda row: row.key):
        found[parent].append(run_id)
    return found
