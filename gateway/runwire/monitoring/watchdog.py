"""Measures the event loop's lag, and names the node that blocks it.

One blocking call in an async node stalls every run and every socket of the process. The loop
can't report on itself while it is blocked, so a thread looks at it from outside. Nothing is
recorded as nodes run: the thread reads what LangGraph already keeps in the running task's context.

A loop that is late may only be busy. So a task is blamed only if look after look finds the loop in
it, and the loop has not come round meanwhile.
"""

import asyncio
import gc
import math
import sys
import sysconfig
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from contextvars import Context
from time import monotonic
from types import CodeType, FrameType
from typing import Any

import structlog

from runwire.graphs.loading.current_user import factory_config
from runwire.graphs.loading.in_use import ANY_GRAPH_IN_USE
from runwire.graphs.node_config import node_config
from runwire.monitoring.thread_clock import ThreadClock
from runwire.monitoring.thread_stack import stack_of

TICK = 0.25
BLOCKED_AFTER = 1.0
"""For code outside any graph. A blockage that lasts this long is logged before it ends."""

_LOOK_SECONDS = 0.025
_FOLLOW_SECONDS = 0.01
_GRAPH_BLOCKED_AFTER = 0.06
"""A call of 100 ms shows for this long at least, between the first look at it and the last."""
_QUIET_SECONDS = 60

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_STACK_DEPTH = 10

log = structlog.get_logger()


class Watchdog:
    """Calls `on_lag`, on the loop, with the seconds by which each tick came late."""

    def __init__(self, on_lag: Callable[[float], None]) -> None:
        self._on_lag = on_lag
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._around_loop: set[CodeType] = set()
        """The loop's own functions, and whatever started it."""
        self._tick_due = 0.0
        self._stopped = threading.Event()
        self._logged_at: dict[object, float] = {}
        self._repeats: Counter[object] = Counter()

    async def run(self) -> None:
        """Watch the running loop until cancelled."""
        self._around_loop = {frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}
        self._tick_due = monotonic()
        threading.Thread(
            target=self._watch, args=[ThreadClock()], name="runwire-watchdog", daemon=True
        ).start()
        try:
            while True:
                self._tick_due = monotonic() + TICK
                await asyncio.sleep(TICK)
                self._on_lag(max(0, monotonic() - self._tick_due))
        finally:
            self._stopped.set()  # The thread ends at once. Joining it would block the loop.

    def _watch(self, clock: ThreadClock) -> None:
        with closing(clock):
            while not self._stopped.wait(_LOOK_SECONDS):
                is_late = monotonic() > self._tick_due + _LOOK_SECONDS
                if is_late or asyncio.current_task(self._loop):
                    self._follow(clock)
                ANY_GRAPH_IN_USE.wait(TICK)

    def _follow(self, clock: ThreadClock) -> None:
        """Time what the loop is in now, until it goes on to something else or comes round."""
        step = self._step()
        came_round = threading.Event()
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(came_round.set)
        clock.start()

        def goes_on() -> bool:
            return not (came_round.is_set() or self._stopped.is_set()) and self._step() is step

        seconds = 0.0
        culprit: dict[str, Any] = {}
        while seconds < BLOCKED_AFTER and not came_round.wait(_FOLLOW_SECONDS):
            lap = clock.lap()
            seen = self._culprit(step) if seconds + lap >= _GRAPH_BLOCKED_AFTER else {}
            if not goes_on():  # Asked last, since the loop does not wait while it is looked at.
                break
            seconds += lap
            culprit = culprit or seen
        if "thread_id" in culprit or seconds >= BLOCKED_AFTER:
            self._log(seconds + _LOOK_SECONDS, culprit)
        while seconds >= BLOCKED_AFTER and goes_on():
            came_round.wait(_LOOK_SECONDS)

    def _step(self) -> object:
        """The task that the loop is running, or else the outermost call of its callback."""
        task = asyncio.current_task(self._loop)
        return task or next((frame for frame, _ in reversed(self._calls())), None)

    def _culprit(self, step: object) -> dict[str, Any]:
        node = _node(step) if isinstance(step, asyncio.Task) else {}
        return node | _source_line(self._calls())

    def _calls(self) -> list[tuple[FrameType, int]]:
        """What the loop has called, innermost first, each with its line."""
        calls = []
        for frame, line in stack_of(self._loop_thread):
            if frame.f_code in self._around_loop:
                break
            calls.append((frame, line))
        return calls

    def _log(self, seconds: float, culprit: dict[str, Any]) -> None:
        place = (culprit.get("file"), culprit.get("line"))
        if monotonic() < self._logged_at.get(place, -math.inf) + _QUIET_SECONDS:
            self._repeats[place] += 1
            return
        self._logged_at[place] = monotonic()
        repeats = self._repeats.pop(place, 0)
        log.warning("loop_blocked", seconds=round(seconds, 1), repeats=repeats, **culprit)


def _node(task: asyncio.Task[Any]) -> dict[str, Any]:
    """The graph for which `task` is working, with its node, run and thread if it has them."""
    # The blocked thread is inside that context, so only a copy can be entered.
    context = _context(task).copy()
    config = context.run(node_config) or context.run(factory_config)
    metadata = config.get("metadata", {})
    found = {
        "graph": metadata.get("graph_id"),
        "node": metadata.get("langgraph_node"),
        "run_id": metadata.get("run_id"),
        "thread_id": config.get("configurable", {}).get("thread_id"),
    }
    return {key: value for key, value in found.items() if value is not None}


def _context(task: asyncio.Task[Any]) -> Context:
    if sys.version_info >= (3, 12):
        return task.get_context()
    # Python 3.11 shows a task's context to the garbage collector only.
    return next((held for held in gc.get_referents(task) if isinstance(held, Context)), Context())


def _source_line(calls: list[tuple[FrameType, int]]) -> dict[str, Any]:
    """The innermost line of the application's own code, and the calls around it."""
    lines = [(frame.f_code.co_filename, line) for frame, line in calls]
    if not lines:
        return {}
    file, line = next((each for each in lines if not each[0].startswith(_LIBRARIES)), lines[0])
    return {"file": file, "line": line, "stack": [f"{f}:{n}" for f, n in lines[:_STACK_DEPTH]]}
