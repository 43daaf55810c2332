"""Making a checkpointer put a string or a number through its serializer.

LangGraph's PostgreSQL checkpointer does that only with a state's other values, which go to a table
of blobs. Strings and numbers it writes as they are into a JSONB column, past any cipher.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver, ChannelVersions, Checkpoint
from langgraph.checkpoint.serde.base import SerializerProtocol

from runwire.graphs.serializers import with_serializer

_Saver = TypeVar("_Saver", bound=BaseCheckpointSaver[Any])


class _Blob:
    """Makes a scalar look like any other value. No serializer but the one below can write it."""

    def __init__(self, value: object) -> None:
        self.value = value


@dataclass(frozen=True)
class _BlobSerializer:
    """Stores a `_Blob` as the scalar inside it, whether alone or in its whole checkpoint."""

    serde: SerializerProtocol

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        values = obj.get("channel_values") if type(obj) is dict else None
        if type(values) is dict:
            obj = obj | {"channel_values": {key: _bare(each) for key, each in values.items()}}
        return self.serde.dumps_typed(_bare(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self.serde.loads_typed(data)


def is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float)


def with_blobs(
    saver: _Saver,
    checkpoint: Checkpoint,
    new_versions: ChannelVersions,
    must_be_blob: Callable[[object], bool],
) -> tuple[_Saver, Checkpoint, ChannelVersions]:
    """What to call `aput` on and with, so that those values are serialised."""
    values = checkpoint["channel_values"]
    blobs = {key: _Blob(value) for key, value in values.items() if must_be_blob(value)}
    if not blobs:
        return saver, checkpoint, new_versions
    # One that has not changed may have been in JSONB until now, and so have no blob yet.
    versions = {key: each for key, each in checkpoint["channel_versions"].items() if key in blobs}
    # Only a copy gets the wrapper, through which LangGraph could not apply its allowlist.
    writer = with_serializer(saver, _BlobSerializer)
    return writer, {**checkpoint, "channel_values": values | blobs}, versions | new_versions


def _bare(value: object) -> object:
    return value.value if isinstance(value, _Blob) else value
