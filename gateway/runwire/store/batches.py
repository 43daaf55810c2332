"""Long work, cut into transactions that each hold SQLite's event loop for a few milliseconds."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

BATCH_ROWS = 200
_BYTES = 1 << 20
PAUSE_SECONDS = 0.002
"""A token takes several passes of the loop, so yielding for only one would not let it through."""


class Batch:
    """As many rows as one transaction may deal with. It always has room for one."""

    def __init__(self, rows: int = BATCH_ROWS) -> None:
        self._rows = rows
        self._bytes = _BYTES

    @property
    def is_full(self) -> bool:
        return self._rows <= 0 or self._bytes <= 0

    def add(self, size: int) -> None:
        self._rows -= 1
        self._bytes -= size

    def take(self, sized: Iterable[Sequence[Any]]) -> list[Any]:
        """Of these pairs of an item and its size, the first items for which there is room."""
        taken = []
        for item, size in sized:
            if self.is_full:
                break
            taken.append(item)
            self.add(size)
        return taken


async def in_batches(do_some: Callable[[], Awaitable[bool]]) -> None:
    """Call it until it says that no more is left, and let live runs go on in between."""
    while await do_some():  # noqa: ASYNC110
        await asyncio.sleep(PAUSE_SECONDS)
