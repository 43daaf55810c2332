"""Thousands of messages take too long to revive on the event loop."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TypeVar

_T = TypeVar("_T")

_LARGE_BYTES = 512 * 1024


async def revive(joining: Callable[[], _T], bodies: Iterable[bytes]) -> _T:
    """Call `joining`, in a thread if the `bodies` that it reads are large."""
    is_large = sum(map(len, bodies)) > _LARGE_BYTES
    return await asyncio.to_thread(joining) if is_large else joining()
