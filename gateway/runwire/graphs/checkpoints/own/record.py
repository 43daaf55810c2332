"""What the row of a checkpoint holds. That is enough for a page of history, with no state."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.types import TASKS
from langgraph.types import Send

from runwire.graphs.checkpoints.own.parts import Node, Parts

_LAST_SPOKEN = 3
_LOOK_BACK = 200


class Record(NamedTuple):
    """Stored as a list, so fields can only be added, at the end and with a default."""

    checkpoint: dict[str, Any]
    """All but its values."""
    metadata: CheckpointMetadata
    values: dict[str, Node]
    sends: list[str] | None
    """The nodes that have been sent a task, if that is known."""
    message_count: int | None
    """None unless `messages` is a list."""
    last_messages: list[Node]
    """The last, and the few before it that have something to show. Only for the root graph."""
    whole: tuple[str, bytes] | None = None
    """A moved checkpoint that could not be taken apart, as its serializer wrote it.

    Of the other fields, only `metadata` is then filled.
    """


def record_of(
    checkpoint: Checkpoint, metadata: CheckpointMetadata, parts: Parts, *, is_root: bool
) -> Record:
    values = checkpoint["channel_values"]
    messages = values.get("messages")
    is_list = isinstance(messages, list)
    return Record(
        {key: value for key, value in checkpoint.items() if key != "channel_values"},
        metadata,
        {channel: parts.split(value) for channel, value in values.items()},
        _targets(values),
        len(messages) if isinstance(messages, list) else None,
        [parts.split(each, depth=1) for each in _last(messages)] if is_list and is_root else [],
    )


def _targets(values: Mapping[str, Any]) -> list[str] | None:
    sends = values.get(TASKS) or []
    return [each.node for each in sends] if all(isinstance(e, Send) for e in sends) else None


def _last(messages: Any) -> list[Any]:
    earlier = reversed(messages[-_LOOK_BACK:-1])
    spoken = (m for m in earlier if getattr(m, "type", "") != "tool" and getattr(m, "content", "?"))
    return [*reversed([*islice(spoken, _LAST_SPOKEN)]), *messages[-1:]]
