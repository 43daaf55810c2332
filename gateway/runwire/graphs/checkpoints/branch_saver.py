"""The checkpointer as one run sees it: the head of the run's branch is the latest checkpoint.

LangGraph goes on from a thread's newest checkpoint. But a thread has several branches, and a server
that has lost its lease may still write one. For example:

    1 -- 2 -- 3        this run's branch, paused at 3
          \\
           4 -- 5      a fork, made since

Left alone, LangGraph would resume this run from 5. If the config named 3, it would take that for
time travel, and run the finished tasks of that step again. So `BranchSaver` answers a request for
the latest checkpoint with 3, and moves the head on with each checkpoint that the run writes.

It also presents a person's stored updates as LangGraph's own writes, stores uploads as references,
and lets a leg wait while the database is away.
"""

import asyncio
import threading
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
)
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.types import Overwrite

from runwire.graphs.attachments.loaded import Attachments
from runwire.graphs.checkpoints import Persistence, subgraph_memory
from runwire.graphs.checkpoints.blobs import is_scalar, with_blobs
from runwire.graphs.checkpoints.headers import MARK
from runwire.graphs.checkpoints.own.outlines import Outline, outlines
from runwire.graphs.checkpoints.own.saver import Carrier, Saver
from runwire.graphs.checkpoints.task_attempts import UPDATE_TASK, TaskAttempts
from runwire.graphs.langgraph_private import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RESUMING,
    ERROR_SOURCE_NODE,
    NULL_TASK_ID,
)
from runwire.graphs.serializers import cipher_of
from runwire.long_work import give_way
from runwire.store.database import Unavailable
from runwire.thread_pool import charged_to

_T = TypeVar("_T")
Writes = Sequence[tuple[str, Any]]

_CONTROL = (ERROR, ERROR_SOURCE_NODE, INTERRUPT, RESUME)


@dataclass
class BranchHead:
    """Where a run stands among its thread's checkpoints. A leg extends this with its lease."""

    head: str | None
    saved: list[str] = field(default_factory=list)

    def carrier(self) -> Carrier | None:
        """What stores the rows of Runwire's own checkpointer, if that is not to do so itself."""
        return None

    def loaded(self, saved: CheckpointTuple) -> None:
        """LangGraph has read a checkpoint, of the root graph or of a subgraph."""

    async def before_write(self) -> None:
        """Raise if nothing more may be written."""

    def graph_begins(self, configurable: Mapping[str, Any]) -> None:
        """The root graph or a subgraph is about to read its checkpoint."""

    async def wait_for_events(self, checkpoint_ns: str) -> None:
        """Until the tasks that have ended in this subgraph have their events."""

    async def commit(self) -> None:
        """Store the events so far, and whatever the carrier has."""

    async def advance(self, checkpoint: Checkpoint, metadata: CheckpointMetadata) -> None:
        """The root graph has a new checkpoint."""
        self.head = checkpoint["id"]
        self.saved.append(checkpoint["id"])

    def waiting(self) -> AbstractContextManager[None]:
        """Entered while the checkpointer is being waited for."""
        return nullcontext()

    async def outage(self, error: Exception) -> None:
        """The checkpointer is away. Return to try again."""
        raise error if isinstance(error, Unavailable) else Unavailable("checkpointer")


class BranchSaver(BaseCheckpointSaver[Any]):
    """Wraps the real saver. `single` names the channels that take only one write in a step."""

    def __init__(
        self,
        persistence: Persistence,
        graph: str,
        branch_head: BranchHead,
        single: Collection[str],
        attachments: Attachments,
    ) -> None:
        super().__init__(serde=persistence.saver.serde)
        self.namespaces = {""}
        """Of the graphs that have read from it. A subgraph with `checkpointer=False` never does."""
        self._saver = persistence.saver
        self._own = persistence.own
        if isinstance(self._saver, Saver):
            at_start_up = cipher_of(persistence.graph_savers.get(graph))
            self._saver = self._saver.for_one_job(graph, branch_head.carrier(), at_start_up)
        self._encrypts = not self._own and cipher_of(persistence.saver) is not None
        self._transient: tuple[type[Exception], ...] = (*persistence.transient, Unavailable)
        self._attachments = attachments
        self._branch_head = branch_head
        self._single = single
        self._attempts = TaskAttempts()
        self._own_updates: set[str] = set()
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    @property
    def wrapped(self) -> BaseCheckpointSaver[Any]:
        """The real saver, with the graph's serializer. It gives checkpoints as they are stored."""
        return self._saver

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        clone = copy(self)
        clone._saver = self._saver.with_allowlist(extra_allowlist)
        clone.serde = clone._saver.serde
        return clone

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._saver.get_next_version(current, channel)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if CONFIG_KEY_CHECKPOINTER in config["configurable"]:  # As in a subgraph's own config.
            self.namespaces.add(config["configurable"].get("checkpoint_ns", ""))
            self._branch_head.graph_begins(config["configurable"])
        await give_way()
        saved = await self._retrying(lambda: self._find(config))
        if saved is None:
            return None
        await give_way()
        writes = self._attempts.latest(saved.pending_writes or [])
        saved = await self.whole(saved._replace(pending_writes=self._with_updates(writes)))
        self._branch_head.loaded(saved)
        return saved

    async def whole(self, value: _T) -> _T:
        """A value for the graph, with the bytes of the uploads that it names."""
        if not self._attachments.are_open:
            return value
        return await self._retrying(lambda: self._attachments.whole(value))

    async def outlines(self, graph: Any, thread_id: str, ids: Sequence[str]) -> dict[str, Outline]:
        """Those that can be had without reading state."""
        if not isinstance(self._saver, Saver):
            return {}
        return await outlines(self._saver, graph, thread_id, ids)

    async def updates(self, config: RunnableConfig) -> list[PendingWrite]:
        """The updates that are attached to a checkpoint, as they were stored."""
        saved = await self._retrying(lambda: self._find(config))
        return _updates(saved.pending_writes or []) if saved else []

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        address = _address(config)
        nested = bool(address["configurable"]["checkpoint_ns"])
        if nested and self._branch_head.head:  # A copy would keep the parents of its original.
            metadata = {**metadata, "parents": metadata["parents"] | {"": self._branch_head.head}}
        marked = metadata if self._own else cast(CheckpointMetadata, {**metadata, MARK: True})
        if metadata["source"] == "update":
            self._own_updates.add(checkpoint["id"])
        await give_way()
        if nested:
            await self._branch_head.wait_for_events(address["configurable"]["checkpoint_ns"])
        if nested and not self._own:
            # Nothing records a subgraph's checkpoint, so its events must be stored before it is.
            await self._branch_head.commit()
        await self._branch_head.before_write()
        abridged = self._attachments.abridged(checkpoint)
        stored = await self._retrying(
            lambda: self.put_as_it_is(address, abridged, marked, new_versions)
        )
        if not nested:
            await self._branch_head.advance(checkpoint, metadata)
        elif self._own:
            await self._branch_head.commit()
        return stored

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        if any(channel == ERROR for channel, _ in writes):
            # What a failed task wrote on its way (a `ui`, say) would make it pass for finished.
            writes = [write for write in writes if write[0] in _CONTROL]
        await give_way()
        await self._branch_head.before_write()
        writes = self._attachments.abridged(writes)
        stored_id = self._attempts.stored_id(task_id)
        await self._retrying(lambda: self._saver.aput_writes(config, writes, stored_id, task_path))

    async def set_aside(self, config: RunnableConfig, task_id: str) -> None:
        """Make a finished task run again. Its checkpoint must have been read through this saver."""
        self._attempts.begin_another(task_id)
        await self.aput_writes(config, [(ERROR, "Its result was set aside by a retry.")], task_id)

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        async def every() -> list[CheckpointTuple]:
            return [saved async for saved in self._saver.alist(config, **query)]

        for saved in await self._retrying(every):
            yield await self.whole(saved)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        history = await self._retrying(
            lambda: self._saver.aget_delta_channel_history(config=config, channels=channels)
        )
        return await self.whole(history)

    # A sync node that invokes a subgraph reaches these from its own thread.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._from_thread(self.aget_tuple(config))

    def put(self, config: RunnableConfig, *checkpoint: Any, **named: Any) -> RunnableConfig:
        return self._from_thread(self.aput(config, *checkpoint, **named))

    def put_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        self._from_thread(self.aput_writes(config, writes, task_id, task_path))

    def get_delta_channel_history(self, **query: Any) -> Mapping[str, DeltaChannelHistory]:
        return self._from_thread(self.aget_delta_channel_history(**query))

    async def put_as_it_is(
        self,
        address: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a checkpoint, and leave the head where it is."""
        saver = self._saver
        if self._encrypts:
            saver, checkpoint, versions = with_blobs(saver, checkpoint, versions, is_scalar)
        return await saver.aput(address, checkpoint, metadata, versions)

    async def _find(self, config: RunnableConfig) -> CheckpointTuple | None:
        address = _address(config)
        head = self._branch_head.head
        where = address["configurable"]
        if "checkpoint_id" in where:
            return await self._saver.aget_tuple(address)
        if subgraph_memory.has_memory(where["checkpoint_ns"]):
            saved = await subgraph_memory.recall(self._saver, address, head, self._own_updates)
            if saved and subgraph_memory.made_during(saved) != head:
                # A leg's first step would otherwise resume that earlier call and drop its input.
                config["configurable"].pop(CONFIG_KEY_RESUMING, None)
            return saved
        if not where["checkpoint_ns"]:
            if head is None:
                return None
            where["checkpoint_id"] = head
        return await self._saver.aget_tuple(address)

    def _from_thread(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        if threading.get_ident() == self._thread:
            coroutine.close()
            raise RuntimeError("An async node must call its subgraph with `await graph.ainvoke()`.")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _retrying(self, call: Callable[[], Awaitable[_T]]) -> _T:
        while True:
            try:
                # A saver that works in threads must not queue behind the user's sync nodes.
                with self._branch_head.waiting(), charged_to(None):
                    return await call()
            except self._transient as error:
                await self._branch_head.outage(error)

    def _with_updates(self, writes: list[PendingWrite]) -> list[PendingWrite]:
        """Present stored updates as LangGraph's own. Of two values for one key, the later wins."""
        updates = _updates(writes)
        if not updates:
            return writes
        latest: dict[str | int, PendingWrite] = {}
        for index, (_, channel, value) in enumerate(updates):
            replaces = channel in self._single or isinstance(value, Overwrite)
            key = channel if replaces else index
            latest[key] = (NULL_TASK_ID, channel, value)
        others = [write for write in writes if not write[0].startswith(UPDATE_TASK)]
        return [*others, *latest.values()]

    def list(self, config: RunnableConfig | None, **query: Any) -> Iterator[CheckpointTuple]:
        async def every() -> Sequence[CheckpointTuple]:
            return [saved async for saved in self.alist(config, **query)]

        return iter(self._from_thread(every()))


def finished_tasks(writes: Sequence[PendingWrite]) -> dict[str, list[tuple[str, Any]]]:
    """What each task that will not run again has written."""
    finished: dict[str, list[tuple[str, Any]]] = {}
    for task_id, channel, value in writes:
        if channel not in _CONTROL and task_id != NULL_TASK_ID:
            finished.setdefault(task_id, []).append((channel, value))
    return finished


def _updates(writes: Sequence[PendingWrite]) -> list[PendingWrite]:
    return sorted((w for w in writes if w[0].startswith(UPDATE_TASK)), key=lambda w: w[0])


def _address(config: RunnableConfig) -> RunnableConfig:
    """Only what locates a checkpoint: savers copy the rest, secrets too, into its metadata."""
    given = config["configurable"]
    where = {"thread_id": given["thread_id"], "checkpoint_ns": given.get("checkpoint_ns", "")}
    if given.get("checkpoint_id"):
        where["checkpoint_id"] = given["checkpoint_id"]
    run_id = config.get("metadata", {}).get("run_id")
    return {"configurable": where, "metadata": {"run_id": run_id} if run_id else {}}
