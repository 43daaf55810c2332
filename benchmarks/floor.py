"""What a user has without Runwire: the bare graph on LangGraph's stock async checkpointer.

It runs in a process of its own, with Runwire's event loop and interpreter settings.
"""

import sys
import time
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy
from typing import Any
from uuid import uuid4

import orjson
import psutil
import uvloop

from benchmarks.databases import Database
from benchmarks.processes import PYTHON, ROOT, cpu_seconds, running
from benchmarks.workloads import WARM_UP, Figures, WrongResult, drive, drive_all, talk

_CONNECTIONS = 10
"""As many as a Runwire server has."""


class Bare:
    def __init__(self, graph: Any, database_server: list[psutil.Process]) -> None:
        self._graph = graph
        self._database_server = database_server

    async def stream(self, prompt: str, thread_id: str) -> AsyncIterator[str]:
        parts = self._graph.astream(
            {"messages": [("user", prompt)]},
            {"configurable": {"thread_id": thread_id}},
            stream_mode="messages",
            durability="sync" if self._graph.checkpointer else None,
            version="v2",
        )
        async for part in parts:
            if text := part["data"][0].content:
                yield text

    def cpu(self) -> float:
        return time.process_time() + self.database_cpu()

    def database_cpu(self) -> float:
        return cpu_seconds(self._database_server)

    async def seed(self, turns: int) -> str:
        """Return a thread with one real turn, and copies of its messages for the others."""
        thread_id = str(uuid4())
        await talk(self, thread_id, 1)
        config = {"configurable": {"thread_id": thread_id}}
        turn = (await self._graph.aget_state(config)).values["messages"]
        copies = [each.model_copy(update={"id": str(uuid4())}) for each in turn * (turns - 1)]
        await self._graph.aupdate_state(config, {"messages": copies}, as_node="answer")
        if len((await self._graph.aget_state(config)).values["messages"]) != 2 * turns:
            raise WrongResult(f"the thread was not seeded with {turns} turns")
        return thread_id


async def load(database: Database | None, scale: float) -> Figures:
    """Every workload. With no database, the graph has no checkpointer."""
    return await _in_child(database, scale=scale)


async def last_turns(database: Database, scale: float, earlier: int, last: int) -> Figures:
    """The turns that follow the `earlier` ones of a thread."""
    return await _in_child(database, scale=scale, turns=[earlier, last])


async def _in_child(database: Database | None, **task: Any) -> Figures:
    if database:
        task |= {"url": database.url, "pids": [each.pid for each in database.server]}
    async with running([PYTHON, "-m", __name__, orjson.dumps(task).decode()], ROOT, PIPE) as child:
        output, _ = await child.communicate()
    if child.returncode:
        raise WrongResult(f"the bare graph failed:\n{output.decode()[-3000:]}")
    return dict(orjson.loads(output.splitlines()[-1]))


@asynccontextmanager
async def _stock_saver(url: str | None) -> AsyncIterator[Any]:
    """Only the child needs these imports, and they take seconds."""
    if url is None:
        yield None
    elif url.startswith("sqlite"):
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        async with AsyncSqliteSaver.from_conn_string(url.removeprefix("sqlite:///")) as on_file:
            yield on_file
    else:
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg.rows import dict_row
        from psycopg_pool import AsyncConnectionPool

        # The options of its own `from_conn_string`, whose one connection would make runs queue.
        options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        pool: Any = AsyncConnectionPool(url, min_size=_CONNECTIONS, kwargs=options, open=False)
        async with pool:
            await pool.wait()
            saver = AsyncPostgresSaver(pool)
            await saver.setup()
            yield saver


async def _main(task: dict[str, Any]) -> Figures:
    from benchmarks.graphs import chat
    from runwire.cli.process import tune_interpreter

    graph = copy(chat)
    bare = Bare(graph, [*map(psutil.Process, task.get("pids", ()))])
    async with _stock_saver(task.get("url")) as graph.checkpointer:
        tune_interpreter()
        await drive(bare, WARM_UP.scaled(task["scale"]))
        if "turns" not in task:
            return await drive_all(bare, task["scale"])
        earlier, last = task["turns"]
        return await talk(bare, await bare.seed(earlier), last)


if __name__ == "__main__":
    print(orjson.dumps(uvloop.run(_main(orjson.loads(sys.argv[1])))).decode())
