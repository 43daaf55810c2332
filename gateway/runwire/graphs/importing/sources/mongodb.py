"""LangGraph's stock checkpointer for MongoDB. Its own class would create indexes."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from pymongo import MongoClient
from pymongo.database import Database
from pymongo.errors import ConnectionFailure

from runwire.errors import StartupError
from runwire.graphs.checkpoints.mongodb import connection_options
from runwire.graphs.checkpoints.moving.stock_reading import Serialized, StockWrite
from runwire.graphs.importing.sources.source import (
    Saved,
    Source,
    SourceThread,
    Unfit,
    revived,
    revived_writes,
)
from runwire.graphs.loading.factories import Graph

_DEFAULT_DATABASE = "checkpointing_db"
_AT_ONCE = 20


class _Collections:
    away: tuple[type[Exception], ...] = (ConnectionFailure,)

    def __init__(self, database: Database[dict[str, Any]], serde: SerializerProtocol) -> None:
        if "checkpoints" not in database.list_collection_names():
            raise StartupError(
                f'The MongoDB database {database.name!r} has no collection "checkpoints". Put the '
                "checkpointer's database in the URL's path."
            )
        self._checkpoints = database["checkpoints"]
        self._writes = database["checkpoint_writes"]
        self._serde = serde
        found = self._checkpoints.aggregate([{"$group": {"_id": "$thread_id"}}])
        self.thread_ids: list[str] = sorted(each["_id"] for each in found)

    @asynccontextmanager
    async def open(self, thread_id: str) -> AsyncIterator[SourceThread]:
        root = {"thread_id": thread_id, "checkpoint_ns": ""}
        first = self._checkpoints.find_one(root, ["metadata"], sort=[("checkpoint_id", 1)])
        recorded = self._metadata(first["metadata"]) if first else {}
        version = self._version(thread_id)
        yield SourceThread(version, partial(self._every, thread_id, version), recorded)

    def _version(self, thread_id: str) -> str:
        """As `StockReader.version`."""
        sums = {"_id": None, "last": {"$max": "$checkpoint_id"}, "count": {"$sum": 1}}
        size = {"size": {"$sum": {"$binarySize": "$value"}}}
        pipeline: list[dict[str, Any]] = [
            {"$match": {"thread_id": thread_id}},
            {"$group": sums | size},
        ]
        return str([[*each.aggregate(pipeline)] for each in (self._checkpoints, self._writes)])

    async def _every(self, thread_id: str, version: str, graph: Graph) -> AsyncIterator[Saved]:
        for found in self._checkpoints.find({"thread_id": thread_id}, batch_size=_AT_ONCE):
            where = {key: found[key] for key in ("thread_id", "checkpoint_ns", "checkpoint_id")}
            yield Saved(
                found["checkpoint_ns"],
                found.get("parent_checkpoint_id"),
                revived(self._serde, Serialized(found["type"], found["checkpoint"])),
                self._metadata(found["metadata"]),
                revived_writes(self._serde, map(_as_write, self._writes.find(where))),
            )
        if self._version(thread_id) != version:
            raise Unfit("It changed while it was read. Import again.")

    def _metadata(self, stored: Any) -> Any:
        """Each value in it is serialized by itself."""
        if isinstance(stored, dict):
            return {key: self._metadata(value) for key, value in stored.items()}
        return revived(self._serde, Serialized(*stored))


def _as_write(found: Mapping[str, Any]) -> StockWrite:
    value = Serialized(found["type"], found["value"])
    path = found.get("task_path", "")
    return StockWrite(found["task_id"], path, found["idx"], found["channel"], value)


@asynccontextmanager
async def open_mongodb(url: str, serde: SerializerProtocol) -> AsyncIterator[Source]:
    with MongoClient[dict[str, Any]](url, **connection_options(url)) as client:
        yield _Collections(client.get_default_database(_DEFAULT_DATABASE), serde)
