"""Waiting for something that the connection's reader will bring about."""

import asyncio
from collections.abc import Callable


class Changes:
    """Like `asyncio.Condition`, but notified without awaiting, and able to fail."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()
        self._error: Exception | None = None

    def notify(self) -> None:
        self._changed.set()

    def fail(self, error: Exception) -> None:
        """Say that nothing more will change, and why."""
        self._error = error
        self.notify()

    async def until(self, holds: Callable[[], object]) -> None:
        """Return once `holds()` is true, or raise the reason why it never will be."""
        while not holds():
            if self._error:
                raise self._error
            self._changed.clear()
            await self._changed.wait()
