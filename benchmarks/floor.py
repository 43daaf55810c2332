"""The bare graph, in a process of its own, with Runwire's checkpointer, loop and collector."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from copy import copy
from typing import Any
from uuid import uuid4

import orjson
import psutil
import uvloop

from benchmarks.databases import Database
from benchmarks.processes import PYTHON, ROOT, cpu_seconds
from benchmarks.workloads import Figures, drive_all


class Bare:
    def __init__(self, graph: Any, database_server: list[psutil.Process]) -> None:
        self._graph = graph
        self._database_server = database_server

    async def stream(self, prompt: str) -> AsyncIterator[str]:
        parts = self._graph.astream(
            {"messages": [("user", prompt)]},
            {"configurable": {"thread_id": str(uuid4())}},
            stream_mode="messages",
            durability="sync",
            version="v2",
        )
        async for part in parts:
            if text := part["data"][0].content:
                yield text

    def cpu(self) -> float:
        return time.process_time() + cpu_seconds(self._database_server)


async def measure(database: Database, names: list[str]) -> dict[str, Figures]:
    task = orjson.dumps([database.url, [each.pid for each in database.server], names])
    child = await asyncio.create_subprocess_exec(
        PYTHON, "-m", __name__, task, cwd=ROOT, stdout=asyncio.subprocess.PIPE
    )
    return dict(orjson.loads((await child.communicate())[0]))


async def _main(database: str, pids: list[int], names: list[str]) -> None:
    from benchmarks.graphs import chat
    from runwire import Settings
    from runwire.cli.process import tune_collector
    from runwire.graphs.persistence import open_persistence

    async with open_persistence(Settings(database=database)) as persistence:
        graph = copy(chat)
        graph.checkpointer, graph.store = persistence.saver, persistence.store
        tune_collector()
        print(orjson.dumps(await drive_all(Bare(graph, [*map(psutil.Process, pids)]), names)).decode())


if __name__ == "__main__":
    uvloop.run(_main(*orjson.loads(sys.argv[1])))
