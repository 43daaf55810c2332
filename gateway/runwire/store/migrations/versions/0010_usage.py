"""Usage outlives its thread.

A stored run has only its totals. They go to its owner, on the day that it was started.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import orjson
import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_HEADING = ("identity", "day", "graph", "model")
_COUNTS = ("input_tokens", "output_tokens", "total_tokens", "cached_tokens", "reasoning_tokens")
_SOME_RUNS = sa.text("""
    SELECT key, owner, graph, created_at, usage FROM runwire_runs
    WHERE key > :after AND usage IS NOT NULL ORDER BY key LIMIT 1000
""")


def upgrade() -> None:
    op.create_table(
        "runwire_charges",
        sa.Column("id", _ID, primary_key=True),
        *(sa.Column(name, _ID, nullable=False) for name in _HEADING),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in _COUNTS),
        sa.Column("summed_at", sa.Double()),
    )
    for name, columns, where in (
        ("runwire_charges_to_sum", ["identity", "day"], sa.text("summed_at IS NULL")),
        ("runwire_charges_summed", ["summed_at"], sa.text("summed_at IS NOT NULL")),
    ):
        op.create_index(
            name, "runwire_charges", columns, sqlite_where=where, postgresql_where=where
        )
    usage = op.create_table(
        "runwire_usage",
        *(sa.Column(name, _ID, primary_key=True) for name in _HEADING),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in _COUNTS),
        sqlite_with_rowid=False,
    )
    op.bulk_insert(usage, _sums_of_stored_runs(op.get_bind()))


def _sums_of_stored_runs(sql: sa.Connection) -> list[dict[str, Any]]:
    sums = defaultdict[tuple[str, ...], Counter[str]](Counter)
    after = 0
    while runs := sql.execute(_SOME_RUNS, {"after": after}).all():
        for _, owner, graph, created_at, usage in runs:
            day = time.strftime("%Y-%m-%d", time.gmtime(created_at))
            for model, counts in _by_model(orjson.loads(usage)):
                for identity in (owner, ""):
                    sums[identity, day, graph, model].update(counts)
        after = runs[-1].key
    return [
        {**dict(zip(_HEADING, heading, strict=True)), **counts}
        for heading, counts in sorted(sums.items())
        if any(counts.values())
    ]


def _by_model(usage: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, int]]]:
    """What no named model accounts for has an empty name."""
    unnamed = _counts(usage)
    for name, share in usage.get("models", {}).items():
        counts = _counts(share)
        unnamed = {key: max(0, count - counts[key]) for key, count in unnamed.items()}
        yield "".join(each if each.isprintable() else "\ufffd" for each in name[:200]), counts
    yield "", unnamed


def _counts(usage: Mapping[str, Any]) -> dict[str, int]:
    """A count that no run could reach must not keep the database from opening."""
    given = {key: usage.get(key) for key in _COUNTS}
    return {key: n if isinstance(n, int) and 0 <= n <= 2**40 else 0 for key, n in given.items()}
