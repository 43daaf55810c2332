"""LangGraph's PostgreSQL checkpointer, made to keep every value that its SQLite one does.

It writes a state's strings and numbers into a JSONB column, which refuses NUL, lone surrogates,
NaN and infinity, and gives a large float back as an integer. Other values go to a table of blobs.
"""

import re
from copy import copy
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from psycopg_pool import AsyncConnectionPool

from runwire.graphs.checkpoints.headers import Header

_NOT_IN_JSONB = re.compile("[\0\ud800-\udfff]")
_HEADERS = """
    SELECT checkpoint_id, metadata FROM checkpoints
    WHERE thread_id = %(thread_id)s AND (%(before)s::text IS NULL OR checkpoint_id < %(before)s)
    ORDER BY checkpoint_id DESC LIMIT %(limit)s
"""


@dataclass(frozen=True)
class _Blob:
    """Makes a scalar look like any other value, until it is serialised."""

    value: object


@dataclass
class _BlobSerializer:
    """Stores a `_Blob` as the scalar inside it."""

    serde: SerializerProtocol

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self.serde.dumps_typed(obj.value if isinstance(obj, _Blob) else obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self.serde.loads_typed(data)


def _guarded(value: object) -> object:
    if isinstance(value, str) and _NOT_IN_JSONB.search(value):
        return _Blob(value)
    # From 1e16 on, a float is written with an exponent. NaN fails the comparison too.
    if isinstance(value, float) and not abs(value) < 1e16:
        return _Blob(value)
    return value


class PostgresSaver(AsyncPostgresSaver):
    async def headers(self, thread_id: str, before: str | None, limit: int) -> list[Header]:
        assert isinstance(self.conn, AsyncConnectionPool)
        values = {"thread_id": thread_id, "before": before, "limit": limit}
        async with self.conn.connection() as connection:
            rows = await (await connection.execute(_HEADERS, values)).fetchall()
        return [Header(row["checkpoint_id"], row["metadata"]) for row in rows]

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        values = {key: _guarded(value) for key, value in checkpoint["channel_values"].items()}
        guarded: Checkpoint = {**checkpoint, "channel_values": values}
        # Only a copy gets the wrapper, through which LangGraph could not apply its allowlist.
        saver = copy(self)
        saver.serde = _BlobSerializer(self.serde)
        return await AsyncPostgresSaver.aput(saver, config, guarded, metadata, new_versions)
