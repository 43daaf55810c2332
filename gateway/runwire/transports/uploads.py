"""Files, in and out."""

import asyncio
from collections.abc import AsyncIterator
from urllib.parse import quote

from aiohttp import hdrs, web

from runwire.access.identity import User
from runwire.commands.uploads import readable_upload
from runwire.store import uploads
from runwire.store.uploads import Upload
from runwire.transports import sse
from runwire.transports.callers import caller
from runwire.transports.requests import SERVER, TooLarge, for_files, reply
from runwire.uploads import describing
from runwire.uploads.receiving import receive
from runwire_protocol import Refusal
from runwire_protocol.uploads import NewUpload

routes = web.RouteTableDef()

_HARMLESS_TYPES = ("image/", "audio/", "video/", "application/pdf", "text/plain")


@routes.post("/uploads")
@for_files
async def _upload(request: web.Request) -> web.Response:
    server = request.app[SERVER]
    user = await caller(request)
    wanted = NewUpload.parse(dict(request.query), strict=False)
    about = describing.about(request.headers.get(hdrs.CONTENT_TYPE, ""), wanted.filename)
    expected_size = request.content_length or 0
    if expected_size > server.settings.max_upload_bytes:
        raise TooLarge(server.settings.max_upload_bytes)
    with server.quotas.connection(user):
        upload = await receive(
            server.database,
            server.settings,
            user,
            _body(request, user),
            about=about,
            expected_size=expected_size,
            graph=wanted.graph and server.catalog.get(wanted.graph).name,
        )
    return reply(describing.block_of(upload))


async def _body(request: web.Request, user: User) -> AsyncIterator[bytes]:
    server = request.app[SERVER]
    settings = server.settings
    size = 0
    while True:
        try:
            async with asyncio.timeout(settings.stall_timeout):
                piece = await request.content.readany()
        except TimeoutError:
            raise Refusal("invalid", "The body stopped coming.") from None
        except web.RequestPayloadError:
            raise Refusal("invalid", "The body is not encoded as its headers say.") from None
        if not piece:
            return
        size += len(piece)
        if size > settings.max_upload_bytes:
            raise TooLarge(settings.max_upload_bytes)
        await server.quotas.pace(user, request.protocol, len(piece))
        yield piece


@routes.get("/uploads/{upload_id}")
@for_files
async def _download(request: web.Request) -> web.StreamResponse:
    server = request.app[SERVER]
    upload_id = request.match_info["upload_id"]
    upload = await readable_upload(server, await sse.reader(request, upload_id), upload_id)

    response = web.StreamResponse(headers=_headers(upload))
    response.etag = upload.id
    if any(tag.value == upload.id for tag in request.if_none_match or ()):
        response.set_status(304)
        return response
    part = _part_wanted(request, upload.size)
    if part is None:
        part = range(upload.size)
    elif part:
        response.set_status(206)
        response.headers[hdrs.CONTENT_RANGE] = f"bytes {part[0]}-{part[-1]}/{upload.size}"
    else:
        response.set_status(416)
        response.headers[hdrs.CONTENT_RANGE] = f"bytes */{upload.size}"
    response.content_length = len(part)
    await response.prepare(request)
    if part and request.method != hdrs.METH_HEAD:
        await _send(request, response, upload, part)
    return response


def _headers(upload: Upload) -> dict[str, str]:
    """A browser may show it in an `<img>` or play it. Anywhere else it can only save it."""
    mime_type = upload.about["mime_type"]
    # An SVG is a page. Fetched as a blob and then opened, it would have no header but its type.
    is_harmless = mime_type.startswith(_HARMLESS_TYPES) and not mime_type.endswith("xml")
    name = quote(upload.about.get("filename", upload.id), safe="")
    return {
        hdrs.CONTENT_TYPE: mime_type if is_harmless else describing.UNKNOWN,
        hdrs.CONTENT_DISPOSITION: f"attachment; filename*=UTF-8''{name}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "X-Content-Type-Options": "nosniff",
        # A copy may be kept, but is used only once its reader has been checked again.
        hdrs.CACHE_CONTROL: "private, no-cache, no-transform",
        hdrs.ACCEPT_RANGES: "bytes",
    }


def _part_wanted(request: web.Request, size: int) -> range | None:
    """None for the whole file, which HTTP allows as the answer to several ranges or a bad one."""
    try:
        return range(size)[request.http_range] if hdrs.RANGE in request.headers else None
    except ValueError:
        return None


async def _send(
    request: web.Request, response: web.StreamResponse, upload: Upload, part: range
) -> None:
    server = request.app[SERVER]
    try:
        async for piece in uploads.read(server.database, upload, part.start, part.stop):
            async with asyncio.timeout(server.settings.stall_timeout):
                await response.write(piece)
    except (Refusal, TimeoutError, ConnectionError):
        if request.transport:  # Not `close`, which would wait for a peer that reads nothing.
            request.transport.abort()
