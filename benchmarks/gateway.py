"""Runwire as a contender, and the least of clients, so that the load generator stays cheap."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from itertools import count, cycle
from typing import Any
from uuid import uuid4

import aiohttp
import orjson
import psutil

from benchmarks.databases import Database
from benchmarks.processes import PYTHON, cpu_seconds, free_port, serving

Envelope = dict[str, Any]
ENDINGS = ("done", "error", "cancelled")


class Socket:
    """Sorts what arrives by run and by command."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._ids = count()
        self._replies: dict[int, asyncio.Future[Envelope]] = {}
        self._runs: dict[str, asyncio.Queue[Envelope]] = {}

    async def ask(self, command: str, **data: Any) -> Any:
        number = next(self._ids)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        await self._socket.send_json({"id": number, "command": command, "data": data})
        if (await reply)["event"] == "nack":
            raise RuntimeError(f"{command}: {reply.result()['data']}")
        return reply.result()["data"]

    async def follow(self, command: str, **data: Any) -> AsyncIterator[Envelope]:
        """Start or subscribe, and yield the run's events to its end."""
        run_id = data.setdefault("run_id", str(uuid4()))
        events = self._runs[run_id] = asyncio.Queue()
        try:
            await self.ask(command, **data)
            while True:
                yield (envelope := await events.get())
                if envelope["event"] in ENDINGS:
                    return
        finally:
            del self._runs[run_id]

    async def read(self) -> None:
        async for message in self._socket:
            for envelope in orjson.loads(message.data):
                if envelope.get("id") is not None:
                    self._replies.pop(envelope["id"]).set_result(envelope)
                elif events := self._runs.get(envelope.get("run_id", "")):
                    events.put_nowait(envelope)


@dataclass
class Nodes:
    """One node on SQLite, or two on PostgreSQL with clients spread between them."""

    http: aiohttp.ClientSession
    urls: list[str]
    processes: list[psutil.Process]
    database: Database

    def __post_init__(self) -> None:
        self.sockets: list[Socket] = []
        self._turn = cycle(range(len(self.urls)))

    async def open(self, node: int | None = None) -> aiohttp.ClientWebSocketResponse:
        url = self.urls[next(self._turn) if node is None else node]
        return await self.http.ws_connect(f"{url}/ws", max_msg_size=0)

    @asynccontextmanager
    async def connect(self, node: int | None = None) -> AsyncIterator[Socket]:
        async with await self.open(node) as raw:
            socket = Socket(raw)
            reader = asyncio.create_task(socket.read())
            try:
                yield socket
            finally:
                reader.cancel()

    async def stream(self, prompt: str) -> AsyncIterator[str]:
        socket = self.sockets[next(self._turn)]
        async for envelope in socket.follow("start", graph="chat", message=prompt):
            if envelope["event"] == "token":
                yield envelope["data"]["text"]

    def cpu(self) -> float:
        return cpu_seconds([*self.processes, *self.database.server])

    def memory(self) -> int:
        return sum(process.memory_info().rss for process in self.processes)


@asynccontextmanager
async def runwire(database: Database, roles: list[str] | None = None) -> AsyncIterator[Nodes]:
    """Serve with default settings."""
    roles = roles or ["all"] * (2 if database.server else 1)
    graphs = [f"{name}=benchmarks.graphs:{name}" for name in ("chat", "flood")]
    async with AsyncExitStack() as stack:
        urls, processes = [], []
        for role in roles:
            url = f"http://127.0.0.1:{(port := free_port())}"
            options = ["--port", str(port), "--database", database.url, "--role", role]
            command = [PYTHON, "-m", "runwire", "serve", *graphs, *options]
            server = serving(command, database.folder, f"{url}/ready")
            processes.append(await stack.enter_async_context(server))
            urls += [url] if role != "worker" else []
        http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        nodes = Nodes(await stack.enter_async_context(http), urls, processes, database)
        for node in range(len(urls)):
            nodes.sockets.append(await stack.enter_async_context(nodes.connect(node)))
        yield nodes
