"""Uploads, which go over plain HTTP and so hold up nothing on the socket."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast
from urllib.parse import quote, urlsplit

import httpx

from runwire.client.calls import as_refusal
from runwire.client.credential import Credential
from runwire_protocol.uploads import Upload

_PIECE_BYTES = 256 * 1024
_SILENCE_SECONDS = 60


class Files:
    def __init__(self, socket_url: str, credential: Credential) -> None:
        address = urlsplit(socket_url)
        scheme = address.scheme.replace("ws", "http")
        self._url = f"{scheme}://{address.netloc}{address.path.removesuffix('/ws')}"
        self._credential = credential

    async def upload(
        self, file: bytes | str | os.PathLike[str], mime_type: str | None, query: dict[str, str]
    ) -> Upload:
        headers = {"Content-Type": mime_type} if mime_type else {}
        if isinstance(file, bytes):
            response = await self._ask("POST", "/uploads", headers, params=query, content=file)
        else:
            query = {"filename": Path(file).name, **query}
            with await asyncio.to_thread(Path(file).open, "rb") as opened:
                if size := os.fstat(opened.fileno()).st_size:  # A pipe has none.
                    headers["Content-Length"] = str(size)
                body = _pieces(opened)
                response = await self._ask("POST", "/uploads", headers, params=query, content=body)
        return cast(Upload, response.json())

    async def download(self, upload_id: str) -> bytes:
        return (await self._ask("GET", _path(upload_id), {})).content

    async def url(self, upload_id: str) -> str:
        response = await self._ask("POST", "/tickets", {}, json={"upload_id": upload_id})
        return f"{self._url}{_path(upload_id)}?ticket={response.json()['ticket']}"

    async def _ask(
        self, method: str, path: str, headers: dict[str, str], **options: Any
    ) -> httpx.Response:
        if token := await self._credential.supply():
            headers = {**headers, "Authorization": f"Bearer {token}"}
        try:
            async with httpx.AsyncClient(timeout=_SILENCE_SECONDS) as http:
                response = await http.request(method, self._url + path, headers=headers, **options)
        except httpx.TransportError as error:
            raise ConnectionError(f"{method} {path} failed: {error!r}") from error
        if response.is_success:
            return response
        with suppress(ValueError, LookupError, TypeError):  # A proxy has its own errors.
            raise as_refusal(response.json()["error"])
        raise ConnectionError(f"{method} {path} got the status {response.status_code}")


def _path(upload_id: str) -> str:
    return f"/uploads/{quote(upload_id, safe='')}"


async def _pieces(file: BinaryIO) -> AsyncIterator[bytes]:
    while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
        yield piece
