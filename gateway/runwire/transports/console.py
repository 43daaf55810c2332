"""Serves the console, which `hatch_build.py` builds from `static/` into the package.

These routes need no auth: the files are the same for everyone, and hold no data.
"""

import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from aiohttp import web
from yarl import URL

_BUILT = Path(__file__).parent.parent / "static"

_POLICY = (
    "default-src 'none'; script-src {script}; style-src {style}; img-src 'self'; "
    "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'"
)

_HEADERS = {"X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}

# Python's own table differs from version to version.
_TYPES = {
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}

_NOT_BUILT = """\
Runwire is running, but it was installed without its console, which needs npm to be built.

Install Node.js 20.19 or later, then install Runwire again:

    in a checkout:   uv sync --reinstall-package runwire
    anywhere else:   repeat your `pip install` with --force-reinstall --no-cache-dir

The API works without the console. /schema.json describes it.
"""

routes = web.RouteTableDef()


# Mounted under a prefix, the empty path is that prefix with no slash after it.
@routes.get("")
@routes.get("/")
async def _console(request: web.Request) -> web.Response:
    if not request.path.endswith("/"):
        # The page's URLs are relative, and would resolve beside the prefix instead of under it.
        raise web.HTTPFound(URL(f"./{request.url.name}/").with_query(request.query))
    return _page("index.html")


@routes.get("/eventsource.html")
async def _example(request: web.Request) -> web.Response:
    return _page("eventsource.html")


@routes.get(r"/assets/{name:[\w-]+\.(?:js|css|svg|woff2)}")
async def _asset(request: web.Request) -> web.FileResponse:
    # An asset's name holds a hash of its content, so it never goes stale.
    forever = {"Cache-Control": "public, max-age=31536000, immutable"}
    path = _BUILT / "assets" / request.match_info["name"]
    if not path.is_file():
        raise web.HTTPNotFound
    kind = {"Content-Type": _TYPES[path.suffix]}
    return web.FileResponse(path, headers=_HEADERS | forever | kind)


def _page(name: str) -> web.Response:
    headers = _HEADERS | {"Cache-Control": "no-cache"}
    try:
        html = (_BUILT / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        return web.Response(text=_NOT_BUILT, headers=headers)
    policy = _POLICY.format(script=_sources(html, "script"), style=_sources(html, "style"))
    headers["Content-Security-Policy"] = policy
    return web.Response(text=html, content_type="text/html", headers=headers)


def _sources(html: str, tag: str) -> str:
    """Allow this server's files and, by their hashes, the inline blocks of a one-file page."""
    blocks = re.findall(rf"<{tag}>(.*?)</{tag}>", html, re.DOTALL)
    hashes = (b64encode(sha256(block.encode()).digest()).decode() for block in blocks)
    return " ".join(["'self'", *(f"'sha256-{digest}'" for digest in hashes)])
