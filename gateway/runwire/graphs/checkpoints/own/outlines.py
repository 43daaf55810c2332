"""What a page of history says of each checkpoint, read without its state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from langgraph.channels import BaseChannel, EphemeralValue, LastValue
from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.checkpoint.serde.types import RESUME
from langgraph.pregel import Pregel

from runwire.graphs.checkpoints.own.parts import Node, digests_in
from runwire.graphs.checkpoints.own.record import Record
from runwire.graphs.checkpoints.own.saver import Saver
from runwire.graphs.checkpoints.task_attempts import UPDATE_TASK
from runwire.graphs.langgraph_private import NULL_TASK_ID
from runwire.graphs.messages import as_message
from runwire.store import states

_Graph = Pregel[Any, Any, Any, Any]


@dataclass(frozen=True)
class Outline:
    parent_id: str | None
    created_at: str
    metadata: CheckpointMetadata
    next: list[str]
    message_count: int
    last_messages: list[Any]
    """The last of its messages, after some of those before it."""


async def outlines(
    saver: Saver, graph: _Graph, thread_id: str, ids: Sequence[str]
) -> dict[str, Outline]:
    """By id. One is left out if only its state can tell.

    That is so if `messages` is a `DeltaChannel`, or if an update is attached to the checkpoint.
    """
    parts = saver.parts_of(thread_id)
    rows = await saver.database.read(partial(states.get_many, thread_id=thread_id, ids=ids))
    updated = await saver.database.read(
        partial(
            states.with_writes_by,
            thread_id=thread_id,
            ids=ids,
            tasks=(NULL_TASK_ID, UPDATE_TASK),
            but=RESUME,
        )
    )
    records = {row: Record(*parts.decoded(row.body)) for row in rows if row.id not in updated}
    records = {row: record for row, record in records.items() if _tells_all(record, graph)}
    nodes = [
        node
        for record in records.values()
        for node in (*record.last_messages, *_barriers(record, graph).values())
    ]
    found = await saver.database.read(
        partial(states.parts, thread_id=thread_id, digests={*digests_in(nodes)})
    )
    revived: dict[str, Any] = {}

    def join(node: Node) -> Any:
        """Neighbouring checkpoints end with the same messages."""
        if not isinstance(node, str):
            return parts.join(node, found)
        if node not in revived:
            revived[node] = parts.join(node, found)
        return revived[node]

    return {
        row.id: Outline(
            row.parent_id,
            record.checkpoint["ts"],
            record.metadata,
            _due(record, graph, {name: join(n) for name, n in _barriers(record, graph).items()}),
            record.message_count or 0,
            [join(node) for node in record.last_messages],
        )
        for row, record in records.items()
        if all(as_message(join(node)) is not None for node in record.last_messages)
    }


def _tells_all(record: Record, graph: _Graph) -> bool:
    shown = graph.stream_channels_asis
    is_one_value = isinstance(shown, str) and shown in record.values  # As an entrypoint's result.
    if record.whole or is_one_value:
        return False
    has_messages = "messages" in record.checkpoint["channel_versions"]
    is_counted = record.message_count is not None or not has_messages
    return is_counted and record.sends is not None


def _barriers(record: Record, graph: _Graph) -> dict[str, Node]:
    """The channels that trigger a node or not according to their value, such as those of a join."""
    return {
        name: node
        for name, node in record.values.items()
        if name in graph.trigger_to_nodes
        and type(graph.channels[name]) not in (EphemeralValue, LastValue)
    }


def _due(record: Record, graph: _Graph, barriers: Mapping[str, Any]) -> list[str]:
    """The nodes that have been sent a task, and those with a trigger that they have not seen."""
    versions = record.checkpoint["channel_versions"]

    def fires(name: str, seen: Mapping[str, Any]) -> bool:
        if name not in record.values or (name in seen and versions[name] <= seen[name]):
            return False
        channel = graph.channels[name]
        if name in barriers and isinstance(channel, BaseChannel):
            return channel.from_checkpoint(barriers[name]).is_available()
        return True

    triggered = [
        name
        for name, node in graph.nodes.items()
        if any(
            fires(each, record.checkpoint["versions_seen"].get(name, {})) for each in node.triggers
        )
    ]
    return [name for name in record.sends or () if name in graph.nodes] + triggered
