"""A span for each request to a route, in the trace that its headers name."""

from collections.abc import Iterable
from functools import wraps

from aiohttp import hdrs, web

from runwire.tracing.tracer import tracer
from runwire.transports.requests import errors


def traced(routes: Iterable[web.AbstractRouteDef]) -> list[web.RouteDef]:
    """The same routes. A probe, which is asked all the time, gets no span."""
    defined = (route for route in routes if isinstance(route, web.RouteDef))
    return [route if route.path.endswith("/ok") else _traced(route) for route in defined]


def _traced(route: web.RouteDef) -> web.RouteDef:
    handler = route.handler
    assert not isinstance(handler, type)

    @wraps(handler)
    async def answer(request: web.Request) -> web.StreamResponse:
        tracing = tracer()
        if not tracing.is_on:
            return await handler(request)
        with tracing.continuing(request.headers):
            is_socket = request.headers.get(hdrs.UPGRADE, "").lower() == "websocket"
            if is_socket or route.path == "/commands":  # Each of their commands has a span.
                return await handler(request)
            resource = request.match_info.route.resource
            assert resource is not None
            with tracing.request(request.method, resource.canonical):
                # Here and not only as middleware, so that a fault is logged under this trace.
                response = await errors(request, handler)
                tracing.replied(response.status)
                return response

    return web.route(route.method, route.path, answer, **route.kwargs)
