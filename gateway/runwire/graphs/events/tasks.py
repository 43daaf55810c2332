"""The tasks of a leg, and what its callbacks saw of them that LangGraph's stream leaves out."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage

Emit = Callable[[str, Mapping[str, Any]], None]
Ns = tuple[str, ...]
"""The path to a subgraph, as in `("outer:id", "inner:id")`. The root graph's is empty."""


@dataclass(slots=True)
class Task:
    """One execution of a node."""

    id: str
    node: str
    ns: Ns
    given: Sequence[Any] = ()
    """The items of its input's `messages`."""
    attempt: int = 1
    hidden: bool = False
    """Whether the policy keeps its messages on the server."""
    in_tool: bool = False
    """Whether it belongs to a graph that a tool runs, whose messages are the tool's own affair."""
    called_by: str | None = None
    """For a `@task`, the id of the node or entrypoint that it runs for, if that is known."""

    @property
    def segment(self) -> str:
        """How it appears in the path of what runs inside it."""
        return f"{self.node}:{self.id}"

    def origin(self) -> dict[str, Any]:
        """The fields that say where an item came from."""
        return {"node": self.node, "task_id": self.id, **path(self.ns)}


@dataclass(slots=True)
class NodeStart:
    """A task's code has begun to run."""

    given: list[Any]
    """A copy of its input's `messages`, since a node may change that list in place."""
    in_tool: bool
    call_id: str | None = None
    """The one tool call that it was sent, as an agent's `tools` tasks are."""
    has_asked: bool = False
    """Whether it has stopped at a question."""
    metadata: list[Mapping[str, Any]] = field(default_factory=list)
    """The very objects that the `messages` stream attaches to what the node returns."""
    at: float = field(default_factory=time.time)


@dataclass(slots=True)
class ModelCall:
    """One call of a model. `metadata` is the very object that comes with each of its chunks."""

    metadata: Mapping[str, Any]
    internal: bool = False
    """Whether a tool or middleware made it, or it asks for structured output."""
    attempt: int = 1
    """Above 1 when a retry policy is running its node again."""
    result: AIMessage | None = None
    """Its whole reply, once it has succeeded."""


@dataclass
class Observed:
    """Written by callbacks, on any thread, before the parts of the stream that they concern."""

    starts: dict[str, NodeStart] = field(default_factory=dict)
    """By task id, until the task finishes or asks."""
    model_calls: dict[int, ModelCall] = field(default_factory=dict)


def path(ns: Sequence[str]) -> dict[str, list[str]]:
    return {"ns": list(ns)} if ns else {}


def segments(joined: str) -> Ns:
    """Split a path such as `outer:id|inner:id`."""
    return tuple(joined.split("|")) if joined else ()


def node_names(joined: Sequence[str]) -> list[str]:
    return [segment.partition(":")[0] for segment in joined]


def is_within(inner: Ns, outer: Ns) -> bool:
    """Whether `inner` is `outer`, or lies inside it."""
    return inner[: len(outer)] == outer


def task_id_in(segment: str) -> str:
    """The task id at the end of a path such as `outer:id|inner:id`."""
    return segment.rpartition(":")[2]
