"""Where a request may come from, before anyone asks who sent it.

A browser lends its place on the network to every page that it shows. So a server on a laptop is
within reach of any site, by a form, an image, a WebSocket, or a name that is made to resolve to
127.0.0.1. These checks close each of those ways.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache

import structlog
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from runwire.graphs.loading.manifest import CorsConfig
from runwire.settings import Settings
from runwire.transports.origins import Origins, is_loopback, url_of
from runwire.transports.requests import is_for_files
from runwire_protocol import Refusal

log = structlog.get_logger()

_ORIGINS = web.AppKey("origins", Origins)
_CONSOLE_PATHS = ("", "/", "/runwire/")
_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")
_SET_AUTH = (
    "To serve others, set RUNWIRE_JWT_SECRET or RUNWIRE_JWKS_URL, "
    "or pass --no-auth to let everyone in."
)


def install(
    app: web.Application,
    settings: Settings,
    *,
    authenticated: bool,
    cors: Iterable[CorsConfig] = (),
    is_for_project: Callable[[web.Request], bool] = lambda request: False,
) -> None:
    """Guard every route of `app`, and open them to the allowed origins. Call it after adding them.

    A request is turned away with a `Refusal`, which an outer middleware must render.
    """
    origins = app[_ORIGINS] = Origins(settings.allowed_origins, cors, authenticated=authenticated)
    local_only = not authenticated and not settings.no_auth
    # Found now, because mounting the application changes its paths.
    console = {each for each in app.router.resources() if each.canonical in _CONSOLE_PATHS}

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if local_only:
            _require_local(request)
        if _is_preflight(request):
            return _preflight(request)
        for_project = is_for_project(request)
        is_page = for_project or request.match_info.route.resource in console
        if is_page and _follows_link(request):
            return await handler(request)
        if for_project and _is_embedded(request):
            return await handler(_as_embedded(request, authenticated))
        if is_for_files(request) and _is_embedded(request):
            has_ticket = authenticated and "ticket" in request.query
            return await handler(_as_embedded(request, has_ticket))
        request = from_allowed_origin(request)
        if not for_project:
            require_json(request)
        return await handler(request)

    async def share(request: web.Request, response: web.StreamResponse) -> None:
        # Keep a cache from giving one origin the answer that was meant for another.
        response.headers.add(hdrs.VARY, hdrs.ORIGIN)
        origin = request.headers.get(hdrs.ORIGIN)
        if origin is None:
            return
        headers = origins.response_headers(origin)
        if headers:
            response.headers.popall(hdrs.ACCESS_CONTROL_ALLOW_CREDENTIALS, None)
            response.headers.update(headers)

    app.middlewares.append(guard)
    if origins.rules:
        app.on_response_prepare.append(share)


def from_allowed_origin(request: web.Request) -> web.Request:
    """The request, less its cookies if only a wildcard allows its page. Raises `forbidden`."""
    origin = request.headers.get(hdrs.ORIGIN)
    # An image or a link sends no Origin, so Sec-Fetch-Site must be asked too.
    names_no_other_origin = origin is None or _is_own(origin, request)
    if names_no_other_origin and not _is_from_elsewhere(request):
        return request
    return _from_page(request, origin)


def require_json(request: web.Request) -> None:
    """A page can send a form or plain text anywhere, but JSON only after a preflight.

    An upload has only its `Origin` checked. It does nothing until some JSON names it.
    """
    is_other_body = request.body_exists and request.content_type != "application/json"
    if is_other_body and not is_for_files(request):
        raise Refusal("invalid", "Content-Type: a body must be application/json.")


def _require_local(request: web.Request) -> None:
    if not is_loopback(request.remote or ""):
        fault = "answers only its own machine"
    elif not is_loopback(url_of(f"http://{request.headers.get(hdrs.HOST, '')}").raw_host or ""):
        fault = "answers only to the Host localhost or a loopback address"
    elif any(name.lower().startswith(_PROXY_HEADERS) for name in request.headers):
        fault = "refuses requests forwarded by a proxy"
    else:
        return
    raise Refusal("forbidden", f"This server has no auth, so it {fault}. {_SET_AUTH}")


def _is_from_elsewhere(request: web.Request) -> bool:
    """`same-site` is foreign too: it is any port of localhost."""
    return request.headers.get("Sec-Fetch-Site") not in (None, "none", "same-origin")


def _is_own(origin: str, request: web.Request) -> bool:
    # The scheme is the page's, because a proxy that ends TLS hides the request's.
    page = url_of(origin)
    if page.scheme not in ("http", "https") or not page.raw_host:
        return False
    own = url_of(f"{page.scheme}://{request.headers.get(hdrs.HOST, '')}")
    return (page.raw_host, page.port) == (own.raw_host, own.port)


def _follows_link(request: web.Request) -> bool:
    """A whole page, not a frame that another site could dress up and have clicked."""
    return request.method == hdrs.METH_GET and request.headers.get("Sec-Fetch-Dest") == "document"


def _is_embedded(request: web.Request) -> bool:
    """An image, a script or a frame in another origin's page, which only the Referer names."""
    is_plain_get = request.method == hdrs.METH_GET and hdrs.ORIGIN not in request.headers
    return is_plain_get and _is_from_elsewhere(request)


def _as_embedded(request: web.Request, from_any_page: bool) -> web.Request:
    origin = "/".join(request.headers.get(hdrs.REFERER, "").split("/")[:3])
    if from_any_page and not request.app[_ORIGINS].covering(origin):
        return _without_cookies(request)
    return _from_page(request, origin)


def _from_page(request: web.Request, origin: str | None) -> web.Request:
    rules = [] if origin is None else request.app[_ORIGINS].covering(origin)
    if not rules:
        if origin:
            _log_refused(origin[:200])
        raise Refusal(
            "forbidden",
            "This request came from a page whose origin is not in RUNWIRE_ALLOWED_ORIGINS.",
        )
    return _without_cookies(request) if rules[0].wildcard else request


@lru_cache(100)
def _log_refused(origin: str) -> None:
    """Once for each origin. A browser tells the page's developer no more than "CORS error"."""
    remedy = "If this page is yours, add its origin to RUNWIRE_ALLOWED_ORIGINS."
    log.warning("origin_refused", origin=origin, detail=remedy)


def _without_cookies(request: web.Request) -> web.Request:
    """Drop what a browser adds by itself: cookies, and a password that it has remembered."""
    headers = request.headers.copy()
    headers.popall(hdrs.COOKIE, None)
    if headers.get(hdrs.AUTHORIZATION, "").lower().startswith("basic "):
        del headers[hdrs.AUTHORIZATION]
    return request if len(headers) == len(request.headers) else request.clone(headers=headers)


def _is_preflight(request: web.Request) -> bool:
    asks = hdrs.ORIGIN in request.headers and hdrs.ACCESS_CONTROL_REQUEST_METHOD in request.headers
    return request.method == hdrs.METH_OPTIONS and asks


def _preflight(request: web.Request) -> web.Response:
    origin = request.headers[hdrs.ORIGIN]
    _from_page(request, origin)
    method = request.headers[hdrs.ACCESS_CONTROL_REQUEST_METHOD]
    names = request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS, "")
    return web.Response(headers=request.app[_ORIGINS].preflight_headers(origin, method, names))
