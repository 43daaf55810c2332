"""Telling a power cut from a killed process, and keeping clients right after one.

Tokens are sent before they are on disk. Suppose that a client has seen event 50, and that a cut
leaves 40 in the log. The run goes on, and has a new event 50 before the client is back. The client
would miss the `retract` of what it drew. So after a cut, each unfinished run skips far ahead, and
a cursor that falls in the gap gets a snapshot.

A killed process loses nothing, since the system still has its writes. A file tells the two apart:
it is there while a server runs, and names the system's boot.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from runwire.store.database import Unavailable
from runwire.store.sqlite_file import SqliteFile, sync

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def may_have_lost_writes(database: Path) -> bool:
    """Where the system does not name its boots, any unclean stop counts."""
    try:
        then = _marker(database).read_bytes()
    except FileNotFoundError:
        return False
    return not then or then != _boot()


@asynccontextmanager
async def in_use(database: Path, file: SqliteFile) -> AsyncIterator[None]:
    await file.flush()
    _mark(database)
    try:
        yield
    finally:
        with suppress(Unavailable, OSError):
            await file.flush()
            _marker(database).unlink()


def _mark(database: Path) -> None:
    with _marker(database).open("wb", buffering=0) as marker:
        marker.write(_boot())
        sync(marker.fileno())
    for folder in database.parents[:2]:  # The first may be new itself.
        with suppress(OSError):  # Windows cannot open a folder.
            _sync_folder(folder)


def _marker(database: Path) -> Path:
    return Path(f"{database}.boot")


def _boot() -> bytes:
    with suppress(OSError):
        return _BOOT_ID.read_bytes()
    return b""


def _sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
