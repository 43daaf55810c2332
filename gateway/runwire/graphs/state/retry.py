"""Taking a failed run back to the approvals that its last step acted on, to ask them again.

A retry goes on from the checkpoint where the run failed. If the step there carries out an approval,
it would act a second time on an answer that was given once. For example:

    checkpoint 1    `confirm` is due. It asks "Refund 40 EUR?", and is told yes
    checkpoint 2    `refund` is due. It fails, perhaps after the money was sent

`rewind` makes a copy of checkpoint 1 the head, so `confirm` asks again before `refund` runs. Tasks
that ran beside `confirm` keep their results. If the question came from a subgraph, each graph on
the way down to it gets such a copy.

A `@task` that asked has no checkpoint of its own to go back to. Its result is set aside instead.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from runwire.graphs.checkpoints.branch_saver import finished_tasks
from runwire.graphs.checkpoints.subgraph_memory import has_memory
from runwire.graphs.execution.recovery import ApprovedStep, approved_steps, is_at, is_declined
from runwire.graphs.langgraph_private import AS_COPY, RETURN
from runwire.graphs.state.pending import GraphCheckpoint, current_checkpoints
from runwire.graphs.state.thread_state import ThreadState, store_update
from runwire.store.rows import Approval, Place
from runwire_protocol import Refusal

_Path = Sequence[Place]
"""From a graph down to a question: the task of each subgraph, then the task that asked."""


async def rewind(state: ThreadState, approvals: Sequence[Approval]) -> None:
    try:
        checkpoints = await current_checkpoints(state.graph, state.at(""))
    except ValueError as error:  # LangGraph puts the failed step's writes through the reducers.
        raise Refusal("conflict", "The graph refuses what this run wrote. Fork it.") from error
    paths: dict[tuple[str, str], list[_Path]] = defaultdict(list)
    batches: dict[str, list[BaseMessage]] = {}
    for step in await approved_steps(checkpoints, approvals):
        path = step.places
        if path[0]["checkpoint_id"] == step.checkpoint.checkpoint_id:
            # A task that has not finished asks again by itself, once it has lost its answers.
            path = path[1:]
            await _set_aside_answer(state, step)
        if path:
            paths[path[0]["ns"], path[0]["checkpoint_id"]].append(path)
            if step.approval.asked_ahead:
                batches[path[0]["checkpoint_id"]] = _split_batch(step.checkpoint)
    # Subgraphs first: once their parent has gone back, its old step no longer leads to them.
    for (ns, checkpoint_id), together in sorted(paths.items(), reverse=True):
        copy = await reopen(state, ns, together)
        batch = batches.get(checkpoint_id)
        if batch:
            await store_update(state.graph, copy, "retry", {"messages": batch})


async def _set_aside_answer(state: ThreadState, step: ApprovedStep) -> None:
    """Make the finished `@task` that took this answer run again, and the `@task`s around it."""
    approval = step.approval
    asked_in_tool = approval.place["call_ids"] and not approval.asked_ahead
    if asked_in_tool or is_declined(approval):
        return
    saver = state.saver
    checkpoint = state.at(step.checkpoint.ns, step.checkpoint.checkpoint_id)
    saved = await saver.aget_tuple(checkpoint)
    writes = (saved.pending_writes or []) if saved else []
    stopped = {
        task_id
        for task_id, channel, value in writes
        if channel == INTERRUPT and any(each.id == approval.place["question"] for each in value)
    }
    returned = stopped & {task_id for task_id, channel, _ in writes if channel == RETURN}
    # If none took the answer itself, a graph inside them did, and that has run to its end.
    if any(task_id in returned and channel == RESUME for task_id, channel, _ in writes):
        for task_id in returned:
            await saver.set_aside(checkpoint, task_id)


async def reopen(state: ThreadState, ns: str, paths: Sequence[_Path]) -> RunnableConfig:
    """Copy the checkpoint at which these paths begin into `ns`, with only their tasks still due."""
    graph = state.graph
    saver = state.saver
    first = paths[0][0]
    original = state.at(first["ns"], first["checkpoint_id"])
    if ns != first["ns"]:
        await _move(state, first, ns)
    copy = await graph.aupdate_state(state.at(ns, first["checkpoint_id"]), None, as_node=AS_COPY)
    saved = await saver.aget_tuple(original)
    finished = finished_tasks(saved.pending_writes or ()) if saved else {}
    new_ids = {task.path: task.id for task in (await graph.aget_state(copy)).tasks}
    for task in (await graph.aget_state(original)).tasks:
        onward = [path[1:] for path in paths if is_at(task, path[0])]
        if not onward and task.id in finished:
            await saver.aput_writes(copy, finished[task.id], new_ids[task.path])
        elif onward and onward[0]:
            inner = onward[0][0]["ns"]
            if not has_memory(inner):
                inner = f"{ns}|{task.name}:{new_ids[task.path]}".removeprefix("|")
            await reopen(state, inner, onward)
    return copy


async def _move(state: ThreadState, place: Place, ns: str) -> None:
    """A copy's tasks have new ids, and so its subgraphs have new namespaces. Fill one."""
    saver = state.saver
    history = [saved async for saved in saver.alist(state.at(place["ns"]))]
    for saved in reversed(history):
        if saved.checkpoint["id"] > place["checkpoint_id"]:
            break
        parent = saved.parent_config["configurable"] if saved.parent_config else {}
        stored = await saver.aput(
            state.at(ns, parent.get("checkpoint_id")),
            saved.checkpoint,
            saved.metadata,
            saved.checkpoint["channel_versions"],
        )
        # A `DeltaChannel` keeps its value in the writes of a checkpoint's ancestors.
        for task_id, writes in finished_tasks(saved.pending_writes or ()).items():
            await saver.aput_writes(stored, writes, task_id)


def _split_batch(checkpoint: GraphCheckpoint) -> list[BaseMessage]:
    """Rewrite a half-finished batch as two: the calls with their results, and then those still due.

    The middleware asks about every call of the last message, and would have them all made again.
    """
    history = checkpoint.messages
    index, batch = [(i, m) for i, m in enumerate(history) if isinstance(m, AIMessage)][-1]
    due = [call["id"] for call in checkpoint.calls]
    made = [call for call in batch.tool_calls if call["id"] not in due]
    if not made:
        return []

    def is_due(block: str | dict[str, Any]) -> bool:
        return isinstance(block, dict) and block.get("call_id", block.get("id")) in due

    content = batch.content
    if isinstance(content, list):  # Some providers have their calls among the blocks as well.
        content = [block for block in content if not is_due(block)]
    return [
        batch.model_copy(update={"content": content, "tool_calls": made}),
        *history[index + 1 :],
        AIMessage("", tool_calls=checkpoint.calls, id=str(uuid4())),
    ]
