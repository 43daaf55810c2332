"""Reading a request that holds a whole conversation.

A client sends every earlier attachment again, as base64, so three photos would take a thread past
`max_command_bytes` for good. The server has those files already. So while a body is over the limit,
its oldest base64 is dropped as it arrives, and a mark is left in its place.
"""

import re
from typing import Self

import orjson
from aiohttp import web
from pydantic import ConfigDict

from runwire.access.identity import User
from runwire.transports.requests import EARLY_BODY, SERVER, TooLarge, body_json, read_json
from runwire_protocol import Refusal, commands

_BASE64 = re.compile(rb'(?:;base64,|"value": ?")([A-Za-z0-9+/=]{1000,}+)"')
_DROPPED = b"<dropped by runwire>"


class Body(commands.Command):
    """These protocols grow, and apps add fields of their own, so unknown ones are ignored."""

    model_config = ConfigDict(extra="ignore")

    @classmethod
    async def read(cls, request: web.Request, user: User) -> Self:
        """Read and check a request's body."""
        if EARLY_BODY in request:  # A project's `authenticate` has read it, and may do so again.
            return cls.parse(await body_json(request, user))
        text = await _within_limit(request, user) or b"{}"
        return cls.parse(await read_json(request.app[SERVER], user, request.protocol, text))


def require_whole(request: web.Request, taken: object) -> None:
    """Refuse a request if what is new in it was itself too large."""
    if _DROPPED in orjson.dumps(taken):
        raise TooLarge(request.app[SERVER].settings.max_command_bytes)


async def _within_limit(request: web.Request, user: User) -> bytes:
    server = request.app[SERVER]
    limit = server.settings.max_command_bytes
    most = limit + server.settings.max_upload_bytes_per_thread * 4 // 3
    if (request.content_length or 0) > most:
        raise TooLarge(most)
    thinned = bytearray()
    rest = bytearray()
    received = 0
    try:
        async for piece in request.content.iter_any():
            received += len(piece)
            if received > most:
                raise TooLarge(most)
            rest += piece
            while len(thinned) + len(rest) > limit:
                oldest = _BASE64.search(rest)
                if oldest is None:
                    raise TooLarge(limit)
                start, end = oldest.span(1)
                thinned += rest[:start] + _DROPPED
                del rest[:end]
            await server.quotas.pace(user, request.protocol, len(piece))
    except web.RequestPayloadError:
        raise Refusal("invalid", "The body is not encoded as its headers say.") from None
    return bytes(thinned + rest)
