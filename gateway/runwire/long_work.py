"""Letting other people's events through between one long stretch of work and the next.

A large input holds the event loop several times: to be parsed, checked and stored, and at each
checkpoint. On SQLite nothing between those suspends, and `sleep(0)` would not do, since a token
needs several passes of the loop and a commit. So each of them begins with `give_way`:

    without   parse ─ store ─ claim ─ checkpoint ─ token          it waits for the sum
    with      parse ─ token ─ store ─ token ─ claim ─ token …     it waits for the longest

While other users are connected, one user's many short stretches add up in the same way.
"""

import asyncio
import time
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakKeyDictionary

_LONG_SECONDS = 0.02
_GLANCE_SECONDS = 0.002
_REST_SECONDS = 0.006
_REST_SHARE = 0.1
"""Of the stretch. The longer that was, the more has piled up behind it."""


class Payer(Protocol):
    """The user whom some work is for. Those for one user are equal."""

    def has_company(self) -> bool:
        """Whether another user is connected."""

    def held_the_loop(self, cpu_seconds: float) -> None: ...


PAYER: ContextVar[Payer | None] = ContextVar("payer", default=None)
"""Of the command or the leg in hand."""


@dataclass
class _Stretch:
    """From one worker's `give_way` to another's, or to the loop's next pass."""

    worker: object = None
    """A payer who has company, or else a task."""
    payer: Payer | None = None
    began: float = 0
    cpu_before: float = 0
    rest_until: float = 0

    def join(self) -> None:
        payer = PAYER.get()
        self.payer = payer if payer and payer.has_company() else None
        worker = self.payer or asyncio.current_task()
        if worker != self.worker:
            self.worker = worker
            self.began = time.monotonic()
            self.cpu_before = time.thread_time() if self.payer else 0

    def end_if_long(self) -> None:
        now = time.monotonic()
        if self.worker is not None and now - self.began > _LONG_SECONDS:
            self.rest_until = now + _REST_SECONDS + (now - self.began) * _REST_SHARE
            self.worker = None
            if self.payer:
                self.payer.held_the_loop(time.thread_time() - self.cpu_before)

    def end(self) -> None:
        self.end_if_long()
        self.worker = self.payer = None


_stretches: WeakKeyDictionary[asyncio.AbstractEventLoop, _Stretch] = WeakKeyDictionary()


async def loop_caught_up(patience: float) -> None:
    """Return once the loop has had time to spare, or after `patience` seconds."""
    deadline = time.monotonic() + patience
    while (now := time.monotonic()) < deadline:
        cpu_before = time.thread_time()
        await asyncio.sleep(_GLANCE_SECONDS)
        if time.thread_time() - cpu_before < (time.monotonic() - now) / 2:
            return


def is_resting() -> bool:
    """Whether long work is holding back, so that what has waited for it should go at once."""
    stretch = _stretches.get(asyncio.get_running_loop())
    return stretch is not None and time.monotonic() < stretch.rest_until


async def give_way() -> None:
    """Call before work that grows with a client's input. It suspends only after such work."""
    loop = asyncio.get_running_loop()
    stretch = _stretches.get(loop) or _stretches.setdefault(loop, _Stretch())
    stretch.end_if_long()
    while (left := stretch.rest_until - time.monotonic()) > 0:
        await asyncio.sleep(left)
        stretch.end_if_long()
    if stretch.worker is None:
        loop.call_soon(stretch.end)
    stretch.join()
