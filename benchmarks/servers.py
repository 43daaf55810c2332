"""Runwire's servers, as the benchmarks start and measure them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from itertools import cycle

import aiohttp
import psutil

from benchmarks.client import Socket, connect
from benchmarks.databases import Database
from benchmarks.ports import free_port
from benchmarks.processes import PYTHON, cpu_seconds, serving
from benchmarks.workloads import WARM_UP, drive, in_lanes


class Servers:
    """The servers of one database. Runs are started on each in turn."""

    def __init__(
        self,
        http: aiohttp.ClientSession,
        urls: list[str],
        processes: list[psutil.Process],
        database_server: list[psutil.Process],
    ) -> None:
        self.urls = urls
        self.processes = processes
        self.sockets: list[Socket] = []
        """One to each server that takes clients."""
        self._http = http
        self._database_server = database_server
        self._turn = cycle(range(len(urls)))

    def connect(self, number: int) -> AbstractAsyncContextManager[Socket]:
        """Any number names a server: after the last comes the first again."""
        return connect(self._http, self.urls[number % len(self.urls)])

    def socket(self, number: int) -> Socket:
        return self.sockets[number % len(self.sockets)]

    @asynccontextmanager
    async def crowd(self, size: int) -> AsyncIterator[list[Socket]]:
        async with AsyncExitStack() as stack:
            sockets: list[Socket] = []

            async def join(number: int) -> None:
                sockets.append(await stack.enter_async_context(self.connect(number)))

            await in_lanes(join, size, at_once=100)
            yield sockets

    async def stream(self, prompt: str, thread_id: str) -> AsyncIterator[str]:
        run = await self.sockets[next(self._turn)].start(prompt, thread_id=thread_id)
        async for token in run.each("token"):
            yield token["text"]

    def cpu(self) -> float:
        return cpu_seconds([*self.processes, *self._database_server])

    def database_cpu(self) -> float:
        return cpu_seconds(self._database_server)

    def memory(self) -> int:
        """Resident bytes of the servers together, without a database server."""
        return sum(process.memory_info().rss for process in self.processes)


@asynccontextmanager
async def reach(
    urls: list[str], processes: list[psutil.Process], database_server: list[psutil.Process]
) -> AsyncIterator[Servers]:
    async with AsyncExitStack() as stack:
        http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        servers = Servers(await stack.enter_async_context(http), urls, processes, database_server)
        for number in range(len(urls)):
            servers.sockets.append(await stack.enter_async_context(servers.connect(number)))
        yield servers


@asynccontextmanager
async def runwire(
    database: Database, scale: float, roles: Sequence[str] = ("all",)
) -> AsyncIterator[Servers]:
    """A server for each role, with default settings, and warm."""
    graphs = [f"{name}=benchmarks.graphs:{name}" for name in ("chat", "flood", "census")]
    async with AsyncExitStack() as stack:
        urls = []
        processes = []
        for role in roles:
            port = free_port()
            url = f"http://127.0.0.1:{port}"
            options = ["--port", str(port), "--database", database.url, "--role", role]
            command = [PYTHON, "-m", "runwire", "serve", *graphs, *options]
            server = serving(command, database.folder, f"{url}/ready")
            processes.append(await stack.enter_async_context(server))
            if role != "worker":
                urls.append(url)
        servers = await stack.enter_async_context(reach(urls, processes, database.server))
        for _ in urls:
            await drive(servers, WARM_UP.scaled(scale))
        yield servers
