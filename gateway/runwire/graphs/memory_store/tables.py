"""LangGraph's SQL stores, as `SqlStore` and `VectorIndex` use them."""

import json
from collections.abc import Sequence
from typing import Any, Protocol

from langgraph.store.base import GetOp, Op, Result

from runwire.store.batches import in_batches

_EXPIRED = "expires_at < CURRENT_TIMESTAMP"
_SWEPT_AT_ONCE = 100


class StoreTables(Protocol):
    """The tables `store` and `store_vectors`, which LangGraph creates."""

    vector: str
    """The SQL for a parameter that is a vector, written as JSON."""
    are_foreign: bool
    """Whether another application made them. Then only what a graph or a caller asks is done."""

    async def batch(self, ops: Sequence[Op]) -> list[Result]:
        """Have LangGraph do these. A search's query is a vector, written as JSON."""

    async def flush(self) -> None:
        """Wait until all that has been written would survive a power cut."""

    async def execute(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        """Run one statement, in which `?` marks a parameter."""


async def sweep(tables: StoreTables, only: GetOp | None = None) -> None:
    """Delete the items that have expired, or `only` the one that is about to be read."""
    if tables.are_foreign:
        return
    where = f"{_EXPIRED} AND prefix = ? AND key = ?" if only else _EXPIRED
    values = (".".join(only.namespace), only.key) if only else ()
    some = f"SELECT prefix, key FROM store WHERE {where} LIMIT {_SWEPT_AT_ONCE}"
    # Tested again, since another server may have renewed an item meanwhile.
    deleting = f"DELETE FROM store WHERE (prefix, key) IN ({some}) AND {_EXPIRED}"

    async def delete_some() -> bool:
        found = await tables.execute(some, *values)  # So that most reads write nothing.
        if found:
            await tables.execute(deleting, *values)
        return len(found) == _SWEPT_AT_ONCE

    await in_batches(delete_some)


def parse_vectors(queries: Sequence[str]) -> list[list[float]]:
    """What LangGraph is given as its model, so that it never waits for the real one."""
    return [json.loads(query) for query in queries]
