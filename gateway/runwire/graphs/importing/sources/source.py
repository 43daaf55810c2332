"""What every source provides."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.base import SerializerProtocol

from runwire.graphs.checkpoints.moving.stock_reading import Serialized, StockWrite
from runwire.graphs.loading.factories import Graph
from runwire.graphs.revival.classes import Refused
from runwire.graphs.serializers import AES_KEY
from runwire.store.keyring import KeyMissing


class Unfit(Exception):
    """A thread cannot be imported. The message says why, and what would help."""


class TaskWrites(NamedTuple):
    task_id: str
    task_path: str
    writes: Sequence[tuple[str, Any]]


class Saved(NamedTuple):
    """A checkpoint, with what its tasks wrote."""

    ns: str
    parent_id: str | None
    checkpoint: Checkpoint
    metadata: Mapping[str, Any]
    tasks: Sequence[TaskWrites]


@dataclass
class SourceThread:
    version: str
    """Changes whenever the thread does."""
    checkpoints: Callable[[Graph], AsyncIterator[Saved]]
    """Gives all of them, in any order."""
    recorded: Mapping[str, Any]
    """The metadata of its first checkpoint, which may hold any secret of that run's config."""
    metadata: dict[str, Any] = field(default_factory=dict)
    created_at: float | None = None
    updated_at: float | None = None
    can_go_on: bool = True
    """Whether the step that is due can be taken from these checkpoints. Ask after reading them."""
    notes: list[str] = field(default_factory=list)
    """What could not be brought."""


class Source(Protocol):
    thread_ids: list[str]
    away: tuple[type[Exception], ...]
    """The errors that mean that no thread can be read now."""

    def open(self, thread_id: str) -> AbstractAsyncContextManager[SourceThread]: ...


def revived(serde: SerializerProtocol, stored: Serialized) -> Any:
    """`serde` is the graph's, which runs no code that a value names."""
    try:
        return serde.loads_typed(stored)
    except KeyMissing:
        raise Unfit(f"It is encrypted. Give the graph its {AES_KEY} or its serializer.") from None
    except Refused as error:
        raise Unfit(f"It is in a format that Runwire does not read: {error}.") from None
    except Exception as error:
        cause = "has another key, or is damaged" if "+" in stored.kind else "is damaged, or refused"
        raise Unfit(f"A stored value ({stored.kind:.40}) {cause}: {error!r:.200}") from None


def revived_writes(serde: SerializerProtocol, writes: Iterable[StockWrite]) -> list[TaskWrites]:
    """A task's error, question and answers stay apart from its result, which may be of a retry."""
    together: dict[tuple[str, str, int], list[tuple[str, Any]]] = {}
    for each in sorted(writes, key=lambda write: write.position):
        key = (each.task_id, each.task_path, min(each.position, 0))
        together.setdefault(key, []).append((each.channel, revived(serde, each.value)))
    return [TaskWrites(task_id, path, found) for (task_id, path, _), found in together.items()]
