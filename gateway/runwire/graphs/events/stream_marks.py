"""Keeping a subgraph's checkpoint behind the events of its step.

The root graph waits until a step's parts of the stream have been read. A subgraph queues them and
goes on. If its checkpoint were stored first and the server then died, what the step had written
would be in the state and never on the screen. So the checkpoint queues a mark behind those parts,
and waits until that is read.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from runwire.graphs.events.tasks import segments
from runwire.graphs.langgraph_private import CONFIG_KEY_STREAM

_PATIENCE_SECONDS = 1
"""A root graph that has failed gives no more parts, and waits for its subgraphs' checkpoints."""


class Mark(asyncio.Event):
    """A part of the stream. Its reader sets it."""


class StreamMarks:
    def __init__(self) -> None:
        self._streams: dict[str, Callable[[tuple[Any, ...]], None]] = {}
        """The root's, by outermost subgraph. One further in may stream to a node's own loop."""
        self._unread: set[Mark] = set()
        self._closed = False

    def graph_begins(self, configurable: Mapping[str, Any]) -> None:
        ns = segments(configurable.get("checkpoint_ns", ""))
        if len(ns) == 1 and CONFIG_KEY_STREAM in configurable:
            self._streams[ns[0]] = configurable[CONFIG_KEY_STREAM]

    async def wait(self, checkpoint_ns: str) -> None:
        """Until all that this subgraph has queued is read."""
        ns = segments(checkpoint_ns)
        if self._closed or ns[0] not in self._streams:
            return
        mark = Mark()
        self._unread.add(mark)
        self._streams[ns[0]]((ns, "tasks", mark))
        patience = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, mark.set)
        try:
            await mark.wait()
        finally:
            patience.cancel()
            self._unread.remove(mark)

    def close(self) -> None:
        """The stream is read no further."""
        self._closed = True
        for mark in self._unread:
            mark.set()
