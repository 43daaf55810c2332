"""The threads on which sync code runs, shared so that nobody can take them all.

Python cannot stop a thread. A sync node that hangs keeps its own after its run was cancelled, and
a wide fan-out takes many at once. So each call is charged to an account, which gets another thread
only while it holds fewer than are free. With 1,000 threads:

    Ann's nodes hang        she holds 500, and her next call waits
    Bob's hang too          he holds 250, and so does his
    Cy starts a run         250 are free, and his node begins at once

What the server does for itself is charged to nobody, and has threads of its own.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import structlog

from runwire_protocol import Refusal

log = structlog.get_logger()

_T = TypeVar("_T")

_SERVER_THREADS = 256
_IDLE_SECONDS = 10
_QUIET_SECONDS = 10

_ACCOUNT: ContextVar[str | None] = ContextVar("account", default=None)


@contextmanager
def charged_to(account: str | None) -> Iterator[None]:
    """Say whose threads this block and its tasks use. None is the server's own."""
    token = _ACCOUNT.set(account)
    try:
        yield
    finally:
        _ACCOUNT.reset(token)


@dataclass(eq=False)
class _Call:
    account: str
    function: Callable[[], Any]
    future: Future[Any]


class ThreadPool(ThreadPoolExecutor):
    """The loop's default executor, which asyncio requires to be of that class.

    The inherited threads are the server's own. The `size` others are daemons, so that one which
    hangs does not keep the process from exiting.
    """

    def __init__(self, size: int) -> None:
        super().__init__(_SERVER_THREADS, "runwire-server")
        self._lock = threading.Lock()
        self._free = size
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, dict[_Call, None]] = {}
        self._idle = 0
        self._for_idle: SimpleQueue[_Call] = SimpleQueue()
        self._logged_at = -math.inf

    async def check(self) -> None:
        """Refuse if even an account that holds no thread would have to wait."""
        if not self._free:
            raise Refusal("unavailable", "No threads are left for sync nodes.")

    def submit(self, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        account = _ACCOUNT.get()
        if account is None:
            return super().submit(function, *args, **kwargs)
        call = _Call(account, partial(function, *args, **kwargs), Future())
        with self._lock:
            if account not in self._waiting and self._may_have_another(account):
                self._start(call)
                return call.future
            self._waiting.setdefault(account, {})[call] = None
        call.future.add_done_callback(partial(self._withdraw, call))
        self._log_wait(account)
        return call.future

    def _may_have_another(self, account: str) -> bool:
        return self._held[account] < self._free

    def _start(self, call: _Call) -> None:
        """Raises RuntimeError if the system allows no more threads."""
        if not self._idle:
            threading.Thread(target=self._work, name="runwire-node", daemon=True).start()
            self._idle += 1
        self._idle -= 1
        self._free -= 1
        self._held[call.account] += 1
        self._for_idle.put(call)

    def _withdraw(self, call: _Call, _: Future[Any]) -> None:
        """A call that is cancelled while it waits must not keep its arguments alive."""
        with self._lock:
            self._stop_waiting(call)

    def _stop_waiting(self, call: _Call) -> None:
        calls = self._waiting.get(call.account, {})
        calls.pop(call, None)
        if not calls:
            self._waiting.pop(call.account, None)

    def _work(self) -> None:
        while True:
            try:
                self._run(self._for_idle.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if self._idle:  # Otherwise a call for this thread has just come.
                        self._idle -= 1
                        return

    def _run(self, call: _Call) -> None:
        if not call.future.set_running_or_notify_cancel():
            self._release(call.account)
            return
        try:
            settle = partial(call.future.set_result, call.function())
        except BaseException as error:
            settle = partial(call.future.set_exception, error)
        # In this order, so that the caller's next call finds this thread idle.
        self._release(call.account)
        settle()
        del call, settle  # An exception's traceback has this frame, which would make a cycle.

    def _release(self, account: str) -> None:
        with self._lock:
            self._idle += 1
            self._free += 1
            self._held[account] -= 1
            if not self._held[account]:
                del self._held[account]
            self._start_waiting()

    def _start_waiting(self) -> None:
        """Whoever holds the fewest goes first."""
        while self._waiting:
            account = min(self._waiting, key=self._held.__getitem__)
            if not self._may_have_another(account):
                return
            call = next(iter(self._waiting[account]))
            try:
                self._start(call)
            except RuntimeError:  # The next thread that comes free will take it.
                return
            self._stop_waiting(call)

    def _log_wait(self, account: str) -> None:
        if time.monotonic() > self._logged_at + _QUIET_SECONDS:
            self._logged_at = time.monotonic()
            held = self._held[account]
            log.warning("threads_exhausted", account=account, held=held, free=self._free)
