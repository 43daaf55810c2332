"""LangGraph's PostgreSQL checkpointer, made to keep every value that its SQLite one does.

It writes a state's strings and numbers into a JSONB column, which refuses NUL, lone surrogates,
NaN and infinity, and gives a large float back as an integer. Other values go to a table of blobs.
"""

import re

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg_pool import AsyncConnectionPool

from runwire.graphs.checkpoints.blobs import with_blobs
from runwire.graphs.checkpoints.headers import Header

_NOT_IN_JSONB = re.compile("[\0\ud800-\udfff]")
_HEADERS = """
    SELECT checkpoint_id, metadata FROM checkpoints
    WHERE thread_id = %(thread_id)s AND (%(before)s::text IS NULL OR checkpoint_id < %(before)s)
    ORDER BY checkpoint_id DESC LIMIT %(limit)s
"""


def _is_not_for_jsonb(value: object) -> bool:
    if isinstance(value, str):
        return bool(_NOT_IN_JSONB.search(value))
    # From 1e16 on, a float is written with an exponent. NaN fails the comparison too.
    return isinstance(value, float) and not abs(value) < 1e16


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
        saver, guarded, versions = with_blobs(self, checkpoint, new_versions, _is_not_for_jsonb)
        return await AsyncPostgresSaver.aput(saver, config, guarded, metadata, versions)
