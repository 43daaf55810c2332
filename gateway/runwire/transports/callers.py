"""Who sent a request."""

from fnmatch import fnmatchcase
from typing import Any

from aiohttp import hdrs, web
from starlette.requests import Request
from starlette.types import Message

from runwire.access.identity import User
from runwire.access.project_auth import ProjectAuth
from runwire.commands import credentials
from runwire.commands.create_run import REQUEST_HEADERS
from runwire.transports.requests import (
    ASGI_SCOPE,
    CALLER,
    SERVER,
    SIGNED_IN,
    VOUCHED,
    is_for_files,
    read_body_early,
)
from runwire_protocol import Refusal

API_KEY = "X-Api-Key"

ROUTE_PATH = web.RequestKey("route_path", str)
"""The path that a project's `authenticate` is shown, if the route is mounted under a prefix."""


def bearer_token(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


async def authenticate(request: web.Request, token: str | None = None) -> User:
    """The request's user. `token` is one that came elsewhere than in `Authorization`."""
    request[CALLER] = await _identify(request, token)
    return request[CALLER]


async def _identify(request: web.Request, token: str | None) -> User:
    server = request.app[SERVER]
    if server.configurable_headers:
        REQUEST_HEADERS.set(_configurable_headers(request))
    if VOUCHED in request:
        return request[VOUCHED]
    if SIGNED_IN in request:
        user: User = request.pop(SIGNED_IN)
        return user
    if server.handlers is None:
        return await credentials.authenticate(server, token or bearer_token(request))
    return await _ask_the_project(server.handlers, request, token)


async def caller(request: web.Request) -> User:
    """Authenticate a request, and count it as one of the caller's commands."""
    user = await authenticate(request)
    request.app[SERVER].quotas.spend(user, request.protocol)
    return user


async def _ask_the_project(handlers: ProjectAuth, request: web.Request, token: str | None) -> User:
    """A project reads either `Authorization` or `X-Api-Key`, and a client may know only a token.

    So a request is put as it came and, if that is refused, with its token in the other header.
    """
    api_key = request.headers.get(API_KEY)
    bearer = bearer_token(request)
    sent: dict[str, str] = {}
    if token not in (None, api_key, bearer):
        bearer = token
        sent[hdrs.AUTHORIZATION] = f"Bearer {token}"
    has_authorization = bool(sent) or hdrs.AUTHORIZATION in request.headers
    try:
        return await handlers.authenticate(_as_starlette(request, sent))
    except Refusal as refusal:
        if refusal.code not in ("unauthenticated", "forbidden"):
            raise
        if api_key and not has_authorization:
            other: dict[str, str] = {hdrs.AUTHORIZATION: f"Bearer {api_key}"}
        elif bearer and not api_key:
            other = {**sent, API_KEY: bearer}
        else:
            raise
        try:
            return await handlers.authenticate(_as_starlette(request, other))
        except Refusal:
            raise refusal from None


def _as_starlette(request: web.Request, replaced: dict[str, str]) -> Request:
    """The request as the project's middleware left it, if there is any."""
    scope: dict[str, Any] = {
        "method": request.method,
        "scheme": request.scheme,
        "query_string": request.rel_url.raw_query_string.encode(errors="surrogateescape"),
        "headers": [(name.lower(), value) for name, value in request.raw_headers],
        "client": (request.remote, 0),
        **request.get(ASGI_SCOPE, {}),
        "type": "http",
        "path": request.get(ROUTE_PATH, request.path),
        "path_params": dict(request.match_info),
    }
    added = {name.lower().encode(): value.encode() for name, value in replaced.items()}
    kept = [(name, value) for name, value in scope["headers"] if name not in added]
    scope["headers"] = [*kept, *added.items()]

    async def receive() -> Message:
        body = b""
        if request.method != hdrs.METH_GET and not is_for_files(request):
            body = await read_body_early(request)
        return {"type": "http.request", "body": body}

    return Request(scope, receive)


def _configurable_headers(request: web.Request) -> dict[str, str]:
    patterns = request.app[SERVER].configurable_headers
    assert patterns is not None

    def among(name: str, wanted: list[str] | None) -> bool:
        return any(fnmatchcase(name, pattern.lower()) for pattern in wanted or ())

    headers = {name.lower(): value for name, value in request.headers.items()}
    return {
        name: value
        for name, value in headers.items()
        if among(name, patterns.includes) and not among(name, patterns.excludes)
    }
