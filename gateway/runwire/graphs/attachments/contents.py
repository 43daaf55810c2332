"""The bytes of uploads in this process's memory, with one copy for all the runs that have one."""

import asyncio
import gc
import time
from base64 import b64encode
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from runwire.settings import MIB
from runwire.store import uploads
from runwire.store.database import Database
from runwire.store.uploads import Upload

_BYTES_BETWEEN_COLLECTIONS = 128 * MIB
_SHARE_OF_TIME = 0.02
"""A collection holds the event loop, for longer the more runs are under way."""


@dataclass(eq=False)
class Content:
    upload: Upload
    base64: str = ""
    loading: asyncio.Lock = field(default_factory=asyncio.Lock)


class _Contents:
    def __init__(self) -> None:
        self._by_id: WeakValueDictionary[str, Content] = WeakValueDictionary()
        self._bytes_since_collection = 0
        self._no_collection_before = 0.0

    async def load(self, database: Database, upload: Upload) -> Content:
        content = self._by_id.setdefault(upload.id, Content(upload))
        async with content.loading:
            if not content.base64:
                self._make_room(upload.size)
                pieces = uploads.read(database, upload)
                content.base64 = "".join([b64encode(each).decode() async for each in pieces])
        return content

    def _make_room(self, size: int) -> None:
        """A stopped run's state waits for the collector, which counts a photo as nothing."""
        self._bytes_since_collection += size
        began = time.monotonic()
        is_due = self._bytes_since_collection > _BYTES_BETWEEN_COLLECTIONS
        if is_due and began >= self._no_collection_before:
            gc.collect()
            self._bytes_since_collection = 0
            self._no_collection_before = began + (time.monotonic() - began) / _SHARE_OF_TIME


CONTENTS = _Contents()
