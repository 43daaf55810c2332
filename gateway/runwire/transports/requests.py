"""What every route does with a request: find the server, read the client's JSON, and answer."""

import inspect
import time
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import orjson
from aiohttp import hdrs, web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.typedefs import Handler

from runwire.access.identity import User
from runwire.access.project_auth import HandlerRefusal
from runwire.access.quotas import Account, is_small
from runwire.commands.context import Server
from runwire.commands.dispatch import as_refusal
from runwire.json_limits import Size, counted, parse
from runwire.json_text import outline_of
from runwire.long_work import PAYER
from runwire_protocol import Refusal
from runwire_protocol.errors import HTTP_STATUS

SERVER = web.AppKey("server", Server)
VOUCHED = web.RequestKey("vouched", User)
"""The caller, where this process already knows them. No request from outside can set it."""
SIGNED_IN = web.RequestKey("signed_in", User)
"""The caller, if they were authenticated ahead of a project's middleware. It serves once."""
ASGI_SCOPE = web.RequestKey("asgi_scope", dict[str, Any])
"""The request as the project's own middleware left it."""
CALLER = web.RequestKey("caller", User)
"""Whom the request was last authenticated as."""
ARRIVED = web.RequestKey("arrived", float)
"""When the request reached this process, by `time.monotonic`."""
EARLY_BODY = web.RequestKey("body", bytes)

# Room for any `auth`.
_MAX_STRANGERS_BYTES = 64 * 1024
_MAX_STRANGERS_VALUES = 100


class TooLarge(Refusal):
    def __init__(self, limit: int) -> None:
        super().__init__("invalid", f"The body is larger than {limit} bytes.")


_FOR_FILES: set[Handler] = set()


def for_files(handler: Handler) -> Handler:
    """Marks a route that takes or gives a file, where all others have JSON."""
    _FOR_FILES.add(handler)
    return handler


def is_for_files(request: web.Request) -> bool:
    return inspect.unwrap(request.match_info.handler) in _FOR_FILES


async def read_body(request: web.Request, user: User | None) -> bytes:
    if EARLY_BODY in request:
        return request[EARLY_BODY]
    server = request.app[SERVER]
    limit = server.settings.max_command_bytes
    if (request.content_length or 0) > limit:
        raise TooLarge(limit)
    # Not `request.read()`: its limit is that of whichever application this one is mounted in.
    read = bytearray()
    try:
        async for piece in request.content.iter_any():
            read += piece
            if len(read) > limit:
                raise TooLarge(limit)
            await server.quotas.pace(user, request.protocol, len(piece))
    except web.RequestPayloadError:
        raise Refusal("invalid", "The body is not encoded as its headers say.") from None
    return bytes(read)


async def read_body_early(request: web.Request) -> bytes:
    """Read the body for a project's `authenticate`, which may parse it. Keep it for the route."""
    if EARLY_BODY in request:
        return request[EARLY_BODY]
    server = request.app[SERVER]
    text = await read_body(request, None)
    size = Size(len(text))
    may_be_json = text.lstrip()[:1] in (b"{", b"[")
    if may_be_json and _needs_turn(server, text, size):
        async with server.quotas.turn(None, request.protocol, size):
            counted(text, size, server.settings.max_command_values)
    request[EARLY_BODY] = text
    return text


async def body_json(request: web.Request, user: User) -> Any:
    """The request's JSON. No body at all reads as an empty object."""
    text = await read_body(request, user) or b"{}"
    return await read_json(request.app[SERVER], user, request.protocol, text)


async def body_object(request: web.Request, user: User) -> dict[str, Any]:
    given = await body_json(request, user)
    if not isinstance(given, dict):
        raise Refusal("invalid", "The body must be a JSON object.")
    return given


async def admit_frame(server: Server, user: User | None, connection: object, text: bytes) -> None:
    """Count a socket's frame as one of the caller's commands, or refuse it unparsed."""
    if user is None:
        await server.quotas.pace_stranger(connection, len(text))
    else:
        await server.quotas.pace(user, connection, len(text))
    server.quotas.spend(user, connection)
    if user is None and not _may_be_auth(text):
        raise Refusal("unauthenticated", "Send `auth` first.")


def _may_be_auth(text: bytes) -> bool:
    return (
        len(text) <= _MAX_STRANGERS_BYTES
        and outline_of(text, _MAX_STRANGERS_VALUES).values <= _MAX_STRANGERS_VALUES
    )


async def read_json(
    server: Server,
    user: User | None,
    connection: object,
    text: bytes,
    patience: float | None = None,
) -> Any:
    """Parse a body or a frame, or raise `invalid`. A large one first waits for its turn."""
    settings = server.settings
    if user is not None:
        PAYER.set(Account(server.quotas, user.identity))
    size = Size(len(text))
    read = partial(parse, text, size, settings.max_command_values, settings.max_command_depth)
    if not _needs_turn(server, text, size):
        parsed = await read()
        if is_small(size):  # Now that its messages are counted too.
            return parsed
    async with server.quotas.turn(user, connection, size, patience):
        return await read()


def _needs_turn(server: Server, text: bytes, size: Size) -> bool:
    if is_small(size):  # By its bytes, so it costs little to count its values.
        counted(text, size, server.settings.max_command_values)
    return not is_small(size)


JSON_HEADERS: dict[str, str] = {
    hdrs.CONTENT_TYPE: "application/json",
    hdrs.CACHE_CONTROL: "no-store",
    "X-Content-Type-Options": "nosniff",
}


class _Reply(web.Response):
    """Records the approvals that it has sent. aiohttp writes it after its route has returned."""

    _sending: AbstractContextManager[None] = nullcontext()

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        is_sent = request.method != hdrs.METH_HEAD and not self.prepared
        if is_sent and isinstance(request, web.Request) and CALLER in request:
            assert isinstance(self.body, bytes)
            await request.app[SERVER].quotas.pace_reply(request[CALLER], len(self.body))
            self._sending = request.app[SERVER].receipts.sending(request[CALLER], self.body)
        return await super().prepare(request)

    async def write_eof(self, data: bytes = b"") -> None:
        sending, self._sending = self._sending, nullcontext()
        with sending:
            await super().write_eof(data)


def reply(data: object, status: int = 200) -> web.Response:
    headers = dict(JSON_HEADERS)
    if status == 401:
        headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
    return _Reply(body=orjson.dumps(data), status=status, headers=headers)


def refused(refusal: Refusal, data: object) -> web.Response:
    response = reply(data, status_of(refusal))
    if isinstance(refusal, HandlerRefusal):
        response.headers.update(refusal.headers)
    return response


def status_of(refusal: Refusal) -> int:
    if isinstance(refusal, HandlerRefusal):
        return refusal.status
    if isinstance(refusal, TooLarge):
        return 413
    return HTTP_STATUS[refusal.code]


def hang_up(request: web.Request) -> None:
    """Close the connection, so that the client does not take half a response for a whole one."""
    if request.transport:
        request.transport.close()


@web.middleware
async def errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    request.setdefault(ARRIVED, time.monotonic())
    try:
        return await handler(request)
    except web.HTTPClientError as error:
        refusal = Refusal("not_found" if error.status == 404 else "invalid", f"{error.reason}.")
        return reply({"error": refusal.nack()}, error.status)
    except web.HTTPException:
        raise
    except ConnectionError:
        return web.Response(status=400)  # The client has gone; nobody will read this.
    except Exception as error:
        refusal = as_refusal(error)
        return refused(refusal, {"error": refusal.nack()})
