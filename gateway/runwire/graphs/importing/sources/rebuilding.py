"""Making checkpoints out of the states that a server's history describes.

A state has a checkpoint's id, step and values, and the names of the tasks that were due. It lacks
the channels that made them due, which are worked out:

    a node        gets its trigger
    a `Send`      comes from running the routing of the step before on that step's state
    a join        has the nodes that have run since the node behind it last did

A task's id is a hash of its checkpoint's id, its step and its node. So the tasks get the ids that
they had, and a subgraph the namespace that it had.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import takewhile
from typing import Any, NamedTuple

from langgraph.channels import BaseChannel, NamedBarrierValue, NamedBarrierValueAfterFinish
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, TASKS
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Send

from runwire.graphs.importing.sources.source import Saved, SourceThread, TaskWrites
from runwire.graphs.importing.sources.typed_values import typed, with_messages
from runwire.graphs.langgraph_private import (
    CHECKPOINT_FORMAT,
    NO_WRITES,
    PUSH,
    ROOT,
    SEVERAL_WRITES,
    TRIGGER_PREFIX,
    is_agent,
    question_id,
)
from runwire.graphs.messages import entries, message_id
from runwire.graphs.versions import interrupt_with

Json = Mapping[str, Any]
_Graph = CompiledStateGraph[Any, Any, Any, Any]

_MOST_QUESTIONS = 100
"""That one task is taken to have asked."""


class _Step(NamedTuple):
    parent_id: str | None
    nodes: list[str]


class Rebuilding:
    """Of one thread. With `has_own_ids`, its server's ids of questions are not LangGraph's."""

    def __init__(
        self,
        thread: SourceThread,
        history: Callable[[str], AsyncIterator[Json]],
        *,
        has_own_ids: bool,
    ) -> None:
        self._thread = thread
        self._history = history
        self._has_own_ids = has_own_ids
        self._namespaces: set[str] = set()
        self._question_ids: dict[str, str] = {}
        """By the server's ids, those that the open questions have here."""

    async def of(self, graph: _Graph, ns: str, *, is_due: bool = True) -> AsyncIterator[Saved]:
        """A graph's checkpoints, and its subgraphs'. `is_due` says that it may yet go on."""
        head: Json | None = None
        before_head: Json | None = None
        steps: dict[str, _Step] = {}
        awaiting: dict[str | None, list[Json]] = {}
        """By their parents' ids, the states whose `Send`s can be had from those."""
        async for state in self._history(ns):
            if head is None:
                head = state = _before_its_step(state)
                if state["checkpoint"]["checkpoint_ns"] in self._namespaces:
                    return  # A subgraph with a memory has one namespace for all its tasks.
                self._namespaces.add(state["checkpoint"]["checkpoint_ns"])
            steps[_id(state)] = _Step(_parent_id(state), [t["name"] for t in state["tasks"]])
            if _id(state) == _parent_id(head):
                before_head = state
            for child in awaiting.pop(_id(state), ()):
                yield _saved(graph, child, await _sends(graph, state))
            # Other graphs' routing may call a model, so it is run only where it must be.
            if state is not head and _sent(state) and is_agent(graph):
                awaiting.setdefault(_parent_id(state), []).append(state)
            elif state is not head:
                yield _saved(graph, state)
            async for saved in self._inner(graph, state, is_due=is_due and state is head):
                yield saved
        for orphan in (state for states in awaiting.values() for state in states):
            yield _saved(graph, orphan)
        if head:
            waits = is_due and _asks(head)
            saved = await self._waiting(graph, head, before_head) if waits else _saved(graph, head)
            _add_joins(graph, saved.checkpoint, steps)
            yield saved

    async def _inner(self, graph: _Graph, state: Json, *, is_due: bool) -> AsyncIterator[Saved]:
        for task in state["tasks"]:
            subgraph = _subgraph(graph, task)
            if subgraph:
                ns = task["checkpoint"]["checkpoint_ns"]
                async for saved in self.of(subgraph, ns, is_due=is_due and _is_open(task)):
                    yield saved

    async def _waiting(self, graph: _Graph, head: Json, parent: Json | None) -> Saved:
        """The checkpoint that an answer goes on from, which must be complete."""
        sends = await _sends(graph, parent) if parent and _sent(head) else []
        if [send.node for send in sends] != _sent(head):
            self._lose("the server does not give out the input of the task that asks")
        saved = _saved(graph, head, sends)
        tasks = []
        for task, written in zip(head["tasks"], saved.tasks, strict=True):
            node = graph.builder.nodes.get(task["name"])
            if not _is_open(task):
                if node and node.ends:
                    self._lose(f"the server does not say where {task['name']!r} goes next")
                written = written._replace(writes=await self._routed(graph, head, task))
            elif task["interrupts"] and not task["error"]:
                path = f"{saved.ns}|{task['name']}:{task['id']}".removeprefix("|")
                asked = [
                    interrupt_with(e, self._id_here(e["id"], path)) for e in task["interrupts"]
                ]
                written = written._replace(writes=[(INTERRUPT, asked)])
            tasks.append(written)
        return saved._replace(tasks=tasks)

    def _id_here(self, given: str, task_path: str) -> str:
        """A subgraph's question has been seen already, in the task that asks it."""
        if given not in self._question_ids:
            own = [question_id(task_path, number) for number in range(_MOST_QUESTIONS)]
            self._question_ids[given] = own[0]
            if given in own[1:]:
                self._thread.notes.append(
                    "The server does not give out the answers that its waiting node has had, so "
                    "that will ask from its first question again."
                )
            elif given != own[0] and not self._has_own_ids:
                self._lose("the server does not give out the state of the inner graph that asks")
        return self._question_ids[given]

    async def _routed(self, graph: _Graph, state: Json, task: Json) -> list[tuple[str, Any]]:
        try:
            return await _with_routing(graph, state, task)
        except Exception as error:  # The edges may need their run's config.
            self._lose(f"the edges from {task['name']!r} raise {type(error).__name__}")
            return [*_writes(graph, task)]

    def _lose(self, why: str) -> None:
        self._thread.can_go_on = False
        self._thread.notes.append(f"Its question could not be brought: {why}.")


def _id(state: Json) -> str:
    return str(state["checkpoint"]["checkpoint_id"])


def _before_its_step(head: Json) -> Json:
    """Some servers give the head with what its finished tasks wrote already in its values."""
    if len(head["next"]) == len(head["tasks"]) or not isinstance(head["values"], dict):
        return head
    results = [task["result"] for task in head["tasks"] if not _is_open(task)]
    written = {message_id(each) for result in results for each in entries(result)} - {None}
    values = dict(head["values"])
    if written:
        values["messages"] = [each for each in entries(values) if message_id(each) not in written]

    def unapplied(result: Json) -> Json:
        return {"messages": result["messages"]} if written and "messages" in result else {}

    tasks = [t if _is_open(t) else {**t, "result": unapplied(t["result"])} for t in head["tasks"]]
    return {**head, "values": values, "tasks": tasks}


def _parent_id(state: Json) -> str | None:
    parent_id: str | None = (state["parent_checkpoint"] or {}).get("checkpoint_id")
    return parent_id


def _is_open(task: Json) -> bool:
    return task.get("result") is None


def _asks(state: Json) -> bool:
    """Whether it has a question, or may be at a breakpoint."""
    return any(_is_open(task) and not task["error"] for task in state["tasks"])


def _sent(state: Json) -> list[str]:
    return [task["name"] for task in state["tasks"] if task["path"][0] == PUSH]


def _subgraph(graph: _Graph, task: Json) -> _Graph | None:
    found = dict(graph.get_subgraphs()).get(task["name"]) if task.get("checkpoint") else None
    if not isinstance(found, CompiledStateGraph):
        return None
    subgraph = copy(found)
    subgraph.checkpointer = graph.checkpointer
    return subgraph


def _saved(graph: _Graph, state: Json, sends: Sequence[Send] = ()) -> Saved:
    ns = state["checkpoint"]["checkpoint_ns"]
    given = {ROOT: state["values"]} if ROOT in graph.channels else state["values"] or {}
    checkpoint = empty_checkpoint()
    checkpoint.update({"v": CHECKPOINT_FORMAT, "id": _id(state), "ts": state["created_at"]})
    values = checkpoint["channel_values"]
    values |= {key: _typed(graph, key, value) for key, value in given.items()}
    for task in state["tasks"]:
        if task["name"] == START:
            values[START] = with_messages(task.get("result") or {})
        elif task["path"][0] != PUSH:
            values[TRIGGER_PREFIX + task["name"]] = _trigger(graph, task["name"], is_due=True)
    if sends and [send.node for send in sends] == _sent(state):
        values[TASKS] = [*sends]
    checkpoint["channel_versions"] = dict.fromkeys(values, _version(graph, state))
    tasks = [TaskWrites(task["id"], "", [*_writes(graph, task)]) for task in state["tasks"]]
    return Saved(ns, _parent_id(state), checkpoint, state["metadata"], tasks)


def _version(graph: _Graph, state: Json) -> str | int:
    """A checkpointer that counts in text may store a value once for each version, on any branch."""
    assert isinstance(graph.checkpointer, BaseCheckpointSaver)
    number: int = state["metadata"]["step"] + 2
    is_text = isinstance(graph.checkpointer.get_next_version(None, None), str)
    return f"{number:032}.{_id(state)}" if is_text else number


def _typed(graph: _Graph, key: str, value: Any) -> Any:
    channel = graph.channels.get(key)
    return typed(channel, value) if isinstance(channel, BaseChannel) else value


def _trigger(graph: _Graph, node: str, *, is_due: bool) -> Any:
    """What its channel holds once it is written. A deferred node's also says whether it is due."""
    declared = graph.channels.get(TRIGGER_PREFIX + node)
    if not isinstance(declared, BaseChannel):
        return None
    channel = declared.copy()
    channel.update([None])
    if is_due:
        channel.finish()
    return channel.checkpoint()


def _writes(graph: _Graph, task: Json) -> Iterator[tuple[str, Any]]:
    if not _is_open(task):
        written = [*_result(graph, task)]
        yield from written or [(NO_WRITES, None)]
    elif task["error"]:
        yield ERROR, task["error"]
    elif task["interrupts"]:
        yield INTERRUPT, [interrupt_with(each, each["id"]) for each in task["interrupts"]]


def _result(graph: _Graph, task: Json) -> Iterator[tuple[str, Any]]:
    result = {ROOT: task["result"]} if ROOT in graph.channels else task["result"]
    for key, value in result.items():
        is_several = isinstance(value, dict) and SEVERAL_WRITES in value
        for each in value[SEVERAL_WRITES] if is_several else [value]:
            yield key, _typed(graph, key, each)


async def _sends(graph: _Graph, parent: Json) -> list[Send]:
    """Those that its step made. There are none to be had if the edges need their run's config."""
    finished = [task for task in parent["tasks"] if not _is_open(task)]
    with suppress(Exception):
        writes = [write for task in finished for write in await _with_routing(graph, parent, task)]
        return [value for channel, value in writes if channel == TASKS]
    return []


async def _with_routing(graph: _Graph, state: Json, task: Json) -> list[tuple[str, Any]]:
    """All that a finished task wrote: its result, and what its node's edges made of that."""
    assert isinstance(graph.checkpointer, BaseCheckpointSaver)
    scratch = copy(graph)
    scratch.checkpointer = saver = InMemorySaver(serde=graph.checkpointer.serde)
    checkpoint = _saved(scratch, state).checkpoint
    where = await saver.aput(
        {"configurable": {"thread_id": "scratch", "checkpoint_ns": ""}},
        checkpoint,
        {"source": "loop", "step": 0, "parents": {}},
        checkpoint["channel_versions"],
    )
    await scratch.aupdate_state(
        where, Command(update=[*_result(graph, task)]), as_node=task["name"]
    )
    found = await saver.aget_tuple(where)
    writes = [(channel, value) for _, channel, value in (found and found.pending_writes) or ()]
    return writes or [(NO_WRITES, None)]


def _add_joins(graph: _Graph, checkpoint: Checkpoint, steps: Mapping[str, _Step]) -> None:
    """Give the head what earlier steps left for nodes that are not yet due."""
    earlier = []
    step = steps[checkpoint["id"]]
    due = step.nodes
    while step.parent_id and step.parent_id in steps:
        step = steps[step.parent_id]
        earlier.append(step.nodes)

    def run_since(node: str) -> set[str]:
        since = takewhile(lambda nodes: node not in nodes, earlier)
        return {name for nodes in since for name in nodes}

    values = checkpoint["channel_values"]
    version = next(iter(checkpoint["channel_versions"].values()), None)
    for name, node in graph.nodes.items():
        if name in due or name == START:
            continue
        for trigger in node.triggers:
            declared = graph.channels[trigger]
            if isinstance(declared, NamedBarrierValue | NamedBarrierValueAfterFinish):
                barrier = type(declared)(declared.typ, declared.names)
                if barrier.update([*declared.names & run_since(name)]):
                    values[trigger] = barrier.checkpoint()
        is_deferred = name in graph.builder.nodes and graph.builder.nodes[name].defer
        if is_deferred and any((start, name) in graph.builder.edges for start in run_since(name)):
            values[TRIGGER_PREFIX + name] = _trigger(graph, name, is_due=False)
    if version:
        checkpoint["channel_versions"] = dict.fromkeys(values, version)
