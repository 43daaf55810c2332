"""Which of a thread's checkpoints must stay when others are erased.

A checkpoint is seldom whole by itself:

- the subgraphs that its step ran have checkpoints of their own;
- a `DeltaChannel` is rebuilt from the writes of its ancestors, back to its last snapshot;
- a subgraph with its own memory is found by walking back to the step that last ran it.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from langgraph.channels import BinaryOperatorAggregate, DeltaChannel
from langgraph.checkpoint.base import CheckpointTuple

from runwire.graphs.checkpoints import subgraph_memory
from runwire.graphs.checkpoints.headers import Header
from runwire.graphs.langgraph_private import DELTA_COUNTERS, DeltaSnapshot, rebuilt_channels
from runwire.graphs.state.thread_state import ThreadState


def unused(every: Sequence[Header], in_history: Collection[str], newest_id: str) -> list[Header]:
    """Those that nothing in the history is built on. `every` is oldest first.

    One that is newer than `newest_id` may be an edit that is about to be recorded.
    """
    tree = _Tree(every)
    kept: set[str] = set()
    for checkpoint_id in in_history:
        for header in tree.line("", checkpoint_id):
            if header.id in kept:
                break
            kept.add(header.id)
    for header in tree.roots:
        if header.id > newest_id and (header.parent_id is None or header.parent_id in kept):
            kept.add(header.id)
    # Pruning keeps what a subgraph remembers, but not the step that made it.
    steps = kept | {header.parent_id for header in tree.roots if header.id in kept}
    remembered: set[tuple[str, str]] = set()
    for newest in every:
        if newest.ns in tree.with_memory and newest.root_id in steps:
            for header in tree.line(newest.ns, newest.id):
                if (header.ns, header.id) in remembered:
                    break
                remembered.add((header.ns, header.id))
    return [h for h in every if h.root_id not in kept and (h.ns, h.id) not in remembered]


async def prunable(
    state: ThreadState, every: Sequence[Header], wanted: Collection[str], *, can_rewrite: bool
) -> list[Header]:
    """Those without which the `wanted` checkpoints of the root graph still work.

    With `can_rewrite`, each is given a snapshot of its `DeltaChannel`s, and needs no ancestors.
    """
    tree = _Tree(every)
    kept = {(each.ns, each.id) for each in every if each.root_id in wanted}
    for header in tree.roots:
        is_first_of_its_line = header.id in wanted and header.parent_id not in wanted
        if is_first_of_its_line:
            kept |= await _memories(state, tree, header.id)
    for header in tree.roots:
        if ("", header.id) in kept and ("", header.parent_id) not in kept:
            if can_rewrite:
                await _make_whole(state, header)
            else:
                kept |= await _back_to_snapshots(state, tree, header)
    return [header for header in every if (header.ns, header.id) not in kept]


class _Tree:
    def __init__(self, every: Sequence[Header]) -> None:
        self.roots = [header for header in every if not header.ns]
        self.with_memory = {each.ns for each in every if subgraph_memory.has_memory(each.ns)}
        self._headers = {(header.ns, header.id): header for header in every}

    def line(self, ns: str, checkpoint_id: str | None) -> Iterator[Header]:
        """A checkpoint, its parent, and so on."""
        while checkpoint_id and (header := self._headers.get((ns, checkpoint_id))):
            yield header
            checkpoint_id = header.parent_id


async def _memories(state: ThreadState, tree: _Tree, root_id: str) -> set[tuple[str, str]]:
    """What each subgraph remembers at this checkpoint, and the way back to it."""
    needed: list[Header] = []
    for ns in tree.with_memory:
        saved = await subgraph_memory.recall(state.saver.wrapped, state.at(ns), root_id)
        if saved:
            # Its graph may be one that only a tool knows, so its channels can't be rebuilt here.
            line = [*tree.line(ns, saved.checkpoint["id"])]
            needed += line if DELTA_COUNTERS in saved.metadata else line[:1]
            during = subgraph_memory.made_during(saved)
            needed += [header for header in tree.line("", root_id) if header.id > during]
    return {(header.ns, header.id) for header in needed}


async def _make_whole(state: ThreadState, header: Header) -> None:
    saved = await state.saver.wrapped.aget_tuple(state.at("", header.id))
    lacking = _kept_by_ancestors(state, saved) if saved else ()
    if saved is None or not lacking:
        return
    values = {**saved.checkpoint["channel_values"]}
    for name, channel in (await rebuilt_channels(state.graph, saved, state.saver)).items():
        if name in lacking and channel.is_available():
            value: Any = channel.get()
            values[name] = DeltaSnapshot(value) if isinstance(channel, DeltaChannel) else value
    whole = saved.checkpoint.copy()
    whole["channel_values"] = values
    await state.saver.put_as_it_is(state.at("", header.parent_id), whole, saved.metadata, {})


async def _back_to_snapshots(
    state: ThreadState, tree: _Tree, first: Header
) -> set[tuple[str, str]]:
    needed = set()
    lacking: set[str] | None = None
    for header in tree.line("", first.id):
        needed.add(("", header.id))
        saved = await state.saver.wrapped.aget_tuple(state.at("", header.id))
        here = _kept_by_ancestors(state, saved) if saved else set()
        lacking = here if lacking is None else lacking & here
        if not lacking:
            break
    return needed


def _kept_by_ancestors(state: ThreadState, saved: CheckpointTuple) -> set[str]:
    """A channel with a reducer may have been a `DeltaChannel` when the thread was last written."""
    return {
        name
        for name in saved.checkpoint["channel_versions"].keys() - saved.checkpoint["channel_values"]
        if isinstance(state.graph.channels.get(name), DeltaChannel | BinaryOperatorAggregate)
    }
