"""Telling a leg that hangs from one that is only long."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

_LOOKS = 10


class Progress:
    """Whatever a graph does sets `made`, from any thread. So a token need not read the clock."""

    def __init__(self) -> None:
        self.made = False
        self._waits: list[None] = []

    def note(self) -> None:
        self.made = True

    @contextmanager
    def waiting_for_storage(self) -> Iterator[None]:
        """A database that is slow or away is not the graph's fault."""
        self._waits.append(None)  # Unlike adding to a number, this is safe among threads.
        try:
            yield
        finally:
            self.made = True
            self._waits.pop()

    async def missing_for(self, seconds: float) -> None:
        """Return once there has been none for that long, or for up to a tenth longer.

        It counts its looks and not the time, so a process that was frozen blames nobody.
        """
        looks_without = 0
        while looks_without < _LOOKS:
            self.made = False
            await asyncio.sleep(seconds / _LOOKS)
            looks_without += 1
            if self.made or self._waits:
                looks_without = 0
