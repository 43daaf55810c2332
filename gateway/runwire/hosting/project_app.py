"""A project's application, served beside the server's own routes.

The project's middleware may be all that guards the server, so it must wrap those routes too. They
are aiohttp's and it is ASGI's. So one more middleware goes innermost, and takes the server's
requests out of the project's stack again:

    guard -> the project's middleware -> _dispatch -> the project's router
                                                   -> `inner`, for a route of the server's

With no middleware, the server's requests never enter the stack.

Middleware that was written for LangGraph's server may guard only that API's paths, and let `/ws`
through. So where there is no other auth, a caller of Runwire's own routes must also get past it
with trial requests for the API, which `_dispatch` answers itself.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast
from urllib.parse import quote

import structlog
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from multidict import CIMultiDict
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials
from starlette.middleware import Middleware
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from yarl import URL

from runwire.access.identity import User
from runwire.graphs.loading.manifest import HttpConfig
from runwire.hosting import asgi_http, asgi_websocket
from runwire.hosting.asgi_calls import Calls
from runwire.hosting.asgi_lifespan import lifespan
from runwire.hosting.asgi_scope import (
    as_json_post,
    as_text,
    http_scope,
    is_handshake,
    websocket_scope,
)
from runwire.hosting.forwarding import forward
from runwire.hosting.inner import Inner
from runwire.hosting.paths import AN_ID, RUNWIRE, Paths
from runwire.hosting.routes import Routes
from runwire.hosting.sdk_clients import ROUTE_CALLER
from runwire.transports import origin_guard
from runwire.transports.callers import ROUTE_PATH, authenticate
from runwire.transports.requests import ARRIVED, ASGI_SCOPE, SERVER, SIGNED_IN, hang_up, refused
from runwire_protocol import Refusal

log = structlog.get_logger()

_VISIT = "runwire.visit"
_TRIAL_PATHS = ("/threads", f"/threads/{AN_ID}/runs/stream", "/runs/stream")
_PROBES = ("/ok", "/info", "/health", "/ready")
_OF_A_BODY = (hdrs.CONTENT_LENGTH, hdrs.CONTENT_TYPE, hdrs.CONTENT_ENCODING)


@dataclass
class _Visit:
    """One request on its way through the project's middleware."""

    request: web.Request
    is_servers: bool
    scope: Scope
    """As the middleware was given it, and then as the middleware left it."""
    user: User | None = None
    is_trial: bool = False
    admitted: bool = False
    """Whether the middleware let a trial through, or a handshake for a socket of the server's."""
    handshake_headers: CIMultiDict[str] = field(default_factory=CIMultiDict)

    def __post_init__(self) -> None:
        self.path: str = self.scope["path"]
        self.scope[_VISIT] = self
        self._caller: User | None = None

    async def sign_in(self, token: str | None = None) -> None:
        """Give the project `request.user` and `request.auth`. Raises Refusal."""
        if self.user is None:
            self.user = await self._authenticate(token)
        self.scope.update(user=self.user, auth=AuthCredentials(sorted(self.user.scopes)))

    async def caller(self) -> User | None:
        """Who sent the request, also to a route that lets anyone in."""
        if self.user is None and self._caller is None:
            with suppress(Refusal):
                self._caller = await self._authenticate(None)
        return self.user or self._caller

    async def _authenticate(self, token: str | None) -> User:
        self.request[ASGI_SCOPE] = cast(dict[str, Any], self.scope)
        self.request[ROUTE_PATH] = self.scope["path"]
        return await authenticate(self.request, token)


class ProjectApp:
    def __init__(self, app: Starlette, http: HttpConfig, inner: Inner, routes: Routes) -> None:
        self._app = app
        self._http = http
        self._inner = inner
        self._api = {route.handler for route in routes.api}
        self._transports = {r.handler for r in routes.transports if isinstance(r, web.RouteDef)}
        self._api_token = routes.api_token
        self._paths = Paths(http)
        self._calls = Calls()
        self._state: dict[str, Any] = {}
        self._has_middleware = bool(app.user_middleware)
        app.user_middleware.append(Middleware(lambda app: partial(self._dispatch, app)))
        app.middleware_stack = None

    def install(self, web_app: web.Application) -> None:
        """Call it after the guard is installed."""
        web_app.middlewares.append(self._serve)
        if self._has_middleware:
            web_app.on_response_prepare.append(_add_handshake_headers)

    @asynccontextmanager
    async def running(
        self, web_app: web.Application, on_task: Callable[[asyncio.Task[Any]], None]
    ) -> AsyncIterator[None]:
        """The application's lifespan. Raises StartupError."""
        async with lifespan(self._app, str(self._http.app), self._state, on_task):
            # Only now, because a lifespan may add routes.
            self._paths.learn(self._app.routes, web_app.router, self._api)
            log.info("project_app_served", app=self._http.app, console=f"{RUNWIRE}/")
            try:
                yield
            finally:
                await self._calls.finish()

    def is_for_project(self, request: web.Request) -> bool:
        return not self._paths.is_servers(request.method, request.path, request.match_info)

    @web.middleware
    async def _serve(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        is_servers = not self.is_for_project(request)
        # No route of the server's is hidden from the middleware, but a 404 has nothing to guard.
        needs_middleware = self._has_middleware and not request.match_info.http_exception
        if is_servers and not needs_middleware:
            return await handler(request)
        path = self._paths.as_project_knows(request.method, request.path)
        visit = _Visit(request, is_servers, self._scope(request, path))
        if self._http.middleware_order == "auth_first":
            try:
                await self._sign_in_first(visit)
            except Refusal as refusal:
                return _refusing(refusal)
        if is_servers:
            turned_away = await self._refusal_of_api(visit, request.match_info)
            if turned_away is not None:
                return turned_away
        if not is_handshake(request):
            return await asgi_http.answer(request, self._call, visit.scope, self._calls)
        if is_servers:
            return await self._serve_servers_socket(visit, handler)
        visit.scope = websocket_scope(request, visit.scope)
        return await asgi_websocket.answer(request, self._call, visit.scope, self._calls)

    def _scope(self, request: web.Request, path: str) -> Scope:
        root_path = self._http.root if self._paths.is_under_root(path) else ""
        return {**http_scope(request, path, root_path), "state": dict(self._state)}

    async def _refusal_of_api(
        self, visit: _Visit, match: web.UrlMappingMatchInfo
    ) -> web.Response | None:
        """For one of Runwire's own routes, how the middleware keeps this caller from the API."""
        request = visit.request
        if match.handler not in self._transports or request.app[SERVER].auth is not None:
            return None
        for path in _TRIAL_PATHS:
            scope = as_json_post(self._scope(request, self._http.root + path), b"{}")
            trial = _Visit(request, True, scope, visit.user, is_trial=True)
            if trial.user:
                await trial.sign_in()
            answer = await asgi_http.answer_in_memory(self._call, scope, self._calls, b"{}")
            if not trial.admitted:
                return answer
        return None

    async def _sign_in_first(self, visit: _Visit) -> None:
        request = visit.request
        if not visit.is_servers:
            if self._http.enable_custom_route_auth:
                await visit.sign_in()
            return
        resource = request.match_info.route.resource
        is_probe = resource is not None and resource.canonical.endswith(_PROBES)
        is_api = request.match_info.handler in self._api
        # The console is public, a stream may have a ticket, and a socket may sign in later.
        may_be_anonymous = request.method == hdrs.METH_GET and not is_api
        if is_probe:
            return
        token = self._api_token(request) if is_api else None
        try:
            await visit.sign_in(token)
        except Refusal:
            if not may_be_anonymous:
                raise

    async def _serve_servers_socket(self, visit: _Visit, handler: Handler) -> web.StreamResponse:
        """Ask the middleware twice, as most kinds look only at HTTP and some only at sockets.

        Then serve the socket directly: its frames don't pass through the middleware.
        """
        request = visit.request
        as_http = visit.scope
        as_socket = websocket_scope(request, as_http)
        answer = await asgi_websocket.answer(request, self._call, as_socket, self._calls)
        if not visit.admitted or answer.prepared:
            return answer
        as_socket = visit.scope
        visit.admitted = False
        answer = await asgi_http.answer_in_memory(self._call, as_http, self._calls)
        if not visit.admitted or answer.status != 200:
            return answer
        visit.handshake_headers.extend(answer.headers)
        for name in _OF_A_BODY:
            visit.handshake_headers.popall(name, None)
        visit.scope = {**as_socket, **visit.scope}
        request = request.clone(headers=as_text(visit.scope["headers"]))
        # Not vouched for, since a socket has its credential checked again as it goes on.
        request[ASGI_SCOPE] = visit.scope
        return await handler(request)

    async def _call(self, scope: Scope, receive: Receive, send: Send) -> None:
        ROUTE_CALLER.set(scope[_VISIT].caller)  # Each call has a context of its own.
        await self._app(scope, receive, send)

    async def _dispatch(self, router: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        visit: _Visit | None = scope.get(_VISIT)
        if visit is None:  # The lifespan, or the project calling its own application.
            await router(scope, receive, send)
            return
        if visit.is_trial:
            visit.admitted = True
            await JSONResponse({})(scope, receive, send)
            return
        visit.scope = scope
        send = _offering_console(visit, receive, send)
        try:
            path = await self._servers_path(visit)
            if path is None:
                await self._admit_to_project(visit)
        except Refusal as refusal:
            await _send_refusal(refusal, scope, receive, send)
            return
        if path is None:
            await router(scope, receive, send)
        elif is_handshake(visit.request):
            visit.admitted = True
            if scope["type"] == "http":
                await Response()(scope, receive, send)
        else:
            try:
                await forward(self._inner, path, _known(visit), scope, receive, send)
            except ConnectionError:
                hang_up(visit.request)

    async def _servers_path(self, visit: _Visit) -> str | None:
        """The percent-encoded path of the server's route that the request is for, if it is."""
        request = visit.request
        scope = visit.scope
        if scope["path"] == visit.path:
            return request.rel_url.raw_path if visit.is_servers else None
        if is_handshake(request):
            return None
        path = quote(scope["path"])
        moved = request.clone(method=scope["method"], rel_url=URL.build(path=path, encoded=True))
        match = await request.app.router.resolve(moved)
        if not self._paths.is_servers(moved.method, moved.path, match):
            return None
        # The guard may have let it in as a link to one of the project's pages.
        origin_guard.from_allowed_origin(request)
        if await self._refusal_of_api(visit, match) is not None:
            raise Refusal("forbidden", "The project's middleware does not let you start runs.")
        return path

    async def _admit_to_project(self, visit: _Visit) -> None:
        executes_only = visit.request.app[SERVER].settings.role == "worker"
        if executes_only or not self._paths.is_under_root(visit.scope["path"]):
            raise Refusal("not_found", "Not Found.")
        if self._http.enable_custom_route_auth:
            await visit.sign_in()


def _known(visit: _Visit) -> dict[Any, Any]:
    """What the server's route is told, beside the request itself."""
    known: dict[Any, Any] = {ASGI_SCOPE: visit.scope, ARRIVED: visit.request[ARRIVED]}
    if visit.user is not None:
        known[SIGNED_IN] = visit.user
    return known


async def _add_handshake_headers(request: web.Request, response: web.StreamResponse) -> None:
    if visit := request.get(ASGI_SCOPE, {}).get(_VISIT):
        response.headers.extend(visit.handshake_headers)


def _refusing(refusal: Refusal) -> web.Response:
    """In the shapes that Runwire's clients and LangGraph's both read."""
    nack = refusal.nack()
    return refused(refusal, {**nack, "detail": refusal.message, "error": nack})


async def _send_refusal(refusal: Refusal, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
        return
    response = _refusing(refusal)
    await Response(response.body, response.status, response.headers)(scope, receive, send)


def _offering_console(visit: _Visit, receive: Receive, send: Send) -> Send:
    """Where the project has no page at `/`, send a visitor on to the console."""
    if (visit.request.method, visit.request.path) != (hdrs.METH_GET, "/"):
        return send
    redirected = False

    async def send_or_redirect(message: Message) -> None:
        nonlocal redirected
        if message["type"] == "http.response.start" and message["status"] == 404:
            redirected = True
            await RedirectResponse(f".{RUNWIRE}/")(visit.scope, receive, send)
        elif not redirected:
            await send(message)

    return send_or_redirect
