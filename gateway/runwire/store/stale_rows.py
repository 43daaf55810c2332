"""Wiping the copies of rows that SQLite's `secure_delete` misses.

When SQLite moves rows between pages, it may leave their old bytes in a page's unused middle:

    header │ pointers to rows │ unused: a stale copy │ rows

Deleting such a row later overwrites only its new place, so now and then some of its text
would stay. No statement short of `VACUUM` reaches those bytes, and SQLite never reads
them, so they are overwritten in the file. The layout is that of https://sqlite.org/fileformat.html.
"""

import os
import struct
from typing import BinaryIO

_WAL_HEADER = 32
_FRAME_HEADER = 24
_FRAMES_AT_ONCE = 1000
_LEAF_HEADER = struct.Struct(">3xHHx")
_LEAF_KINDS = (0x0A, 0x0D)
_MOST_PAGES = 0x0A << 24
"""Other pages begin with a page's number. Below this, its first byte is never a leaf's kind."""


class StaleRows:
    """Every page that changes goes through the WAL, so that is where they are looked for."""

    def __init__(self, wal: BinaryIO, page_size: int) -> None:
        self.pages: set[int] = set()
        self._wal = wal
        self._page_size = page_size
        self._header = b""
        self._frames_seen = 0

    def look(self, frames: int) -> None:
        """Call it with the WAL's length, before SQLite begins that file again."""
        self._wal.seek(0)
        header = self._wal.read(_WAL_HEADER)
        if header != self._header:
            self._header = header
            self._frames_seen = 0
        size = _FRAME_HEADER + self._page_size
        self._wal.seek(_WAL_HEADER + self._frames_seen * size)
        while self._frames_seen < frames:
            count = min(_FRAMES_AT_ONCE, frames - self._frames_seen)
            some = self._wal.read(count * size)
            self._frames_seen += count
            for at in range(0, len(some), size):
                if _stale_span(some[at + _FRAME_HEADER : at + size]):
                    self.pages.add(int.from_bytes(some[at : at + 4]))

    def wipe(self, database: BinaryIO) -> None:
        """The caller holds the write lock, and has copied all of the WAL into the database."""
        if database.seek(0, os.SEEK_END) // self._page_size < _MOST_PAGES:
            for number in self.pages:
                start = database.seek((number - 1) * self._page_size)
                if span := _stale_span(database.read(self._page_size)):
                    database.seek(start + span.start)
                    database.write(bytes(len(span)))
        self.pages.clear()


def _stale_span(page: bytes) -> range | None:
    """A leaf's unused middle, unless that is all zeros."""
    if not page or page[0] not in _LEAF_KINDS:
        return None
    rows, rows_at = _LEAF_HEADER.unpack_from(page)
    unused = range(_LEAF_HEADER.size + 2 * rows, min(rows_at, len(page)))
    is_blank = page[unused.start : unused.stop] == bytes(len(unused))
    return None if is_blank else unused
