"""The bare graph, in a process of its own, with Runwire's checkpointer, loop and collector."""

import sys
import time
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from copy import copy
from typing import Any
from uuid import uuid4

import orjson
import psutil
import uvloop

from benchmarks.databases import Database
from benchmarks.processes import PYTHON, ROOT, cpu_seconds, running
from benchmarks.workloads import Figures, WrongResult, drive_all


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


async def measure(
    database: Database, names: list[str], scale: float = 1, *, stock: bool = False
) -> dict[str, Figures]:
    """`stock` takes LangGraph's AsyncSqliteSaver as it comes, as a graph on its own would."""
    stock_file = str(database.folder / "stock.db") if stock else None
    task = [database.url, [each.pid for each in database.server], names, scale, stock_file]
    async with running([PYTHON, "-m", __name__, orjson.dumps(task).decode()], ROOT, PIPE) as child:
        output, _ = await child.communicate()
    if child.returncode:
        raise WrongResult(f"the bare graph failed:\n{output.decode()[-3000:]}")
    return dict(orjson.loads(output.splitlines()[-1]))


async def _main(
    database: str, pids: list[int], names: list[str], scale: float, stock_file: str | None
) -> None:
    # Only the child needs these, and they take seconds to import.
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    from benchmarks.graphs import chat
    from runwire import Settings
    from runwire.cli.process import tune_interpreter
    from runwire.graphs.checkpoints import open_persistence

    async with AsyncExitStack() as stack:
        graph = copy(chat)
        if stock_file:
            saver = AsyncSqliteSaver.from_conn_string(stock_file)
            graph.checkpointer = await stack.enter_async_context(saver)
        else:
            ours = await stack.enter_async_context(open_persistence(Settings(database=database)))
            graph.checkpointer = ours.saver
            graph.store = ours.store
        tune_interpreter()
        figures = await drive_all(Bare(graph, [*map(psutil.Process, pids)]), names, scale)
    print(orjson.dumps(figures).decode())


if __name__ == "__main__":
    uvloop.run(_main(*orjson.loads(sys.argv[1])))
