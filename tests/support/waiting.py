"""Ways to wait for something to happen, and to hold something until a test is ready."""

import asyncio
import inspect
import threading
from collections import defaultdict
from concurrent.futures import Future
from typing import ClassVar

PATIENCE = 45
"""Seconds before a wait fails. Only a failing test waits this long."""


async def eventually(probe, what="the condition"):
    """Return the first true result of `probe`, for what gives no signal, such as a process."""
    try:
        async with asyncio.timeout(PATIENCE):
            while True:
                result = probe()
                if result := (await result if inspect.isawaitable(result) else result):
                    return result
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise AssertionError(f"gave up waiting for {what}") from None


def _signal():
    future = Future()
    # A running future can't be cancelled, so one cancelled waiter doesn't spoil it for the rest.
    future.set_running_or_notify_cancel()
    return future


class Gate:
    """Holds whoever arrives, coroutine or thread, until the test opens it. It then stays open."""

    _all: ClassVar[set] = set()
    """Kept until they are opened, or a task that waits at one could be collected as garbage."""

    def __init__(self):
        self.arrivals = 0
        self._lock = threading.Lock()
        self._reached = defaultdict(_signal)
        self._opened = _signal()
        self._abandoned = _signal()
        self._all.add(self)

    @classmethod
    def open_all(cls):
        """Let every held thread go, so that a failed test can still be torn down."""
        while cls._all:
            cls._all.pop().open()

    def open(self):
        self._set(self._opened)

    async def wait(self):
        """Arrive from a coroutine."""
        self._arrive()
        try:
            await asyncio.wrap_future(self._opened)
        except asyncio.CancelledError:
            self._set(self._abandoned)
            raise

    def block(self):
        """Arrive from a thread."""
        self._arrive()
        self._opened.result(timeout=2 * PATIENCE)

    async def reached(self, times=1):
        """Return once that many have arrived."""
        with self._lock:
            signal = self._reached[times]
        await asyncio.wait_for(asyncio.wrap_future(signal), PATIENCE)

    async def abandoned(self):
        """Return once a coroutine was cancelled while it was held here."""
        await asyncio.wait_for(asyncio.wrap_future(self._abandoned), PATIENCE)

    def _arrive(self):
        with self._lock:
            self.arrivals += 1
            self._reached[self.arrivals].set_result(None)

    def _set(self, signal):
        with self._lock:
            if not signal.done():
                signal.set_result(None)
