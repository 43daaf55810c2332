"""Keeping a subgraph's own memory on its thread's branch.

A subgraph compiled with `checkpointer=True` has one namespace for the whole thread, and LangGraph
goes on from the newest checkpoint there, whichever branch made it.

A failed step has two branches: its repair, which closes the subgraph's open tool calls for the next
turn, and its retry, which goes on from before that repair. Neither may see the other's checkpoints.
"""

from collections.abc import Collection
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple


def has_memory(ns: str) -> bool:
    """Any other subgraph has a task id in its namespace, and so belongs to one branch."""
    return bool(ns) and ":" not in ns


def made_during(saved: CheckpointTuple) -> str:
    """The root's checkpoint whose step made this checkpoint of a subgraph."""
    return saved.metadata["parents"][""]


async def recall(
    saver: BaseCheckpointSaver[Any],
    address: RunnableConfig,
    head: str | None,
    own_updates: Collection[str] = (),
) -> CheckpointTuple | None:
    """The subgraph's newest checkpoint that was made at `head` or by a step that led to it.

    `own_updates` are the checkpoints that the reader has written, if it is a repair.
    """
    root = {"thread_id": address["configurable"]["thread_id"], "checkpoint_ns": ""}
    ancestors = [head] if head else []
    executed = {head}  # An edit or new input leaves a checkpoint without taking its step.
    repaired_by: dict[str, str] = {}

    async def on_branch(saved: CheckpointTuple) -> bool:
        # Ids sort by time, so the branch is followed no further back than it must be.
        while ancestors and ancestors[-1] > made_during(saved):
            step = await saver.aget_tuple({"configurable": root | {"checkpoint_id": ancestors[-1]}})
            parent = step.parent_config if step else None
            ancestors.append(parent["configurable"]["checkpoint_id"] if parent else "")
            if step and _is_repair(step):
                repaired_by[ancestors[-1]] = step.checkpoint["id"]
            elif step and step.metadata["source"] == "loop":
                executed.add(ancestors[-1])
        during = made_during(saved)
        if during in repaired_by:
            return saved.checkpoint["id"] < repaired_by[during]
        if _is_repair(saved):  # The step is still open here, so only the repair reads its own work.
            return during == head and saved.checkpoint["id"] in own_updates
        return during in executed

    newest = await saver.aget_tuple(address)
    if newest is None or await on_branch(newest):
        return newest
    for saved in [each async for each in saver.alist(address)]:
        if await on_branch(saved):
            return saved
    return None


def _is_repair(saved: CheckpointTuple) -> bool:
    """An update that a run made is the repair of a step that was cut short."""
    return saved.metadata["source"] == "update" and "run_id" in saved.metadata
