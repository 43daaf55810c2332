"""The earlier messages of the long threads that this server has lately executed.

Fetching and reviving 2,000 messages is most of what a turn costs. Their slices are named by
content, so one that is at hand is never out of date, whichever server has run the thread since.
"""

import asyncio
import pickle
from collections.abc import Mapping
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from cachetools import TTLCache

_ALL_BYTES = 32 << 20
_SLICE_BYTES = 1 << 20
_SECONDS = 900


@dataclass(frozen=True)
class Revived:
    """A slice of messages, pickled so that each run gets objects of its own to change.

    Only this process makes these bytes, from what it has revived safely, and they are never stored.
    """

    fingerprint: bytes
    pickled: bytes

    def messages(self) -> list[Any]:
        fresh: list[Any] = pickle.loads(self.pickled)
        return fresh


class Recent:
    """By graph and thread. Use it on the event loop."""

    def __init__(self) -> None:
        self._threads: TTLCache[tuple[str, str], Mapping[str, Revived]] = TTLCache(
            _ALL_BYTES, _SECONDS, getsizeof=_size
        )
        self._timer: asyncio.TimerHandle | None = None

    def of(self, graph: str, thread_id: str) -> Mapping[str, Revived]:
        """By digest."""
        return self._threads.get((graph, thread_id), {})

    def keep(self, graph: str, thread_id: str, slices: Mapping[str, Revived]) -> None:
        """In place of those that the thread had."""
        kept = {name: each for name, each in slices.items() if len(each.pickled) <= _SLICE_BYTES}
        self._threads.pop((graph, thread_id), None)
        if 0 < _size(kept) <= _ALL_BYTES:
            self._threads[graph, thread_id] = kept
            if self._timer is None:
                self._expire()

    def forget(self, thread_id: str) -> None:
        for key in [key for key in self._threads if key[1] == thread_id]:
            self._threads.pop(key, None)

    def _expire(self) -> None:
        """The cache drops nothing while it is unused, and another server may delete a thread."""
        self._threads.expire()
        self._timer = None
        if self._threads:  # The timer has an empty context, or it would keep the run's alive.
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_SECONDS / 15, self._expire, context=Context())


def _size(slices: Mapping[str, Revived]) -> int:
    return sum(len(each.pickled) for each in slices.values())
