"""All of one thread's checkpoints, whichever checkpointer has them: listing, copying and erasing.

LangGraph's interface can erase only a whole thread, or all but its newest checkpoint. So Runwire's
subclasses of the stock checkpointers have a method to erase those that it names.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, cast, runtime_checkable

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata

from runwire.graphs.checkpoints import headers, ownership
from runwire.graphs.checkpoints.backend import Persistence
from runwire.graphs.checkpoints.branch_saver import BranchSaver
from runwire.graphs.checkpoints.headers import MARK, Header
from runwire.graphs.checkpoints.own import whole_threads
from runwire.graphs.checkpoints.own.parts import Parts
from runwire.graphs.checkpoints.own.saver import Saver
from runwire.graphs.checkpoints.own.whole_threads import Write
from runwire.graphs.serializers import for_listing
from runwire.store.database import Database, Unavailable
from runwire.store.rows import Thread


@runtime_checkable
class ErasesCheckpoints(Protocol):
    async def erase(self, thread_id: str, doomed: Collection[Header]) -> None:
        """With their writes, and whatever else only they use."""


@dataclass(frozen=True)
class ThreadCheckpoints:
    database: Database
    persistence: Persistence
    thread_id: str

    async def headers(self) -> list[Header]:
        """Oldest first, subgraphs' included."""
        saver = self.persistence.saver
        if isinstance(saver, Saver):
            found = await whole_threads.headers(saver, self.thread_id)
        else:
            listing = for_listing(saver, self.persistence.graph_savers.values())
            with self._outages():
                found = await headers.every(listing, self.thread_id)
        return sorted(found, key=lambda each: each.id)

    async def can_erase(self) -> bool:
        """Not if the checkpointer has no way to, or if another application may build on them."""
        if self.persistence.own:
            return True
        has_a_way = isinstance(self.persistence.saver, ErasesCheckpoints)
        return has_a_way and await ownership.may_delete(
            self.database, self.persistence, self.thread_id
        )

    async def erase(self, doomed: Collection[Header], write: Write) -> bool:
        """Return False if the thread was written to meanwhile, so that some storage is left."""
        saver = self.persistence.saver
        if isinstance(saver, ErasesCheckpoints):
            with self._outages():
                await saver.erase(self.thread_id, doomed)
            return True
        try:
            await whole_threads.erase(self.database, self.thread_id, doomed)
            return await whole_threads.erase_unused_parts(self.database, self.thread_id, write)
        finally:
            self.database.erased()

    async def copy(
        self, saver: BranchSaver, target: Thread, new_run_id: Callable[[str], str], write: Write
    ) -> None:
        """`saver` is the graph's, which has its cipher. `write` is called between all steps."""

        def relabel(metadata: CheckpointMetadata) -> CheckpointMetadata:
            changed: dict[str, Any] = {**metadata}
            if "run_id" in changed:
                changed["run_id"] = new_run_id(changed["run_id"])
            if "thread_id" in changed:
                changed["thread_id"] = target.id
            return cast(CheckpointMetadata, changed)

        if self.persistence.own:
            parts = Parts(target.id, saver.serde, self.database.keyring, target.key_id)
            await whole_threads.copy(self.thread_id, parts, relabel, write)
            return
        for header in await self.headers():
            if not await ownership.foreign_ids(self.database, self.thread_id, [header]):
                await write(lambda sql: False)
                metadata = relabel(cast(CheckpointMetadata, {**header.metadata, MARK: True}))
                with self._outages():
                    await self._copy_one(saver, header, target.id, metadata)

    async def _copy_one(
        self, saver: BranchSaver, header: Header, target_id: str, metadata: CheckpointMetadata
    ) -> None:
        saved = await saver.wrapped.aget_tuple(address(self.thread_id, header.ns, header.id))
        if saved is None:
            return
        parent = address(target_id, header.ns, header.parent_id)
        versions = saved.checkpoint["channel_versions"]
        stored = await saver.put_as_it_is(parent, saved.checkpoint, metadata, versions)
        by_task: dict[str, list[tuple[str, Any]]] = {}
        for task_id, channel, value in saved.pending_writes or ():
            by_task.setdefault(task_id, []).append((channel, value))
        for number, (task_id, its_writes) in enumerate(by_task.items()):
            # A task's path is not read back, but gives the order in which writes are applied.
            await saver.wrapped.aput_writes(stored, its_writes, task_id, f"{number:06}")

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except self.persistence.transient as error:
            raise Unavailable("checkpointer") from error


def address(thread_id: str, ns: str, checkpoint_id: str | None) -> RunnableConfig:
    where = {"thread_id": thread_id, "checkpoint_ns": ns}
    return {"configurable": where | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}
