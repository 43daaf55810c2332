"""`get_client()` and `get_sync_client()` with no URL, which reach the server that runs them.

The SDK's own way is to import LangGraph's server, and it has no hook for another. So the two
functions are replaced, by ones that differ only when there is no URL. A client is often made at
import, so it belongs to no server and no user: both are looked up for each request.
"""

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context, ContextVar
from functools import cache, wraps
from types import ModuleType
from typing import Any, TypeVar

import httpx
import langgraph_sdk
from langgraph_sdk.client import LangGraphClient, SyncLangGraphClient

from runwire.access.identity import User
from runwire.commands.create_run import FROM_INSIDE
from runwire.graphs.langgraph_private import unconnected_transports
from runwire.graphs.loading.current_user import current_user
from runwire.hosting.inner import Inner, Reply
from runwire.hosting.paths import API
from runwire.tracing.tracer import tracer
from runwire.transports.requests import VOUCHED

ROUTE_CALLER: ContextVar[Callable[[], Awaitable[User | None]] | None] = ContextVar(
    "route_caller", default=None
)
"""In a project's route, middleware or lifespan, finds whom it acts for."""

_T = TypeVar("_T")
_SDK_TIMEOUT = httpx.Timeout(300, connect=5, pool=5)
_ABOUT_RUNS = re.compile(r"/runs(?!/crons)|/commands$")

_running: list["Destination"] = []
_current: ContextVar["Destination | None"] = ContextVar("destination", default=None)


class Destination:
    """A server, as its own process's clients reach it."""

    def __init__(self, inner: Inner) -> None:
        self.loop = asyncio.get_running_loop()
        self.started = asyncio.Event()
        self.starting_tasks = {asyncio.current_task()}
        """Those that the start waits for, and that therefore cannot wait for it."""
        self._inner = inner

    async def send(self, request: httpx.Request) -> Reply:
        """Call it on the server's loop, in the caller's context."""
        if not self.started.is_set() and _ABOUT_RUNS.search(request.url.path):
            if asyncio.current_task() in self.starting_tasks:
                raise RuntimeError(
                    "Runs begin once the server has started, which waits for this code. "
                    "Make this call in a task of its own, and don't wait for it here."
                )
            await self.started.wait()
        user = current_user()
        find_caller = ROUTE_CALLER.get()
        if user is None and find_caller:
            user = await find_caller()

        async def body() -> AsyncIterator[bytes]:
            yield request.content

        headers = httpx.Headers(tracer().carrier())
        headers.update(request.headers)
        # Not the caller's context: LangGraph would take a graph opened there for its subgraph.
        context = Context()
        context.run(_current.set, self)
        context.run(FROM_INSIDE.set, True)
        return await self._inner.request(
            request.method,
            API.encode() + request.url.raw_path,
            headers.raw,
            body() if request.content else None,
            known={} if user is None else {VOUCHED: user},
            context=context,
        )


@asynccontextmanager
async def reachable(inner: Inner) -> AsyncIterator[Destination]:
    """Tasks that start inside this belong to the server. Others do if it is the only one."""
    destination = Destination(inner)
    _running.append(destination)
    _current.set(destination)
    try:
        yield destination
    finally:
        _running.remove(destination)
        await inner.close()


@cache
def replace_sdk_functions() -> None:
    """Best called before a project is imported. What it imported or made already is patched too."""
    get_client = langgraph_sdk.get_client
    get_sync_client = langgraph_sdk.get_sync_client

    def async_client(**options: Any) -> LangGraphClient:
        return LangGraphClient(httpx.AsyncClient(transport=_Async(), **_for_httpx(**options)))

    def sync_client(**options: Any) -> SyncLangGraphClient:
        return SyncLangGraphClient(httpx.Client(transport=_Sync(), **_for_httpx(**options)))

    _replace(get_client, async_client)
    _replace(get_sync_client, sync_client)
    for transport in unconnected_transports(get_client):
        transport.handle_async_request = _Async().handle_async_request


def _replace(original: Callable[..., _T], without_url: Callable[..., _T]) -> None:
    @wraps(original)
    def replacement(*, url: str | None = None, **options: Any) -> _T:
        return without_url(**options) if url is None else original(url=url, **options)

    for module in list(sys.modules.values()):
        # Not `vars`, which would make a lazy module load.
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")
            names.update({name: replacement for name in list(names) if names[name] is original})


def _for_httpx(
    api_key: str | None = None, headers: Mapping[str, str] | None = None, timeout: Any = None
) -> dict[str, Any]:
    key = {"x-api-key": api_key} if isinstance(api_key, str) else {}
    return {
        "base_url": "http://api",
        "headers": {**(headers or {}), **key},
        "timeout": _SDK_TIMEOUT if timeout is None else httpx.Timeout(timeout),
    }


class _Exchange(httpx.AsyncByteStream, httpx.SyncByteStream):
    """One request and its response, for a caller on any thread and any event loop."""

    def __init__(self, request: httpx.Request) -> None:
        self._request = request
        self._timeout = request.extensions.get("timeout", {}).get("read")
        self._server = _destination()
        self._reply: Reply

    async def start(self) -> httpx.Response:
        with self._as_httpx_errors():
            async with asyncio.timeout(self._timeout):
                self._reply = await self._server.send(self._request)
        return httpx.Response(self._reply.status, headers=self._reply.headers, stream=self)

    async def on_servers_loop(self, step: Coroutine[Any, Any, _T]) -> _T:
        if asyncio.get_running_loop() is self._server.loop:
            return await step
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(step, self._server.loop))

    def blocking(self, step: Callable[[], Coroutine[Any, Any, _T]]) -> _T:
        if _running_loop() is self._server.loop:
            raise RuntimeError(
                "get_sync_client() would block the event loop that must answer it. "
                "In async code, use get_client()."
            )
        return asyncio.run_coroutine_threadsafe(step(), self._server.loop).result()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while piece := await self.on_servers_loop(self._read()):
            yield piece

    def __iter__(self) -> Iterator[bytes]:
        while piece := self.blocking(self._read):
            yield piece

    async def aclose(self) -> None:
        await self.on_servers_loop(self._reply.close())

    def close(self) -> None:
        # Without waiting: a stream that was abandoned is closed by the collector, on any thread.
        if not self._server.loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._reply.close(), self._server.loop)

    async def _read(self) -> bytes:
        with self._as_httpx_errors():
            async with asyncio.timeout(self._timeout):
                return await self._reply.read()

    @contextmanager
    def _as_httpx_errors(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            raise httpx.ReadTimeout("The server did not answer in time.") from error
        except ConnectionError as error:
            raise httpx.ReadError(str(error)) from error


class _Async(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await request.aread()
        exchange = _Exchange(request)
        return await exchange.on_servers_loop(exchange.start())


class _Sync(httpx.BaseTransport):
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        exchange = _Exchange(request)
        return exchange.blocking(exchange.start)


def _destination() -> Destination:
    current = _current.get()
    if current is not None and current in _running:
        return current
    if len(_running) == 1:
        return _running[0]
    raise RuntimeError(
        "A client with no URL reaches the server that runs it, and none runs this code. "
        "Use it in a graph, a factory, a route or a lifespan, or give it a url."
    )


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
