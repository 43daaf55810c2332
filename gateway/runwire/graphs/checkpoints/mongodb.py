"""Checkpoints in MongoDB."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.store.mongodb import MongoDBStore
from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, WriteConcernError

from runwire.errors import StartupError
from runwire.graphs.checkpoints.backend import Persistence
from runwire.graphs.checkpoints.headers import Header
from runwire.graphs.storage import Storage


class MongoSaver(MongoDBSaver):
    async def erase(self, thread_id: str, doomed: Collection[Header]) -> None:
        def erase_each() -> None:
            for header in doomed:
                where = {
                    "thread_id": thread_id,
                    "checkpoint_ns": header.ns,
                    "checkpoint_id": header.id,
                }
                self.writes_collection.delete_many(where)
                self.checkpoint_collection.delete_many(where)

        await asyncio.to_thread(erase_each)


@asynccontextmanager
async def open_mongodb(url: str, storage: Storage) -> AsyncIterator[Persistence]:
    if storage.embedder or storage.store_ttl:
        raise StartupError(
            f'Runwire has no "store.{"index" if storage.embedder else "ttl"}" on MongoDB. Remove '
            "that key, or keep the store with the database: in place of --checkpointer, set "
            '"checkpointer": {"backend": "mongo"} in langgraph.json, and MONGODB_URI.'
        )
    client = await asyncio.to_thread(MongoClient[dict[str, Any]], url, **connection_options(url))
    try:
        yield await asyncio.to_thread(_set_up, client)
    finally:
        await asyncio.to_thread(client.close)


def connection_options(url: str) -> dict[str, Any]:
    """The driver blocks, and by default it waits 30 seconds for a server that is not there."""
    patient = "serverselectiontimeoutms" in urlsplit(url).query.lower()
    return {} if patient else {"serverSelectionTimeoutMS": 5000}


def _set_up(client: MongoClient[dict[str, Any]]) -> Persistence:
    database = client.get_default_database("runwire")
    return Persistence(
        MongoSaver(client, database.name),
        MongoDBStore(database["store"]),
        transient=(ConnectionFailure, WriteConcernError),
        checks={"checkpointer": partial(asyncio.to_thread, client.admin.command, "ping")},
    )
