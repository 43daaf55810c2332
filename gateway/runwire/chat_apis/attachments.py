"""Files in messages: inline ones become uploads, and uploads go out as addresses."""

import base64
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote_to_bytes

from aiohttp import hdrs, web

from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.commands.credentials import issue_ticket
from runwire.graphs.attachments.references import is_id
from runwire.store import uploads
from runwire.store.uploads import Upload
from runwire.transports.requests import SERVER, TooLarge
from runwire.uploads import describing
from runwire.uploads.receiving import receive
from runwire_protocol import Refusal, Snapshot
from runwire_protocol.commands import TicketRequest

_UPLOAD = re.compile(r"(?:[^?#]*/uploads/)?(upl_\w+)(?:\?.*)?")


@dataclass(frozen=True)
class File:
    """`url` is a data URL, a web address or, from a client, an upload's id."""

    url: str
    media_type: str
    filename: str | None = None


class Inline:
    """Turns a client's files into content blocks. Nothing is ever fetched."""

    def __init__(self, server: Server, user: User, graph: str) -> None:
        self._server = server
        self._user = user
        self._graph = graph
        self._earlier: list[Upload] = []

    async def reuse_those_of(self, turn: Snapshot) -> None:
        """An edited or regenerated message brings its files again, in the same order."""
        reading = partial(uploads.of_thread, thread_id=turn["thread_id"])
        held = await self._server.database.read(reading)
        named = [block.get("upload_id") for block in turn["messages"][0].get("blocks", ())]
        self._earlier = [held[upload_id] for upload_id in named if upload_id in held]

    async def block(self, file: File) -> dict[str, Any]:
        if file.url.startswith("data:"):
            upload = await self._upload(file)
            return {"type": _kind(upload.about["mime_type"]), "upload_id": upload.id}
        named = _UPLOAD.fullmatch(file.url)
        if named and is_id(named[1]):
            return {"type": _kind(file.media_type), "upload_id": named[1]}
        if not file.url.startswith(("https://", "http://")):
            raise Refusal("invalid", "messages: a file is inline, an upload, or at an http(s) URL.")
        return {"type": _kind(file.media_type), "url": file.url, "mime_type": file.media_type}

    async def _upload(self, file: File) -> Upload:
        server = self._server
        stated_type, content = _decoded(file.url)
        if len(content) > server.settings.max_upload_bytes:
            raise TooLarge(server.settings.max_upload_bytes)
        about = describing.about(stated_type or file.media_type, file.filename)
        alike = (each for each in self._earlier if (each.about, each.size) == (about, len(content)))
        if earlier := next(alike, None):
            self._earlier.remove(earlier)
            slices = uploads.read(server.database, earlier, 0, earlier.size)
            if b"".join([each async for each in slices]) == content:
                return earlier

        async def pieces() -> AsyncIterator[bytes]:
            yield content

        return await receive(
            server.database,
            server.settings,
            self._user,
            pieces(),
            about=about,
            expected_size=len(content),
            graph=self._graph,
        )


def _decoded(data_url: str) -> tuple[str, bytes]:
    head, _, data = data_url.removeprefix("data:").partition(",")
    try:
        is_base64 = head.endswith(";base64")
        content = base64.b64decode(data, validate=True) if is_base64 else unquote_to_bytes(data)
    except ValueError:
        raise Refusal("invalid", "messages: a file's base64 is malformed.") from None
    if not content:
        raise Refusal("invalid", "messages: a file is empty.")
    return head.partition(";")[0], content


def _kind(media_type: str) -> str:
    kind = media_type.partition("/")[0]
    return kind if kind in ("image", "audio", "video") else "file"


class Links:
    """Addresses that an `<img>` can load. With auth, each has a ticket for its one upload."""

    def __init__(self, request: web.Request, user: User) -> None:
        self._request = request
        self._user = user
        self._urls: dict[str, str] = {}

    async def prepare(self, run: Snapshot) -> None:
        """Call this before asking for the files of a run's messages."""
        for message in run["messages"]:
            for block in message.get("blocks", ()):
                upload_id = block.get("upload_id")
                if is_id(upload_id) and upload_id not in self._urls:
                    self._urls[str(upload_id)] = await self._url(str(upload_id))

    def files(self, message: Mapping[str, Any]) -> list[File]:
        found = []
        for block in message.get("blocks", ()):
            by_default = f"{block['type']}/*" if block["type"] != "file" else describing.UNKNOWN
            media_type = str(block.get("mime_type") or by_default)
            url = self._urls.get(str(block.get("upload_id"))) or block.get("url")
            if not url and block.get("base64"):
                url = f"data:{media_type};base64,{block['base64']}"
            if isinstance(url, str) and url.startswith(("https://", "http://", "data:")):
                name = block.get("filename")
                found.append(File(url, media_type, name if isinstance(name, str) else None))
        return found

    async def _url(self, upload_id: str) -> str:
        request = self._request
        server = request.app[SERVER]
        is_secure = request.secure or request.headers.get(hdrs.X_FORWARDED_PROTO) == "https"
        mounted_at = re.split("/(?:ag-ui|ai-sdk)/", request.rel_url.raw_path)[0]
        url = f"{'https' if is_secure else 'http'}://{request.host}{mounted_at}/uploads/{upload_id}"
        if server.auth is None:
            return url
        server.quotas.spend(self._user, request.protocol)  # As if they had asked for it.
        ticket = await issue_ticket(server, self._user, TicketRequest(upload_id=upload_id))
        return f"{url}?ticket={ticket['ticket']}"
