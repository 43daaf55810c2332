"""Giving a graph the bytes of its uploads, and taking them out of all that it gives back.

    stored, logged and sent   {"type": "image", "upload_id": "upl_…", "mime_type": "image/png"}
    in the graph's memory     the same, with "base64": "iVBOR…"

Bytes are known by their value, and not by the block that they are in. So a photo that a node has
resized is stored as the node's own data, and one that it has only moved is still a reference.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from langgraph.checkpoint.serde.base import SerializerProtocol

from runwire.graphs.attachments import references
from runwire.graphs.attachments.contents import CONTENTS, Content
from runwire.graphs.attachments.walking import replaced
from runwire.json_values import ABRIDGE
from runwire.store import uploads
from runwire.store.database import Database
from runwire.store.uploads import Upload

_T = TypeVar("_T")

_LEAST_CHARS = 256
"""Outside its block, shorter base64 might be the same as some other text by chance."""


class Attachments:
    """The uploads of one thread, for one leg or one edit. With no `database`, it opens none."""

    def __init__(self, database: Database | None = None, thread_id: str = "") -> None:
        self.are_open = database is not None
        self._database = database
        self._thread_id = thread_id
        self._held: dict[str, Upload] | None = None
        self._by_id: dict[str, Content] = {}
        self._by_length: dict[int, list[Content]] = {}
        self._data_urls: dict[str, str] = {}
        """By their references."""

    async def whole(self, value: _T) -> _T:
        """With the bytes of the uploads that it names. Raises `Unavailable`."""
        if self._database is None:
            return value
        named = {*references.ids_within(value)}
        for upload_id in named - self._by_id.keys():
            await self._load(self._database, upload_id)
        return self.restored(value) if named else value

    def restored(self, value: _T) -> _T:
        """As `whole`, for uploads that are already loaded."""
        return cast(_T, replaced(value, self._with_bytes)) if self._by_id else value

    def abridged(self, value: _T) -> _T:
        """With references in place of those bytes."""
        return cast(_T, replaced(value, self._without_bytes)) if self._by_id else value

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this, every event, card and output is abridged. After it, no bytes are held."""
        token = ABRIDGE.set(self.abridged if self.are_open else None)
        try:
            yield
        finally:
            ABRIDGE.reset(token)
            # Copies of the context still lead here: asyncio keeps a cancelled timer's for minutes.
            self._by_id, self._by_length, self._data_urls = {}, {}, {}

    async def _load(self, database: Database, upload_id: str) -> None:
        if self._held is None:
            self._held = await database.read(partial(uploads.of_thread, thread_id=self._thread_id))
        if upload_id not in self._held:
            return
        content = await CONTENTS.load(database, self._held[upload_id])
        self._by_id[upload_id] = content
        if len(content.base64) >= _LEAST_CHARS:
            self._by_length.setdefault(len(content.base64), []).append(content)

    def _with_bytes(self, value: str | dict[str, Any]) -> object:
        content = self._by_id.get(references.id_named_by(value) or "")
        if content is None:
            return value
        if isinstance(value, dict):
            mime_type = content.upload.about["mime_type"]
            return {"mime_type": mime_type, **value, "base64": content.base64}
        if value not in self._data_urls:
            self._data_urls[value] = references.data_url_head(value) + content.base64
        return self._data_urls[value]

    def _without_bytes(self, value: str | dict[str, Any]) -> object:
        if isinstance(value, dict):
            return self._block_without_bytes(value) if "upload_id" in value else value
        if len(value) < _LEAST_CHARS:
            return value
        head = references.data_url_head(value)
        for content in self._by_length.get(len(value) - len(head), ()):
            if value is content.base64 or value.endswith(content.base64):
                return references.as_text(head, content.upload.id)
        return value

    def _block_without_bytes(self, block: dict[str, Any]) -> dict[str, Any]:
        rest = {key: each for key, each in block.items() if key != "base64"}
        content = self._by_id.get(references.id_named_by(rest) or "")
        encoded = block.get("base64")
        has_its_bytes = content and isinstance(encoded, str) and encoded == content.base64
        return rest if has_its_bytes else block


@dataclass(frozen=True)
class Abridging:
    """A serializer for what a leg stores beside its checkpoints."""

    serde: SerializerProtocol
    attachments: Attachments

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self.serde.dumps_typed(self.attachments.abridged(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self.attachments.restored(self.serde.loads_typed(data))
