"""Writing a source's checkpoints to the graph's checkpointer, and checking them there."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.serde.types import RESUME, TASKS

from runwire.graphs.attachments.loaded import Attachments
from runwire.graphs.checkpoints.branch_saver import BranchHead, BranchSaver
from runwire.graphs.checkpoints.own.saver import Carrier
from runwire.graphs.importing.lineage import Lineage
from runwire.graphs.importing.sources.source import Saved, Unfit
from runwire.graphs.langgraph_private import NULL_TASK_ID, TRIGGER_PREFIX
from runwire.graphs.loading.catalog import Served
from runwire.graphs.loading.factories import Graph
from runwire.graphs.loading.run_config import thread_config
from runwire.graphs.state.thread_state import ThreadState
from runwire.json_values import exact
from runwire.store.rows import Request
from runwire.store.states import NewRows

_LANGGRAPHS_OWN = CheckpointMetadata.__annotations__.keys() - {"run_id"}
_CHECKED_EVERY = 20
"""A checkpoint has nearly all the parts of the few before it."""


class StagingHead(BranchHead):
    """Of a thread that nobody can see yet. `store` also keeps the import's hold on that thread."""

    def __init__(self, store: Callable[[NewRows], Awaitable[None]]) -> None:
        super().__init__(None)
        self._store = store
        self._rows = NewRows()

    def carrier(self) -> Carrier:
        return self

    def carry(self, rows: NewRows) -> None:
        self._rows.extend(rows)

    async def deliver(self) -> None:
        rows, self._rows = self._rows, NewRows()
        await self._store(rows)


@asynccontextmanager
async def staged_state(
    served: Served, thread_id: str, request: Request, head: StagingHead
) -> AsyncIterator[ThreadState]:
    config = thread_config(served.name, thread_id, request)
    async with served.open(config, head, Attachments(), "threads.update") as graph:
        yield ThreadState(graph, config, head)


async def stage(
    state: ThreadState, checkpoints: AsyncIterator[Saved], *, graph_changed: bool
) -> Lineage:
    """Raises Unfit."""
    lineage = Lineage()
    count = 0
    last = None
    async for saved in checkpoints:
        if not (saved.ns or graph_changed):
            _require_same_graph(state.graph, saved)
        saved = _without_bare_answer(saved)
        if last and (last.ns != saved.ns or count % _CHECKED_EVERY == 0):
            await _check(state, last)
        await _put(state, saved)
        lineage.add(saved)
        count += 1
        last = saved
    if last:
        await _check(state, last)
    return lineage


def saver_of(state: ThreadState) -> BranchSaver:
    assert isinstance(state.graph.checkpointer, BranchSaver)
    return state.graph.checkpointer


def _without_bare_answer(saved: Saved) -> Saved:
    """LangGraph keeps an answer that named no question, and would give it to the next one too."""
    tasks = [
        task
        for task in saved.tasks
        if (task.task_id, [channel for channel, _ in task.writes]) != (NULL_TASK_ID, [RESUME])
    ]
    return saved._replace(tasks=tasks)


async def _put(state: ThreadState, saved: Saved) -> None:
    """The rest of its metadata is a copy of its run's config, with any secrets."""
    saver = saver_of(state)
    kept = {key: value for key, value in saved.metadata.items() if key in _LANGGRAPHS_OWN}
    metadata = cast(CheckpointMetadata, {"parents": {}, **kept})
    state.branch_head.head = None  # Or a subgraph's checkpoint would be given it as its parent.
    versions = saved.checkpoint["channel_versions"]
    where = await saver.aput(
        state.at(saved.ns, saved.parent_id), saved.checkpoint, metadata, versions
    )
    for task_id, task_path, writes in saved.tasks:
        if writes:
            await saver.aput_writes(where, writes, task_id, task_path)


async def _check(state: ThreadState, saved: Saved) -> None:
    checkpoint_id = saved.checkpoint["id"]
    assert isinstance(state.branch_head, StagingHead)
    await state.branch_head.deliver()
    found = [each async for each in saver_of(state).alist(state.at(saved.ns, checkpoint_id))]
    if not (found and _is_copy(found[0], saved)):
        raise Unfit(f"The copy of its checkpoint {checkpoint_id} differs from it.")


def _is_copy(read: CheckpointTuple, saved: Saved) -> bool:
    written = [(task.task_id, *write) for task in saved.tasks for write in task.writes]
    return _are_equal(
        [read.checkpoint["channel_values"], sorted(read.pending_writes or (), key=_place)],
        [saved.checkpoint["channel_values"], sorted(written, key=_place)],
    )


def _place(write: tuple[Any, ...]) -> tuple[Any, ...]:
    return write[:2]


def _are_equal(one: object, other: object) -> bool:
    """As JSON, a set has an order. As objects, NaN differs from itself, and arrays refuse."""
    with suppress(ValueError):
        if one == other:
            return True
    return bool(exact(one) == exact(other))


def _require_same_graph(graph: Graph, saved: Saved) -> None:
    checkpoint = saved.checkpoint
    channels: Mapping[str, Any] = checkpoint["channel_values"]
    nodes = {
        *checkpoint["versions_seen"],
        *(name.removeprefix(TRIGGER_PREFIX) for name in channels if TRIGGER_PREFIX in name),
        *(send.node for send in channels.get(TASKS) or ()),
    }
    # In older formats, each node has a channel of its name.
    keys = {name for name in channels if ":" not in name and name not in graph.nodes}
    for what, names in (
        ("node", nodes - graph.nodes.keys()),
        ("key", keys - graph.channels.keys()),
    ):
        if unknown := sorted(name for name in names if not name.startswith("__")):
            raise Unfit(
                f"It has the {what} {unknown[0]!r}, which this graph lacks. Name another --graph "
                "or, if this is a later version of its graph, pass --graph-changed."
            )
