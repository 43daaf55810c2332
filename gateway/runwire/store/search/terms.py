"""Writing the rows of terms. Each holds some of one title's or one run's, as in " refund a1001"."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection, delete, exists, func, select
from sqlalchemy.dialects import postgresql, sqlite

from runwire.store.batches import BATCH_ROWS
from runwire.store.bulk import Insert, Row
from runwire.store.search import volumes
from runwire.store.tables import terms, terms_version, threads

TITLE = 0
"""The `run_key` of a title's rows."""
VERSION = select(func.coalesce(func.max(terms_version.c.number), 0)).scalar_subquery()

_TERMS_PER_ROW = 200
"""Far below the size of a `tsvector`, and few enough for PostgreSQL to keep in the row itself."""
_ADD = Insert(terms, without="key")


class Place(NamedTuple):
    thread_id: str
    run_key: int


@dataclass
class Change:
    stale_keys: list[int] = field(default_factory=list)
    new_rows: list[Row] = field(default_factory=list)

    def revise(self, place: Place, indexed: Mapping[int, str], wanted: set[str]) -> None:
        """Keep each row that is still true, since deleting one can cost SQLite a volume."""
        missing = set(wanted)
        for key, text in indexed.items():
            if wanted.issuperset(held := text.split()):
                missing.difference_update(held)
            else:
                self.stale_keys.append(key)
        new = list(missing)
        for start in range(0, len(new), _TERMS_PER_ROW):
            text = " " + " ".join(new[start : start + _TERMS_PER_ROW])
            self.new_rows.append({**place._asdict(), "terms": text})

    def drop_a_volume(self, sql: Connection) -> bool:
        """Spare `store` from dropping many in one transaction. Return whether there was one."""
        return volumes.drop_one(sql, self.stale_keys)

    def store(self, sql: Connection) -> None:
        _remove(sql, self.stale_keys)
        if self.new_rows:
            _ADD.at_once(sql, self.new_rows)


def advance(sql: Connection, *, only_from: int | None = None) -> bool:
    """Every change of the rows begins with this, which also makes it wait for any other."""
    dialect = sqlite if sql.dialect.name == "sqlite" else postgresql
    number = terms_version.c.number
    counting = dialect.insert(terms_version).values(id=1, number=1)
    counting = counting.on_conflict_do_update(
        index_elements=["id"],
        set_={"number": number + 1},
        where=None if only_from is None else number == only_from,
    )
    return sql.scalar(counting.returning(number)) is not None


def erase_some(sql: Connection, thread_id: str) -> bool:
    """Delete some rows of a thread that is marked as deleted. Return whether more may be left."""
    advance(sql)
    is_marked = exists().where(threads.c.id == thread_id, threads.c.deleted_at.is_not(None))
    query = select(terms.c.key).where(terms.c.thread_id == thread_id, is_marked)
    keys = sql.scalars(query.limit(BATCH_ROWS)).all()
    if volumes.drop_one(sql, keys):
        return True
    _remove(sql, keys)
    return len(keys) == BATCH_ROWS


def _remove(sql: Connection, keys: Collection[int]) -> None:
    while volumes.drop_one(sql, keys):
        pass
    ordered = sorted(keys)
    # A statement takes only so many parameters.
    for start in range(0, len(ordered), 1000):
        sql.execute(delete(terms).where(terms.c.key.in_(ordered[start : start + 1000])))
