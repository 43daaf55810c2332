"""Letting other people's events through between one long stretch of work and the next.

A large input holds the event loop several times: to be parsed, checked and stored, and at each
checkpoint. On SQLite nothing between those suspends, and `sleep(0)` would not do, since a token
needs several passes of the loop and the journal's 2 ms. So each of them begins with `give_way`:

    without   parse ─ store ─ claim ─ checkpoint ─ token          it waits for the sum
    with      parse ─ token ─ store ─ token ─ claim ─ token …     it waits for the longest
"""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from weakref import WeakKeyDictionary

ON_LONG_WORK: ContextVar[Callable[[float], None] | None] = ContextVar("on_long_work", default=None)
"""Is told the CPU seconds of each long stretch of the command or the leg in hand."""

_LONG_SECONDS = 0.02
_REST_SECONDS = 0.006


@dataclass
class _Stretch:
    """From a task's `give_way` to another task's, or to the loop's next pass."""

    task: object = None
    began: float = 0
    cpu_before: float = 0
    report: Callable[[float], None] | None = None
    rest_until: float = 0

    def begin(self, task: object) -> None:
        self.task = task
        self.began = time.monotonic()
        self.cpu_before = time.thread_time()
        self.report = ON_LONG_WORK.get()

    def end_if_long(self) -> None:
        now = time.monotonic()
        if self.task is not None and now - self.began > _LONG_SECONDS:
            self.rest_until = now + _REST_SECONDS
            self.task = None
            if self.report:
                self.report(time.thread_time() - self.cpu_before)

    def end(self) -> None:
        self.end_if_long()
        self.task = self.report = None


_stretches: WeakKeyDictionary[asyncio.AbstractEventLoop, _Stretch] = WeakKeyDictionary()


async def give_way() -> None:
    """Call before work that grows with a client's input. It suspends only after such work."""
    loop = asyncio.get_running_loop()
    stretch = _stretches.get(loop) or _stretches.setdefault(loop, _Stretch())
    stretch.end_if_long()
    while (left := stretch.rest_until - time.monotonic()) > 0:
        await asyncio.sleep(left)
        stretch.end_if_long()
    if stretch.task is None:
        loop.call_soon(stretch.end)
    task = asyncio.current_task()
    if stretch.task is not task:
        stretch.begin(task)
