"""Asking a server for threads, and waiting for its index."""

from runwire.store.search import volumes
from runwire.transports.requests import SERVER
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel
from tests.support.waiting import eventually

CHAT = {"chat": chat_graph(ScriptedModel("Noted."))}


async def found(wire, query, **more):
    page = await wire.ask("list_threads", query=query, **more)
    return [thread["thread_id"] for thread in page["items"]]


async def indexed(server):
    """Wait until the background has nothing left to do, without a search to hurry it."""

    def is_done(sql):
        if sql.exec_driver_sql("SELECT count(*) FROM runwire_unindexed").scalar():
            return False
        return sql.dialect.name != "sqlite" or not volumes.unfilled(sql)

    await eventually(lambda: server.app[SERVER].database.read(is_done), "the index")
