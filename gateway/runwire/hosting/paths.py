"""Whose a path is, the project's or the server's.

A project's route that names a path takes it, as on LangGraph's server: `POST /chat` does. One that
would match anything, as a mount at `/` does, gets only what the server has no route for. And some
paths are always the server's, so that all of it can be reached whatever the project takes.
"""

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import structlog
from aiohttp import web
from starlette.routing import Mount, compile_path

from runwire.graphs.loading.manifest import HttpConfig

log = structlog.get_logger()

API = "/langgraph"
RUNWIRE = "/runwire"
"""Where Runwire's own routes and its console are, beside a project's application."""

_PARAMETER = re.compile(r"\{[^{}]*\}")
AN_ID = "00000000-0000-0000-0000-000000000000"


@dataclass(frozen=True)
class _Route:
    path: str
    methods: Collection[str] | None
    pattern: re.Pattern[str]

    def allows(self, method: str) -> bool:
        return self.methods is None or method in self.methods


class Paths:
    def __init__(self, http: HttpConfig) -> None:
        self._root = http.root
        self._kept_prefixes = tuple(f"{each}/" for each in (API, RUNWIRE) if each != http.root)
        meta = () if http.disable_meta else ("/ok", f"{http.root}/ok", "/metrics")
        self._kept = {RUNWIRE, *meta}
        self._rivals: list[_Route] = []

    def learn(
        self, projects: Iterable[Any], servers: web.UrlDispatcher, api: Collection[object]
    ) -> None:
        """Find the project's routes that compete with the server's, and name them in the log."""
        ours = [
            (route.method, route.resource.canonical, route.handler in api)
            for route in servers.routes()
            if route.resource and route.method != "HEAD"
        ]
        beginnings = {self._beginning(path) for _, path, _ in ours}
        for route in _flattened(projects, self._root):
            beginning = self._beginning(route.path)
            if beginning.startswith("{") or beginning not in beginnings:
                continue
            if self._is_kept(route.path):
                log.warning("project_route_unreachable", path=route.path)
                continue
            met = [each for each in ours if route.pattern.match(_PARAMETER.sub(AN_ID, each[1]))]
            # Middleware that lets anyone reach the project's POST /chat must not open GET /chat.
            if any(not is_api for _, _, is_api in met):
                route = replace(route, methods=None)
            self._rivals.append(route)
            if hidden := [f"{method} {path}" for method, path, _ in met if route.allows(method)]:
                log.warning("project_route_shadows", path=route.path, shadowed=", ".join(hidden))

    def is_servers(self, method: str, path: str, match: web.UrlMappingMatchInfo) -> bool:
        if self._is_kept(path):
            return True
        # Where the project's root is /langgraph, the API's last route would take all of it.
        is_leftover = self._root == API and "rest" in match
        return match.http_exception is None and not is_leftover and not self._is_taken(method, path)

    def as_project_knows(self, method: str, path: str) -> str:
        """`/langgraph/threads` as `/threads`, since middleware that guards by path expects that."""
        if not path.startswith(f"{API}/"):
            return path
        usual = self._root + path.removeprefix(API)
        # Middleware may let anyone through to a route of the project's own.
        return path if self._is_taken(method, usual) else usual

    def is_under_root(self, path: str) -> bool:
        return path == self._root or path.startswith(f"{self._root}/")

    def _is_kept(self, path: str) -> bool:
        return path in self._kept or path.startswith(self._kept_prefixes)

    def _is_taken(self, method: str, path: str) -> bool:
        return any(route.allows(method) and route.pattern.match(path) for route in self._rivals)

    def _beginning(self, path: str) -> str:
        """The first segment after the project's root."""
        return path.removeprefix(self._root).removeprefix("/").partition("/")[0]


def _flattened(routes: Iterable[Any], prefix: str) -> Iterator[_Route]:
    # Newer versions of FastAPI keep an included router whole, and list its routes on request.
    expand = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    for route in expand(routes):
        if getattr(route, "path", None) is None:
            continue
        kind = getattr(route, "original_route", route)
        path = prefix + route.path
        if not isinstance(kind, Mount):
            methods = getattr(route, "methods", ["GET"])  # A WebSocket's route has none.
            yield _Route(path, methods, compile_path(path)[0])
        elif route.routes:
            yield from _flattened(route.routes, path)
        else:
            path += "/{path:path}"
            yield _Route(path, None, compile_path(path)[0])
