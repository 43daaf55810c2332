"""The head of a branch that a leg moves under its lease, in step with the run's journal."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

import structlog
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple

from runwire.graphs.checkpoints.branch_saver import BranchHead
from runwire.graphs.checkpoints.own.saver import Carrier
from runwire.graphs.events.stream_marks import StreamMarks
from runwire.graphs.progress import Progress
from runwire.store.rows import ToolExecution
from runwire.store.usage.charges import Spent
from runwire_protocol.events import RunUsage

logger = structlog.get_logger()


class Log(Carrier, Protocol):
    """A leg's end of the journal. Its coroutines raise once the lease is lost."""

    crowded: bool
    """Whether to call `make_room` before appending more."""
    progress: Progress

    def append(self, event: str, data: Mapping[str, Any]) -> None: ...

    def checkpoint(self, checkpoint_id: str) -> None: ...

    def hold_checkpoints(self) -> None:
        """Those that follow become the run's only with the leg's end."""

    def count(self, usage: RunUsage | None, spent: list[Spent]) -> None: ...

    def record(self, execution: ToolExecution) -> None: ...

    def record_blocking(self, execution: ToolExecution) -> None:
        """Store it at once, from any thread. Raises `Unavailable`."""

    async def commit(self, *, flush: bool = True) -> None:
        """Wait until all that was appended is stored and, with `flush`, on disk."""

    async def check_lease(self) -> None: ...

    async def make_room(self) -> None: ...


class LeasedHead(BranchHead):
    def __init__(
        self,
        head: str | None,
        log: Log,
        marks: StreamMarks,
        on_load: Callable[[CheckpointTuple], None],
        on_advance: Callable[[Checkpoint], None],
    ) -> None:
        super().__init__(head)
        self.sealed = False
        self.checkpoint: Checkpoint | None = None
        """The one at the head, as it was written or else as it was read."""
        self._log = log
        self._marks = marks
        self._follows_input = False
        self._has_waited = False
        self._on_load = on_load
        self._on_advance = on_advance

    def loaded(self, saved: CheckpointTuple) -> None:
        where = saved.config["configurable"]
        is_head = where["checkpoint_id"] == self.head
        is_nested = bool(where.get("checkpoint_ns"))
        if (is_head or is_nested) and not self.sealed:
            self._on_load(saved)
        if is_head and self.checkpoint is None:
            self.checkpoint = saved.checkpoint

    def carrier(self) -> Carrier:
        return self._log

    def graph_begins(self, configurable: Mapping[str, Any]) -> None:
        self._marks.graph_begins(configurable)

    async def wait_for_events(self, checkpoint_ns: str) -> None:
        await self._marks.wait(checkpoint_ns)

    async def commit(self) -> None:
        await self._log.commit()

    async def before_write(self) -> None:
        await self._log.check_lease()
        if self.sealed:
            raise asyncio.CancelledError

    async def advance(self, checkpoint: Checkpoint, metadata: CheckpointMetadata) -> None:
        """Record the checkpoint behind its step's events, and hold the next step until it is.

        Otherwise a crash could go back further than one step, and run a finished tool again.
        """
        if self.sealed:
            raise asyncio.CancelledError
        await super().advance(checkpoint, metadata)
        self.checkpoint = checkpoint
        self._on_advance(checkpoint)
        self._log.checkpoint(checkpoint["id"])
        # No node has run before the first step, so a power cut may as well go back to the input.
        flush = not self._follows_input
        self._follows_input = metadata["source"] == "input"
        if not self._follows_input:
            await self._log.commit(flush=flush)
            # A server that froze while it waited for that must not begin another step.
            await self._log.check_lease()

    def waiting(self) -> AbstractContextManager[None]:
        return self._log.progress.waiting_for_storage()

    async def outage(self, error: Exception) -> None:
        if not self._has_waited:
            self._has_waited = True
            cause = str(error.__cause__ or error).partition("\n")[0]
            logger.warning("run_waits_for_checkpointer", cause=cause)
        await asyncio.sleep(0.25)
        await self.before_write()
