"""The tool execution that the current code is part of."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from runwire.graphs.events.tools import Card
from runwire.store.rows import ToolExecution


@dataclass(frozen=True, eq=False)
class RunningTool:
    execution: ToolExecution
    card: Card
    input: Any
    """What it is executed with, which a person may have edited."""


_RUNNING: ContextVar[tuple[RunningTool, ...]] = ContextVar("running_tools", default=())


def running_tools() -> tuple[RunningTool, ...]:
    """Innermost first: a tool may run an agent that has tools of its own."""
    return _RUNNING.get()


@contextmanager
def inside(tool: RunningTool) -> Iterator[None]:
    token = _RUNNING.set((tool, *_RUNNING.get()))
    try:
        yield
    finally:
        _RUNNING.reset(token)
