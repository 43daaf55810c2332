"""Which of the server's routes a project gets, and where."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import structlog
from aiohttp import web

from runwire.hosting.paths import RUNWIRE
from runwire.hosting.site import Site

log = structlog.get_logger()

_Table = Iterable[web.AbstractRouteDef]


@dataclass(frozen=True)
class Routes:
    probes: _Table
    transports: _Table
    pages: _Table
    """The console, and the documents that describe the transports."""
    api: list[web.RouteDef]
    api_token: Callable[[web.Request], str | None]
    """Finds the token in a request to the API, which has more places for one."""

    def on_worker(self, site: Site | None) -> list[web.RouteDef]:
        probes = _definitions(self.probes)
        if site and site.http.disable_meta:
            return [route for route in probes if route.path != "/metrics"]
        return probes

    def on_web(self, site: Site | None) -> list[web.RouteDef]:
        transports = _definitions(self.transports)
        pages = _definitions(self.pages)
        if site and (site.http.disable_runs or site.http.disable_threads):
            log.warning(
                "own_routes_disabled",
                detail="Runwire's socket, streams, commands and console are off, since they would "
                "be a way round http.disable_runs and http.disable_threads.",
            )
            transports = []
            pages = []
        own = self.on_worker(site) + transports
        if site is None or site.app is None:
            return own + pages + self.api
        # A project usually has its own `/`, `/assets` and `/openapi.json`.
        apart = [
            web.route(route.method, RUNWIRE + route.path, route.handler, **route.kwargs)
            for route in own + pages
        ]
        return own + apart + self.api


def _definitions(table: _Table) -> list[web.RouteDef]:
    return [route for route in table if isinstance(route, web.RouteDef)]
