"""Reading and changing a graph's state while nothing executes."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, cast

import structlog
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.types import TASKS
from langgraph.constants import END, START
from langgraph.errors import InvalidUpdateError
from langgraph.types import Interrupt, Overwrite, Send, StateSnapshot
from langgraph_sdk.runtime import AccessContext
from pydantic import BaseModel, ValidationError

from runwire.access.visibility import View
from runwire.graphs import messages
from runwire.graphs.attachments.loaded import Attachments
from runwire.graphs.checkpoints.branch_saver import BranchHead, BranchSaver
from runwire.graphs.checkpoints.own.outlines import Outline
from runwire.graphs.checkpoints.task_attempts import UPDATE_TASK
from runwire.graphs.events.tasks import segments
from runwire.graphs.langgraph_private import AS_COPY, TRIGGER_PREFIX, state_keys
from runwire.graphs.loading import inputs
from runwire.graphs.loading.catalog import Served
from runwire.graphs.loading.factories import Graph
from runwire.graphs.loading.run_config import thread_config
from runwire.graphs.state.pending import GraphCheckpoint, current_checkpoints
from runwire.graphs.state.tool_call_order import check_pairing, paired
from runwire.graphs.state.update import Editor
from runwire.json_values import exact, jsonable, large_integers, may_have_large_integers
from runwire.long_work import give_way
from runwire.store import threads
from runwire.store.rows import Approval, Request
from runwire_protocol import Refusal, results

log = structlog.get_logger()

_NEVER_WRITTEN: object = LastValue(object).checkpoint()
"""The checkpoint of an empty channel. A channel's `copy()` would share the graph's own value."""


class ThreadState:
    """A thread's graph at one checkpoint.

    A change writes new checkpoints and moves `branch_head.head`. They become part of the thread
    only when the caller records `branch_head.saved`.
    """

    def __init__(self, graph: Graph, config: RunnableConfig, branch_head: BranchHead) -> None:
        self.graph = graph
        self.branch_head = branch_head
        self._config = config

    @property
    def saver(self) -> BranchSaver:
        assert isinstance(self.graph.checkpointer, BranchSaver)
        return self.graph.checkpointer

    def at(self, ns: str, checkpoint_id: str | None = None) -> RunnableConfig:
        where = {"checkpoint_ns": ns}
        if checkpoint_id:
            where["checkpoint_id"] = checkpoint_id
        return {**self._config, "configurable": self._config["configurable"] | where}

    async def read(self, *, subgraphs: bool = False) -> StateSnapshot:
        return await self.graph.aget_state(self._config, subgraphs=subgraphs)

    async def read_past(
        self, checkpoint_id: str, *, subgraphs: bool = False
    ) -> StateSnapshot | None:
        """A checkpoint as it was made. None if it is gone, or the graph's schema refuses it."""
        try:
            state = await self.graph.aget_state(self.at("", checkpoint_id), subgraphs=subgraphs)
        except ValidationError:
            return None
        return state if state.metadata is not None else None

    async def outlines(self, ids: Sequence[str]) -> dict[str, Outline]:
        """Of these checkpoints, those that can be described without reading their state."""
        thread_id = self._config["configurable"]["thread_id"]
        return await self.saver.outlines(self.graph, thread_id, ids)

    async def history_within(
        self, ns: str, *, at: str | None = None, before: str | None = None, limit: int = 1
    ) -> list[StateSnapshot]:
        """A subgraph's checkpoints, newest first. There are none if the graph has no such path."""
        earlier = self.at(ns, before) if before else None
        try:
            if at:  # MongoDB's checkpointer would list from the newest, whichever is named.
                named = await self.graph.aget_state(self.at(ns, at))
                is_listed = named.metadata is not None and (before is None or at < before)
                return [named] if is_listed else []
            history = self.graph.aget_state_history(self.at(ns), before=earlier, limit=limit)
            return [state async for state in history]
        except ValueError:
            return []

    async def check_update(self, update: Mapping[str, Any], field: str) -> None:
        """Try an update on a copy of the state. Stored unchecked, it could wedge the thread."""
        await _try(self.graph, (await self.read()).values, update, field)

    async def check_answers_update(self, update: Mapping[str, Any]) -> None:
        """As `check_update`, for one that goes in while the step that is due stays due."""
        await self.check_update(update, "update")
        check_pairing(self.graph, await self.read(), await inputs.revived(update), "update", None)

    async def update(
        self,
        values: Mapping[str, Any] | None,
        field: str,
        as_node: str | None,
        ns: Sequence[str] = (),
    ) -> str:
        """Apply `values`, as the result of `as_node` if there is one. Return the new checkpoint."""
        checkpoint = await self._checkpoint_in(ns)
        if as_node not in (None, END, *checkpoint.graph.nodes):
            raise Refusal("invalid", f"as_node: there is no node {as_node!r} there.")
        editor = self._editor(checkpoint)
        await editor.keep_progress()
        if values:
            state = await editor.read()
            await _try(checkpoint.graph, state.values, values, field)
            await give_way()
            whole = await self.saver.whole(values)
            values = cast(Mapping[str, Any], await inputs.revived(whole))
            check_pairing(checkpoint.graph, state, values, field, as_node)
            values = paired(checkpoint.graph, state, values)
        await give_way()
        try:
            await editor.apply(values, as_node)
        except Refusal:
            raise
        except InvalidUpdateError as error:
            raise Refusal("invalid", f"as_node: {str(error).partition(chr(10))[0]}") from None
        except Exception as error:  # The graph's own routing runs on the new state.
            log.warning("update_refused", exc_info=error)
            raise Refusal("invalid", f"{field}: the graph cannot go on from these.") from None
        return str(editor.checkpoint_id)

    async def overwrite(self, writes: Mapping[str, Any]) -> None:
        """As `update`, for values that the state has had, which need no checks."""
        editor = self._editor(await self._checkpoint_in(()))
        await editor.keep_progress()
        await editor.apply(writes, None)

    async def take_input(self, then: Mapping[str, Any]) -> None:
        """At the checkpoint of a turn's input, put that input in the state, and `then` these."""
        await self._editor(await self._checkpoint_in(())).take_input(then)

    async def branch(self) -> None:
        """Move to a copy of this checkpoint, from which everything that is due runs afresh."""
        await self.graph.aupdate_state(self._config, None, as_node=AS_COPY)

    async def redirect(
        self, targets: Sequence[tuple[str, Any]], update: Mapping[str, Any] | None
    ) -> None:
        """Drop what is due, apply `update`, and make these nodes due, each with any input given."""
        writes = dict(await inputs.revived(update) or {})
        writes |= triggering(targets)
        cleared = await self.graph.aupdate_state(self._config, None, as_node=END)
        if writes:
            await store_update(self.graph, cleared, "goto", writes)
        if writes and not targets:  # No step will come to commit them.
            await self.graph.aupdate_state(self._config, None, as_node=END)

    def _editor(self, checkpoint: GraphCheckpoint) -> Editor:
        is_saved = checkpoint.state.metadata is not None
        at = self.at(checkpoint.ns, checkpoint.checkpoint_id if is_saved else None)
        return Editor(checkpoint.graph, self.saver, at)

    async def _checkpoint_in(self, ns: Sequence[str]) -> GraphCheckpoint:
        """Find a subgraph that is under way. A segment may leave out its task id."""
        if not ns:
            return GraphCheckpoint(self.graph, await self.read())
        checkpoints = await current_checkpoints(self.graph, self._config)
        found = [each for each in checkpoints[1:] if _matches(ns, segments(each.ns))]
        if len(found) != 1:
            trouble = "several subgraphs match" if found else "no such subgraph is under way"
            raise Refusal("invalid", f"ns: {trouble}; `get_state` gives each one's `ns`.")
        return found[0]


def _matches(wanted: Sequence[str], ns: Sequence[str]) -> bool:
    return len(wanted) == len(ns) and all(
        name in (segment, segment.partition(":")[0])
        for name, segment in zip(wanted, ns, strict=True)
    )


@asynccontextmanager
async def thread_state(
    served: Served,
    thread_id: str,
    checkpoint_id: str | None,
    request: Request | None,
    purpose: AccessContext = "threads.read",
) -> AsyncIterator[ThreadState]:
    config = thread_config(served.name, thread_id, request)
    branch_head = BranchHead(checkpoint_id)
    attachments = await _attachments(served, thread_id, purpose)
    with attachments.in_use():
        async with served.open(config, branch_head, attachments, purpose) as graph:
            yield ThreadState(graph, config, branch_head)


async def _attachments(served: Served, thread_id: str, purpose: AccessContext) -> Attachments:
    """A change runs the graph's routing, which may look at them. A read needs only references."""
    database = served.persistence.database
    if database is None or purpose != "threads.update":
        return Attachments()
    thread = await database.read(partial(threads.get, thread_id=thread_id))
    return Attachments(database if thread and thread.has_uploads else None, thread_id)


def triggering(targets: Sequence[tuple[str, Any]], sends: Sequence[Send] = ()) -> dict[str, Any]:
    """The writes that make these nodes due. Any new `Send` takes the place of all but `sends`."""
    writes: dict[str, Any] = {}
    for node, given in targets:
        if given is None:
            writes[TRIGGER_PREFIX + node] = START
        else:
            writes.setdefault(TASKS, [*sends]).append(Send(node, given))
    return writes


async def store_goto(
    graph: Graph, checkpoint: RunnableConfig, name: str, targets: Sequence[tuple[str, Any]]
) -> None:
    """`store_update` for an answer's `goto`. What is due stays due."""
    assert isinstance(graph.checkpointer, BranchSaver)
    saved = await graph.checkpointer.aget_tuple(checkpoint)
    sends = saved.checkpoint["channel_values"].get(TASKS, ()) if saved else ()
    is_resent = any(key == TASKS for _, key, _ in await graph.checkpointer.updates(checkpoint))
    await store_update(graph, checkpoint, name, triggering(targets, () if is_resent else sends))


async def store_update(
    graph: Graph, checkpoint: RunnableConfig, name: str, update: Mapping[str, Any]
) -> None:
    """Attach an update to a checkpoint, to be applied before its step. One name is stored once."""
    assert isinstance(graph.checkpointer, BaseCheckpointSaver)
    await graph.checkpointer.aput_writes(checkpoint, list(update.items()), UPDATE_TASK + name)


async def store_answers_update(
    graph: Graph, checkpoint: RunnableConfig, name: str, update: Mapping[str, Any]
) -> None:
    """`store_update` for what came with an answer. Those of one checkpoint go in order of name."""
    assert isinstance(graph.checkpointer, BranchSaver)
    if "messages" in update:
        stored = await graph.checkpointer.updates(checkpoint)
        if any(task_id == UPDATE_TASK + name for task_id, _, _ in stored):
            return
        # A channel ignores what follows an `Overwrite` in one step, so that takes another.
        whole = any(key == "messages" and isinstance(v, Overwrite) for _, key, v in stored)
        update = paired(graph, await graph.aget_state(checkpoint), update, whole=whole)
    await store_update(graph, checkpoint, name, update)


def describe(
    state: StateSnapshot, view: View, approvals: Sequence[Approval], *, live: bool
) -> results.State:
    """`live` is for the head, where tasks that have finished are no longer next."""

    def shown(question: Interrupt) -> Any:
        its_own = [each for each in approvals if each.place["question"] == question.id]
        return view.question(jsonable(question.value), its_own)

    where = state.config["configurable"]
    tasks = []
    for task in state.tasks:
        asked = [shown(each) for each in task.interrupts]
        tasks.append(results.StateTask(task_id=task.id, node=task.name, interrupts=asked))
        if isinstance(task.state, StateSnapshot) and task.state.metadata is not None:
            tasks[-1]["state"] = describe(task.state, view, approvals, live=live)
    described = results.State(
        values=jsonable(state.values),
        next=[task.name for task in state.tasks if task.result is None or not live],
        tasks=tasks,
        checkpoint_id=where.get("checkpoint_id"),
        ns=list(segments(where.get("checkpoint_ns", ""))),
    )
    if may_have_large_integers(described["values"]) and (paths := large_integers(state.values)):
        described["integers"] = paths
    return described


def outline_of(past: StateSnapshot) -> Outline:
    """With all of its messages."""
    every = messages.messages(past.values)
    parent_id = past.parent_config["configurable"]["checkpoint_id"] if past.parent_config else None
    due = [task.name for task in past.tasks]
    return Outline(parent_id, str(past.created_at), past.metadata or {}, due, len(every), every)


def outline(values: Any) -> list[dict[str, Any]]:
    """The id, type, text and content of each of a state's messages."""
    return [
        {"id": m.id, "type": m.type, "text": messages.text(m), "content": m.content}
        for m in messages.messages(values)
    ]


async def _try(graph: Graph, current: Any, update: Mapping[str, Any], field: str) -> None:
    after = dict(current) if isinstance(current, dict) else {}
    await give_way()
    update = exact(update)  # A copy, since a reducer may change what it is given.
    await give_way()
    for key, value in (await inputs.revived(update)).items():
        await give_way()
        declared = graph.channels.get(key)
        if key not in state_keys(graph) or not isinstance(declared, BaseChannel):
            raise Refusal("invalid", f"{field}.{key[:100]}: the graph's state has no such key.")
        try:
            channel = declared.from_checkpoint(after.get(key, _NEVER_WRITTEN))
            channel.update([value])
            after[key] = channel.get()
        except Exception as error:
            raise Refusal(
                "invalid", f"{field}.{key}: its reducer refuses this: {error!r:.200}"
            ) from None
    schema = getattr(getattr(graph, "builder", None), "state_schema", None)
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        try:
            schema.model_validate(after)
        except ValidationError as error:
            faults = [each for each in error.errors() if each["loc"] and each["loc"][0] in update]
            if faults:
                fault = faults[0]
                raise Refusal("invalid", f"{field}.{fault['loc'][0]}: {fault['msg']}") from None
