"""Every private or undocumented name of LangGraph, LangChain and their SDK that Runwire uses.

Any release may change these. Each is here with the reason why no public name will do, and has a
canary in `test_langgraph_private.py`. The import linter keeps other modules from importing them.

One use is elsewhere, because its layer is below this one: `access/project_auth.py` reads the
handlers of an `Auth`. It has a canary too.
"""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, Literal
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph._internal import _constants, _serde
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde import _msgpack, types
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import _TaskFunction
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel, _checkpoint, _loop, _runner, _tools
from langgraph.pregel._messages import StreamMessagesHandler
from langgraph.pregel.debug import map_task_result_writes
from langgraph.types import Interrupt, PregelTask
from langgraph_sdk.runtime import AccessContext, ServerRuntime, _ExecutionRuntime, _ReadRuntime

_Graph = Pregel[Any, Any, Any, Any]

# Checkpoints. A saver is public, but much of what LangGraph hands it is not.

NULL_TASK_ID: str = _constants.NULL_TASK_ID
"""Writes under this id are applied before a step: the only way to update one that stays due."""

ERROR_SOURCE_NODE: str = _constants.ERROR_SOURCE_NODE
"""A channel that a failed task writes. Such a write must not make the task count as finished."""

CONFIG_KEY_RESUMING: str = _constants.CONFIG_KEY_RESUMING
"""Makes a subgraph drop its input and resume. Removed where its checkpoint is an earlier call's."""

CONFIG_KEY_CHECKPOINTER: str = _constants.CONFIG_KEY_CHECKPOINTER
"""Gives one call a saver. A subgraph has none of its own, so it cannot be edited otherwise."""

CONFIG_KEY_RUNTIME: str = _constants.CONFIG_KEY_RUNTIME
"""Holds the runtime that nodes inherit from. `astream` has no argument for its `heartbeat`."""

CONFIG_KEY_STREAM: str = _constants.CONFIG_KEY_STREAM
"""Queues a part of the stream. A checkpointer runs outside any node, so it has no writer."""

SAFE_MSGPACK_TYPES: frozenset[tuple[str, ...]] = _msgpack.SAFE_MSGPACK_TYPES
"""The classes that even LangGraph's strict mode revives. Each release has its own list."""

DeltaSnapshot: Callable[[Any], object] = types._DeltaSnapshot
"""Holds a `DeltaChannel`'s whole value. LangGraph's reader would not pass its contents to ours."""

DELTA_COUNTERS = "counters_since_delta_snapshot"
"""In the metadata of a checkpoint that needs its ancestors. Only the graph could otherwise tell."""


async def rebuilt_channels(
    graph: _Graph, saved: CheckpointTuple, saver: BaseCheckpointSaver[Any]
) -> Mapping[str, BaseChannel[Any, Any, Any]]:
    """All of a checkpoint's channels. `aget_state` leaves out those that are private."""
    channels, _ = await _checkpoint.achannels_from_checkpoint(
        graph.channels, saved.checkpoint, saver=saver, config=saved.config
    )
    return channels


def annotated_classes(graph: _Graph) -> set[tuple[str, ...]]:
    """Those in a graph's state, at any depth. A graph keeps this list only in strict mode."""
    return _serde.collect_allowlist_from_schemas(channels=graph.channels)


def msgpack_allowlist(serde: JsonPlusSerializer) -> set[tuple[str, ...]] | Literal[True] | None:
    """True if it calls whatever is named. A serializer does not show how it was configured."""
    return None if serde._custom_unpack_ext_hook else serde._allowed_msgpack_modules


def allows_json_classes(serde: JsonPlusSerializer) -> bool:
    return bool(serde._allowed_json_modules)


def with_ext_hook(
    serde: JsonPlusSerializer, hook: Callable[[int, bytes], Any]
) -> JsonPlusSerializer:
    """A copy that reads objects with `hook`. A subclass's constructor need not take one."""
    changed = copy(serde)
    changed._unpack_ext_hook = hook
    return changed


CHECKPOINT_FORMAT: int = _checkpoint.LATEST_VERSION
"""The `v` of a checkpoint that is made by hand. The public constant is that of an older format."""

PUSH: str = _constants.PUSH
"""Begins the path of a task that a `Send` made."""

PREVIOUS = "__previous__"
"""The channel with an entrypoint's memory, whose messages must not be sent again as new."""

ROOT = "__root__"
"""The only channel of a state that is not an object, such as a plain list."""


def task_result(writes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A task's stored writes as the `tasks` stream has them, for events that a crash lost."""
    return map_task_result_writes(list(writes))


class _NothingToSave:
    """A future that is done, for threads and for coroutines."""

    def result(self) -> None:
        pass

    def __await__(self) -> Iterator[None]:
        return iter(())


def allow_subgraphs_without_checkpoints() -> None:
    """With `durability="sync"`, a subgraph that has `checkpointer=False` raises `AttributeError`.

    It waits for its last checkpoint to be saved, and has never set what it waits on.
    """
    _loop.PregelLoop._put_checkpoint_fut = _NothingToSave()  # type: ignore[assignment]


# Editing state. A public update speaks for a node, and so changes what is due.

AS_INPUT: str = _constants.INPUT
"""As `as_node`: pass the values through the reducers, and end no step."""

AS_COPY = "__copy__"
"""As `as_node`: make a sibling of the checkpoint, whose tasks run afresh."""

TRIGGER_PREFIX = "branch:to:"
"""With a node's name, the channel that makes the node due. A `goto` writes it."""


def accept_any_input(graph: _Graph) -> None:
    """Let an `AS_INPUT` update write every channel. This changes `graph`, so pass a copy."""
    graph.input_channels = list(graph.channels)


def send_index(task: PregelTask) -> int | None:
    """Which of the checkpoint's `Send`s made this task, if one did. Only its path says."""
    kind, index, *_ = task.path
    if kind == _constants.PUSH and isinstance(index, int):
        return index
    return None


# A graph's structure. Its drawing and its JSON Schemas leave these out.


def has_conditional_edges(graph: CompiledStateGraph[Any, Any, Any, Any], node: str) -> bool:
    """A drawing would also count the destinations of a `Command`."""
    return bool(graph.builder.branches.get(node))


def keys_of(graph: CompiledStateGraph[Any, Any, Any, Any], schema: type) -> frozenset[str]:
    """The keys of one of the graph's schemas, even those whose type has no JSON Schema."""
    return frozenset(graph.builder.schemas[schema])


def state_keys(graph: _Graph) -> list[str]:
    """The channels that hold state, as opposed to those that schedule nodes."""
    return list(graph.stream_channels_list)


def tools_of(graph: object) -> dict[str, Any]:
    """The tools of a graph's own `ToolNode`s, by name. A remote subgraph shows none."""
    tools: dict[str, Any] = {}
    for node in getattr(graph, "nodes", {}).values():
        for name, tool in getattr(node.bound, "tools_by_name", {}).items():
            tools.setdefault(name, tool)
    return tools


def is_plain_tool_node(graph: _Graph, node: str) -> bool:
    """Whether a node only executes tools, with no middleware that might act in their place."""
    bound = getattr(graph.nodes.get(node), "bound", None)
    return type(bound) is ToolNode and not wraps_tool_calls(bound)


def wraps_tool_calls(node: ToolNode) -> bool:
    """Whether middleware stands between the node and its tools, and may bring others."""
    return bool(node._wrap_tool_call or node._awrap_tool_call)


def task_name(function: Any) -> str | None:
    """The name under which a `@task` runs. Its class is private. None for any other object."""
    return function.func.__name__ if type(function) is _TaskFunction else None


def visible_arguments(tool: BaseTool, given: Any) -> dict[str, Any]:
    """A tool's input without the state, the runtime and whatever else was injected."""
    return tool._filter_injected_args(given) if isinstance(given, dict) else {}


# Questions. `interrupt()` takes its answers from a scratchpad, by position.


def with_answers(config: RunnableConfig, answers: list[Any], interrupt: Callable[[], Any]) -> Any:
    """Call `interrupt` as if it were a task's first question, and the task had these answers."""
    where = config["configurable"]
    fresh = replace(
        where[_constants.CONFIG_KEY_SCRATCHPAD], resume=answers, interrupt_counter=lambda: 0
    )
    changed = {**where, _constants.CONFIG_KEY_SCRATCHPAD: fresh}
    token = var_child_runnable_config.set({**config, "configurable": changed})
    try:
        return interrupt()
    finally:
        var_child_runnable_config.reset(token)


def attempt_key(config: RunnableConfig) -> object:
    """Tells one execution of a task's code from the next, which asks its questions afresh."""
    scratchpad = config.get("configurable", {}).get(_constants.CONFIG_KEY_SCRATCHPAD)
    return scratchpad.interrupt_counter if scratchpad else None


def subgraph_counter(config: RunnableConfig) -> Callable[[], int] | None:
    """Numbers the graphs that a task invokes, for their namespaces. No config can name a number."""
    scratchpad = config.get("configurable", {}).get(_constants.CONFIG_KEY_SCRATCHPAD)
    return scratchpad.subgraph_counter if scratchpad else None


def set_subgraph_counter(config: RunnableConfig, counter: Callable[[], int]) -> None:
    """In place, though the object is frozen, since every config of the task shares it."""
    scratchpad = config["configurable"][_constants.CONFIG_KEY_SCRATCHPAD]
    object.__setattr__(scratchpad, "subgraph_counter", counter)


def question_id(task_path: str, number: int) -> str:
    """LangGraph's id for a task's question, counted from 0. Stored approvals have these ids."""
    return Interrupt.from_ns(None, f"{task_path}|{number}" if number else task_path).id


# The stream.

RETURN = "__return__"
"""The key of a `@task`'s result in the `tasks` stream, where its messages are looked for."""

SEVERAL_WRITES = "$writes"
"""Wraps the values of a key that one task wrote more than once."""

CACHED = "__metadata__"
"""Marks an update that came from the node cache. The `tasks` stream reports no end for it."""

model_call_key: Callable[[Mapping[str, Any]], int] = id
"""Tells model calls apart by their metadata, which is one object for a callback and all chunks.

The `messages` stream has no run id, and a provider may change a message's id between chunks.
"""


def is_called(task: Mapping[str, Any]) -> bool:
    """Whether the `tasks` stream announces a `@task`. Only its input tells that from a `Send`."""
    given = task["input"]
    return type(given) is tuple and [*map(type, given)] == [tuple, dict]


def is_error_handler(node: str) -> bool:
    """Whether the node is an `error_handler`, whose start the `tasks` stream leaves out."""
    return node.startswith(("__error_handler__", "__default_error_handler__"))


def divert_messages(
    config: RunnableConfig, receiver: Callable[[Any], None]
) -> Callable[[Any], None] | None:
    """Send the `messages` stream to `receiver`, and return the way into LangGraph's queue.

    `config` is a node's. No option avoids that queue, which is a third of a token's cost.
    """
    handlers = getattr(config.get("callbacks"), "handlers", ())
    found = [each for each in handlers if isinstance(each, StreamMessagesHandler)]
    if len(found) != 1:  # A second one belongs to a node that streams its own subgraph.
        return None
    enqueue = found[0].stream
    found[0].stream = receiver
    return enqueue


# `create_agent`. Nothing public tells its middleware's work from the agent's own.

AGENT_MODEL_NODE = "model"
"""The node in which the agent calls its model, and `wrap_model_call` middleware runs."""


def is_agent(graph: _Graph) -> bool:
    """Whether `create_agent` made the graph, whose schemas are then not its author's choice."""
    metadata = (graph.config or {}).get("metadata", {})
    return metadata.get("ls_integration") == "langchain_create_agent"


def is_middleware(node: str) -> bool:
    """Whether `create_agent` made this node for a middleware's hook. Only its name says."""
    return node.endswith((".before_agent", ".before_model", ".after_model", ".after_agent"))


def sent_call_id(given: Any) -> str | None:
    """The call in a task's input, if the agent sent it just one. Releases differ in the form."""
    match given:
        case [{"type": "tool_call", "id": str(call_id)}] | {"tool_call": {"id": str(call_id)}}:
            return call_id
    return None


def is_marked_internal(metadata: Mapping[str, Any]) -> bool:
    """Whether middleware marked a model call as its own, as it may before LangChain 1.8."""
    return "lc_internal_call" in metadata


def asks_for_structured_output(options: Mapping[str, Any]) -> bool:
    """Whether a model call, by its callback's `options`, will give JSON that is no answer."""
    return "ls_structured_output_format" in options


def called_by_middleware() -> bool:
    """In a model's callback: whether a `wrap_model_call` hook made this call, not the agent.

    Both calls have the same config and the same parent run, so only the stack differs.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name.startswith("_execute_model_"):
            return False
        if "wrap_model_call" in frame.f_code.co_qualname:
            return True
    return False


def offered_tools() -> list[Any] | None:
    """In a model's callback: the tools of the agent's request, as middleware has left it.

    The callback has them only in the provider's own form, and only if the model passes them on.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name.startswith("_execute_model_"):
            return getattr(frame.f_locals.get("request"), "tools", None)
    return None


# PostgreSQL. Its package is an extra, so nothing of it is imported at the top.


def drop_saver_lock(saver: Any) -> None:
    """Older savers hold one lock for every query, even on a pool, which would queue all legs."""
    saver.lock = nullcontext()


def stop_store_batching(store: Any) -> None:
    """End the task that a store starts for methods that Runwire never calls. It has no `close`."""
    if store._task:
        store._task.cancel()


def vector_migrations(instead_of_index: str) -> tuple[Any, ...]:
    """The store's steps that set up vectors, with this SQL for the one that builds an index.

    An option can leave that index out, but none lets the column hold vectors of any length.
    """
    from langgraph.store.postgres.base import VECTOR_MIGRATIONS, Migration

    return (*VECTOR_MIGRATIONS[:2], Migration(instead_of_index))


# The SDK, which leaves these to LangGraph's own server.


def new_server_runtime(
    purpose: AccessContext, user: Any, store: Any, context: Any
) -> ServerRuntime[Any]:
    """`ServerRuntime` is a union of two private classes."""
    if purpose == "threads.create_run":
        return _ExecutionRuntime(access_context=purpose, user=user, store=store, context=context)
    return _ReadRuntime(access_context=purpose, user=user, store=store)


def unconnected_transports(get_client: Callable[..., Any]) -> Iterable[Any]:
    """The transports of clients that the SDK's `get_client` made before there was a server."""
    transports: Iterable[Any] = get_client.__globals__.get("_registered_transports", ())
    return transports


# What `backports.py` replaces and reads. It does so only in releases that are out already.

NO_WRITES: str = _constants.NO_WRITES
"""The write by which a task that returned nothing counts as finished."""

_BACKPORTED: Mapping[str, Callable[[], tuple[object, str]]] = {
    "run_task": lambda: (_runner, "arun_with_retry"),
    "commit_task": lambda: (_runner.PregelRunner, "commit"),
    "read_state": lambda: (Pregel, "_aprepare_state_snapshot"),
    "begin_loop": lambda: (_loop.PregelLoop, "__init__"),
    "put_writes": lambda: (_loop.PregelLoop, "put_writes"),
    "report_tool_error": lambda: (_tools.StreamToolCallHandler, "_error"),
}


def backported(part: str) -> tuple[object, str]:
    """The owner and the name of a function. It is looked up late: a new release may lack it."""
    return _BACKPORTED[part]()


def replay_only_if_asked(loop: Any) -> None:
    """Let a new loop count as a replay only if it, or its parent, was given a checkpoint."""
    names_checkpoint = loop.checkpoint_config["configurable"].get("checkpoint_id")
    parent_replays = loop.config["configurable"].get(_constants.CONFIG_KEY_REPLAY_STATE)
    loop.is_replaying = bool(names_checkpoint or parent_replays)


def forget_tool_call(handler: Any, run_id: UUID) -> None:
    """End a call in the handler of the `tools` stream, without an event."""
    call = handler._run_to_call.pop(run_id, None)
    if call:
        handler._reset_writer(call[-1])
