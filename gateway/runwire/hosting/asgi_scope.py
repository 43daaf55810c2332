"""An aiohttp request as an ASGI scope."""

from collections.abc import Iterable
from urllib.parse import quote

from aiohttp import hdrs, web
from multidict import CIMultiDict
from starlette.types import Scope

from runwire.transports.origins import is_loopback

# From 2.4, Starlette stops listening for a disconnect, and an idle stream would never end.
ASGI = {"version": "3.0", "spec_version": "2.3"}

_DECODED_BY_AIOHTTP = ("gzip", "deflate", "br", "zstd")


def is_handshake(request: web.Request) -> bool:
    upgrade = request.headers.get(hdrs.UPGRADE, "").strip().lower()
    return request.method == hdrs.METH_GET and upgrade == "websocket"


def http_scope(request: web.Request, path: str, root_path: str) -> Scope:
    """The scope of a request, as if it were for `path`."""
    raw_path = request.rel_url.raw_path if path == request.path else quote(path)
    headers = [(name.lower(), value) for name, value in request.raw_headers]
    if request.headers.get(hdrs.CONTENT_ENCODING, "").lower() in _DECODED_BY_AIOHTTP:
        outdated = (b"content-encoding", b"content-length")
        headers = [(name, value) for name, value in headers if name not in outdated]
    client = _address(request, "peername")
    scheme = request.scheme
    # As uvicorn does, believe a proxy on this machine. Its clients must not pass for local ones.
    if is_loopback(request.remote or ""):
        if forwarded := _last(request, hdrs.X_FORWARDED_FOR):
            client = (forwarded, 0)
        if _last(request, hdrs.X_FORWARDED_PROTO) == "https":
            scheme = "https"
    return {
        "type": "http",
        "asgi": ASGI,
        "http_version": f"{request.version.major}.{request.version.minor}",
        "method": request.method,
        "scheme": scheme,
        "path": path,
        "raw_path": raw_path.encode(errors="surrogateescape"),
        "root_path": root_path,
        "query_string": request.rel_url.raw_query_string.encode(errors="surrogateescape"),
        "headers": headers,
        "client": client,
        "server": _address(request, "sockname"),
    }


def websocket_scope(request: web.Request, http: Scope) -> Scope:
    """The scope of a handshake, given the one that it would have as a plain request."""
    offered = ",".join(request.headers.getall(hdrs.SEC_WEBSOCKET_PROTOCOL, ()))
    return {
        **{key: value for key, value in http.items() if key != "method"},
        "type": "websocket",
        "scheme": http["scheme"].replace("http", "ws"),
        "headers": list(http["headers"]),
        "subprotocols": offered.replace(",", " ").split(),
        "extensions": {"websocket.http.response": {}},
    }


def as_json_post(http: Scope, body: bytes) -> Scope:
    """The same caller's request, made a plain `POST` of that body."""
    replaced = (b"content-", b"transfer-encoding", b"connection", b"upgrade", b"sec-websocket-")
    headers = [(name, value) for name, value in http["headers"] if not name.startswith(replaced)]
    headers += [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    return {**http, "method": "POST", "headers": headers}


def as_text(headers: Iterable[tuple[bytes, bytes]]) -> CIMultiDict[str]:
    return CIMultiDict((name.decode("latin-1"), value.decode("latin-1")) for name, value in headers)


def _address(request: web.Request, end: str) -> tuple[str, int] | None:
    address = request.get_extra_info(end)
    return address[:2] if isinstance(address, tuple) else None


def _last(request: web.Request, header: str) -> str:
    return ",".join(request.headers.getall(header, ())).rpartition(",")[2].strip()
