"""What every route of this API shares: its caller, and errors in the shape that clients parse."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from aiohttp import web

from runwire.access import permissions
from runwire.access.identity import User
from runwire.access.project_auth import HandlerRefusal
from runwire.commands.authorization import for_thread
from runwire.commands.context import Server
from runwire.commands.dispatch import as_refusal
from runwire.commands.start_point import StartPoint, read_head
from runwire.delivery.receipts import INTERRUPT_IDS
from runwire.langgraph_api import api_runs, models
from runwire.langgraph_api.api_runs import ApiRun
from runwire.langgraph_api.models import Unsupported
from runwire.store import threads
from runwire.store.rows import Thread
from runwire.transports.callers import API_KEY, ROUTE_PATH, authenticate, bearer_token
from runwire.transports.requests import ARRIVED, SERVER, body_object, refused, reply

PREFIX = "/langgraph"
BEARER_PROTOCOL = "bearer"
"""A browser's WebSocket sends no headers, so it offers the subprotocols `bearer, <token>`."""

_Body = TypeVar("_Body", bound=models.Body)


@dataclass(frozen=True)
class Call:
    """A request from a caller who may use this API, and may read the thread in its path."""

    request: web.Request
    server: Server
    user: User
    path: models.Path
    arrived: float
    """When the request, or a socket's command, came. By `time.monotonic`."""

    @property
    def thread_id(self) -> str:
        assert self.path.thread_id is not None
        return self.path.thread_id

    async def body(self, kind: type[_Body]) -> _Body:
        return kind.read(await body_object(self.request, self.user))

    def query(self, kind: type[_Body]) -> _Body:
        """Read the query string. The Python SDK writes a parameter that is None as empty."""
        query = self.request.query
        fields: dict[str, Any] = {}
        for key in query:
            values = [value for value in query.getall(key) if value]
            if len(values) == 1:
                fields[key] = values[0]
            elif values:
                fields[key] = values
        return kind.read(fields, strict=False)

    async def allowed_to(self, action: str, value: dict[str, Any] | None = None) -> "Call":
        """This call, once a project's handlers have been asked about its thread."""
        user = await for_thread(self.server, self.user, self.thread_id, action, value)
        return replace(self, user=user)

    async def renewed(self) -> "Call":
        """This call as it would be received now, for a connection that stays open."""
        return await replace(self, user=await self.caller_now()).allowed_to("read")

    async def caller_now(self) -> User:
        return await authenticate(self.request, token_of(self.request))

    async def head(self, naming: str | None = None) -> StartPoint:
        """The thread in the path, if the caller may read it and it has the checkpoint named."""
        return await self.server.database.read(
            partial(read_head, user=self.user, thread_id=self.thread_id, naming=naming)
        )

    async def thread(self) -> Thread | None:
        """The thread in the path. This does not ask who may read it."""
        return await self.server.database.read(partial(threads.get, thread_id=self.thread_id))

    async def api_run(self) -> ApiRun:
        """The leg in the path, if the caller may read it."""
        return await api_runs.find(self.server, self.user, self.thread_id, str(self.path.run_id))

    async def current_api_run(self) -> ApiRun | None:
        """Call `head` first: this does not ask who may read the thread."""
        return await self.server.database.read(partial(api_runs.current, thread_id=self.thread_id))


Endpoint = Callable[[Call], Awaitable[Any]]
"""Returns a response, or data to send as JSON, or None for no content."""


class Routes(list[web.RouteDef]):
    def on(self, method: str, *paths: str) -> Callable[[Endpoint], Endpoint]:
        def add(endpoint: Endpoint) -> Endpoint:
            options = {"allow_head": False} if method == "GET" else {}
            for path in paths:
                pattern = PREFIX + path.replace("_id}", "_id:[^/]+}")
                handler = partial(answer, endpoint, path.replace(":.*}", "}"))
                self.append(web.route(method, pattern, handler, **options))
            return endpoint

        return add


async def answer(endpoint: Endpoint, route: str, request: web.Request) -> web.StreamResponse:
    server = request.app[SERVER]
    INTERRUPT_IDS.set({})
    try:
        request[ROUTE_PATH] = route.format_map(request.match_info)
        user = await authenticate(request, token_of(request))
        server.quotas.spend(user, request.protocol)
        permissions.require_state_read(user, "The LangGraph API")
        path = models.Path.read(dict(request.match_info))
        call = Call(request, server, user, path, request[ARRIVED])
        if path.thread_id:
            call = await call.allowed_to("read")
        result = await endpoint(call)
    except (ConnectionError, web.HTTPException):
        raise
    except Exception as error:
        refusal = as_refusal(error)
        response = refused(refusal, {**refusal.nack(), "detail": refusal.message})
        failed_validation = response.status == 400 and not isinstance(refusal, HandlerRefusal)
        if isinstance(refusal, Unsupported):
            response.set_status(501)
        elif failed_validation:
            response.set_status(422)
        return response
    if isinstance(result, web.StreamResponse):
        return result
    return web.Response(status=204) if result is None else reply(result)


def token_of(request: web.Request) -> str | None:
    first, _, offered = request.headers.get("Sec-WebSocket-Protocol", "").partition(",")
    if first == BEARER_PROTOCOL:
        return offered.strip()
    # Bearer first: the SDKs fill `X-Api-Key` by themselves, from a LangSmith key if there is one.
    return bearer_token(request) or request.headers.get(API_KEY)
