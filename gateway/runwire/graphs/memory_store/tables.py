"""LangGraph's SQL stores, as `SqlStore` and `VectorIndex` use them."""

import json
from collections.abc import Sequence
from typing import Any, Protocol

from langgraph.store.base import Op, Result


class StoreTables(Protocol):
    """The tables `store` and `store_vectors`, which LangGraph creates."""

    vector: str
    """The SQL for a parameter that is a vector, written as JSON."""
    are_foreign: bool
    """Whether another application made them. Then only what a graph or a caller asks is done."""

    async def batch(self, ops: Sequence[Op]) -> list[Result]:
        """Have LangGraph do these. A search's query is a vector, written as JSON."""

    async def sweep(self) -> None:
        """Delete the items that have expired."""

    async def execute(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        """Run one statement, in which `?` marks a parameter."""


def parse_vectors(queries: Sequence[str]) -> list[list[float]]:
    """What LangGraph is given as its model, so that it never waits for the real one."""
    return [json.loads(query) for query in queries]
