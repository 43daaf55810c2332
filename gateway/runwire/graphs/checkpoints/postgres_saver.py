"""LangGraph's PostgreSQL checkpointer, made to keep every value that its SQLite one does.

It writes a state's strings and numbers into a JSONB column, which refuses NUL, lone surrogates,
NaN and infinity, and gives a large float back as an integer. Other values go to a table of blobs.
"""

import re
from collections.abc import Collection

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg_pool import AsyncConnectionPool

from runwire.graphs.checkpoints.blobs import with_blobs
from runwire.graphs.checkpoints.headers import Header

_NOT_IN_JSONB = re.compile("[\0\ud800-\udfff]")
_HEADERS = """
    SELECT checkpoint_id, metadata, checkpoint_ns, parent_checkpoint_id FROM checkpoints
    WHERE thread_id = %(thread_id)s AND (%(before)s::text IS NULL OR checkpoint_id < %(before)s)
    ORDER BY checkpoint_id DESC LIMIT %(limit)s
"""
# A value goes if only these checkpoints have it. One that none has may be a run's newest.
_ERASE = """
    WITH doomed (ns, id) AS (
        SELECT * FROM unnest(%(nss)s::text[], %(ids)s::text[])
    ), writes AS (
        DELETE FROM checkpoint_writes
        WHERE thread_id = %(thread_id)s AND (checkpoint_ns, checkpoint_id) IN (TABLE doomed)
    ), states AS (
        DELETE FROM checkpoints
        WHERE thread_id = %(thread_id)s AND (checkpoint_ns, checkpoint_id) IN (TABLE doomed)
    )
    DELETE FROM checkpoint_blobs
    WHERE thread_id = %(thread_id)s AND (checkpoint_ns, channel, version) IN (
        SELECT checkpoint_ns, held.key, held.value
        FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions') AS held
        WHERE thread_id = %(thread_id)s GROUP BY 1, 2, 3
        HAVING bool_and((checkpoint_ns, checkpoint_id) IN (TABLE doomed))
    )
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
        return [Header(*row.values()) for row in rows]

    async def erase(self, thread_id: str, doomed: Collection[Header]) -> None:
        assert isinstance(self.conn, AsyncConnectionPool)
        places = {"nss": [each.ns for each in doomed], "ids": [each.id for each in doomed]}
        async with self.conn.connection() as connection:
            await connection.execute(_ERASE, {"thread_id": thread_id, **places})

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saver, guarded, versions = with_blobs(self, checkpoint, new_versions, _is_not_for_jsonb)
        return await AsyncPostgresSaver.aput(saver, config, guarded, metadata, versions)
