"""Writing down the tokens that were spent, exactly once and without waiting for anyone.

Were each commit to add to its user's sum, servers would queue for that row, and for the row of
everyone's sum. So a commit only inserts charges, and `sum_some` later adds many to the sums:

    runwire_charges   ann 03-01 chat large  120      runwire_usage   ann  03-01 chat large  200
                      ann 03-01 chat large   80  ─▶                  bob  03-01 chat large   50
                      bob 03-01 chat large   50                      ""   03-01 chat large  250

A charge stays for a day after that. Whoever is unsure whether theirs was stored can store it again.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, select, update

from runwire.store.batches import BATCH_ROWS
from runwire.store.bulk import Insert, Row
from runwire.store.tables import USAGE_COUNTS, charges, usage

EVERYONE = ""
"""The identity under which all users are summed. No user has it."""
UNNAMED = ""
"""The name of a model that gave none."""

_KEPT_SECONDS = 24 * 3600
_SUMMING_LOCK = 0x72756E10


class Heading(NamedTuple):
    """What tokens are counted under. `day` is in UTC, as in `2026-03-01`."""

    identity: str
    day: str
    graph: str
    model: str


Spent = tuple[Heading, Mapping[str, Any]]
"""Some of the `USAGE_COUNTS`. They are negative where they correct what was reported earlier."""

ADD = Insert(charges, "DO NOTHING")
_ADD_TO_SUMS = Insert(
    usage,
    f"({', '.join(Heading._fields)}) DO UPDATE SET "
    + ", ".join(f"{name} = {usage.name}.{name} + excluded.{name}" for name in USAGE_COUNTS),
)
_IDS = select(charges.c.id)
_MARK_SOME = (
    update(charges)
    .where(charges.c.id.in_(_IDS.where(charges.c.summed_at.is_(None)).limit(BATCH_ROWS)))
    .values(summed_at=bindparam("now"))
    .returning(*(charges.c[name] for name in (*Heading._fields, *USAGE_COUNTS)))
)
# More than are marked, so that this catches up after a busy day.
_OLD = _IDS.where(charges.c.summed_at < bindparam("before")).limit(2 * BATCH_ROWS)
_DELETE_SOME = delete(charges).where(charges.c.id.in_(_OLD))
_TRY_LOCK = select(func.pg_try_advisory_xact_lock(_SUMMING_LOCK))


def new(spent: Iterable[Spent]) -> list[Row]:
    """A charge for each heading, to give to `ADD` as often as need be."""
    return [{**row, "id": secrets.token_hex(12), "summed_at": None} for row in _by_heading(spent)]


def sum_some(sql: Connection, now: float) -> bool:
    """Add some charges to the sums, unless another server is at it. Return whether more are due."""
    if sql.dialect.name == "postgresql" and not sql.scalar(_TRY_LOCK):
        return False
    marked = sql.execute(_MARK_SOME, {"now": now}).all()
    add_to_sums(sql, [(Heading(*row[:4]), row._asdict()) for row in marked])
    sql.execute(_DELETE_SOME, {"before": now - _KEPT_SECONDS})
    return len(marked) == BATCH_ROWS


def add_to_sums(sql: Connection, spent: list[Spent]) -> None:
    by_everyone = [(heading._replace(identity=EVERYONE), counts) for heading, counts in spent]
    _ADD_TO_SUMS.at_once(sql, _by_heading([*spent, *by_everyone]))


def _by_heading(spent: Iterable[Spent]) -> list[Row]:
    sums = defaultdict[Heading, Row](lambda: dict.fromkeys(USAGE_COUNTS, 0))
    for heading, counts in spent:
        so_far = sums[heading]
        for name in USAGE_COUNTS:
            so_far[name] += counts.get(name, 0)
    return [{**each._asdict(), **counts} for each, counts in sums.items() if any(counts.values())]
