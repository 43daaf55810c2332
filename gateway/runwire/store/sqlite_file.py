"""One of the SQLite files, used so that the event loop never waits for the disk to sync.

SQLite appends each commit to a write-ahead file, the WAL, and later copies that into the database.
Left to itself it would sync the disk on the thread that commits, which here is the event loop. So
it is told to do neither, and threads of this file's own do both:

    await file.run(insert)    committed: others can read it, and it survives a kill
    await file.flush()        on disk: it survives a power cut, as does every earlier commit

All who call `flush` at about the same time share one sync.

Deleting a row overwrites it with zeros, but older versions of its page stay in the WAL. After
`erased`, the WAL is therefore copied and cut to nothing within a second. Another program that is
reading, such as a backup, puts that off until it has finished.
"""

import asyncio
import os
import sqlite3
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, TypeVar

from sqlalchemy.exc import DBAPIError

from runwire.store.database import Unavailable
from runwire.store.faults import Faults
from runwire.store.stale_rows import StaleRows

_T = TypeVar("_T")

_BUSY_SECONDS = 0.05
"""Only a program other than Runwire can hold the write lock, and the loop waits little for it."""
_WAL_BYTES = 16 << 20
"""Runs rewrite the same few pages, so copying the WAL seldom copies far less."""
_QUICK_BYTES = 1 << 20
"""Writers wait while this much is copied. More is first copied beside them."""
_LOOK_SECONDS = 1
_TRIAL_BYTES = 256 << 10

_PRAGMAS = """
    PRAGMA journal_mode=WAL;
    PRAGMA synchronous=NORMAL;
    PRAGMA checkpoint_fullfsync=ON;
    PRAGMA wal_autocheckpoint=0;
    PRAGMA secure_delete=ON;
"""
_TRANSIENT = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}
# A quota, or a limit on a file's size, shows as one of the last two.
_FULL = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE}


class SqliteFile:
    """All use of `connection` must go through here. Each method may raise `Unavailable`."""

    def __init__(self, path: Path, part: str, stack: ExitStack) -> None:
        self._path = path
        self._faults = Faults(part)
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._unlocked = asyncio.Event()
        """Clear while the WAL is being copied, so that the loop need not wait for the lock."""
        self._unlocked.set()
        self._grown = asyncio.Event()
        wal = Path(f"{path}-wal")
        # A killed process leaves its WAL, which may have deleted text, and commits to flush.
        self._erased = wal.exists()
        self._changes = 0
        self._flushed = -1 if wal.exists() else 0
        self._flushing: asyncio.Future[None] | None = None
        self._flush_lock = threading.Lock()
        self._flush_error: OSError | None = None

        self._closed_last = stack.enter_context(ExitStack())
        self.connection = stack.enter_context(_connected(path, _BUSY_SECONDS))
        self._copier = stack.enter_context(_connected(path, 0))
        self._begin_wal()
        self._wal = stack.enter_context(wal.open("r+b", buffering=0))
        self._stale_rows = StaleRows(self._wal, self._pragma("page_size"))
        stack.callback(self._before_closing)
        self._threads = stack.enter_context(ThreadPoolExecutor(2, f"runwire-{part}-disk"))

    async def run(self, work: Callable[[], _T]) -> _T:
        """Do `work`, which uses the connection, on the event loop."""
        while not self._unlocked.is_set():
            await self._unlocked.wait()
        return self.run_blocking(work)

    def run_blocking(self, work: Callable[[], _T]) -> _T:
        with self._lock, self._noting_faults():
            try:
                return work()
            finally:
                self.connection.rollback()  # LangGraph leaves one open if its commit fails.
                self._count_changes()

    async def flush(self) -> None:
        """Wait until all that has been committed is on disk."""
        wanted = self._changes
        while self._flushed < wanted:
            if self._flushing is None or self._flushing.done():
                self._flushing = self._in_thread(self.flush_blocking)
            await asyncio.shield(self._flushing)

    def flush_blocking(self) -> None:
        wanted = self._changes
        with self._flush_lock:
            if self._flushed >= wanted:
                return
            # After a failure the system may report success for pages that it has given up on.
            if self._flush_error is None:
                changes = self._changes
                try:
                    sync(self._wal.fileno())
                    self._flushed = changes
                    return
                except OSError as error:
                    self._flush_error = error
            raise self._faults.note(self._flush_error, full=True)

    def erased(self) -> None:
        """Something was deleted, and must leave the WAL too. Any thread may say so."""
        self._erased = True

    async def check(self) -> None:
        """Raise unless there is room to write."""
        self._faults.require_no_refused_writes()
        await self._in_thread(self._try_writing)

    async def keep_wal_short(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._grown.wait()
            if self._grown.is_set() or self._erased or self._flush_error:
                await self._empty_wal()
            if self._grown.is_set():  # It could not be emptied.
                await asyncio.sleep(_LOOK_SECONDS)

    async def _empty_wal(self) -> None:
        if self._wal_size > _QUICK_BYTES:
            await self._in_thread(self._copy_beside_writers)
        self._unlocked.clear()
        try:
            if await self._in_thread(self._start_wal_again):
                self._grown.clear()
        except Unavailable:
            pass
        except (sqlite3.Error, OSError) as error:
            self._faults.note(error, full=True)
        finally:
            self._unlocked.set()

    def _copy_beside_writers(self) -> None:
        # The next step meets any error too, and reports it.
        with suppress(sqlite3.Error, OSError), _connected(self._path, 0) as reader:
            # Up to SQLite 3.51.2, a copy that finds nothing to do can race with a writer, and so
            # lose a later commit.
            with self._lock:
                self._begin_wal()
                # While it reads, no writer begins the WAL again, over pages not yet looked at.
                reader.executescript("BEGIN; SELECT count(*) FROM sqlite_schema;")
            [(_, frames, _)] = self._copier.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._stale_rows.look(frames)
            sync(self._bytes.fileno())

    def _start_wal_again(self) -> bool:
        with self._lock, self._noting_faults():
            if not self._copy_all():
                return False
            self._flush_error = None
            # Otherwise the WAL keeps its length, since overwriting is quicker to sync.
            if self._erased:
                self._erased = bool(self._pragma("wal_checkpoint(TRUNCATE)"))
            self._begin_wal()
            return True

    def _copy_all(self) -> bool:
        """Return False if another program is in the way. SQLite syncs what it copies."""
        version = self._pragma("data_version")
        [(busy, frames, _)] = self._copier.execute("PRAGMA wal_checkpoint(RESTART)")
        self._stale_rows.look(frames)
        if busy or not self._stale_rows.pages:
            return not busy
        with self._copier:
            self._copier.execute("BEGIN IMMEDIATE")
            if self._pragma("data_version") != version:
                return False
            self._stale_rows.wipe(self._bytes)
            sync(self._bytes.fileno())
        return True

    @cached_property
    def _bytes(self) -> BinaryIO:
        """Closing any handle to a file drops SQLite's locks on it. The WAL has none."""
        return self._closed_last.enter_context(self._path.open("r+b", buffering=0))

    def _before_closing(self) -> None:
        """SQLite would copy the WAL as it closes, with its stale rows."""
        with self._lock, suppress(sqlite3.Error, OSError):
            self._copy_all()

    @property
    def _wal_size(self) -> int:
        return os.fstat(self._wal.fileno()).st_size

    def _pragma(self, text: str) -> int:
        return int(self._copier.execute(f"PRAGMA {text}").fetchall()[0][0])

    def _begin_wal(self) -> None:
        """Make the first commit, which syncs the WAL's header. It also empties SQLite's cache."""
        self._copier.execute(f"PRAGMA user_version={self._pragma('user_version')}")

    def _count_changes(self) -> None:
        if self._changes != self.connection.total_changes:
            self._changes = self.connection.total_changes
            if self._wal_size > _WAL_BYTES and not self._grown.is_set():
                self._loop.call_soon_threadsafe(self._grown.set)

    def _try_writing(self) -> None:
        try:
            with tempfile.TemporaryFile(dir=self._path.parent) as trial:
                if self._faults.was_full and os.name == "posix":
                    trial.seek(self._path.stat().st_size)  # Its size may be what is limited.
                trial.write(bytes(_TRIAL_BYTES))
        except OSError as error:
            raise self._faults.note(error, full=True) from error
        self._faults.was_full = False

    def _in_thread(self, work: Callable[[], _T]) -> asyncio.Future[_T]:
        return self._loop.run_in_executor(self._threads, work)

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, DBAPIError) as error:
            # SQLAlchemy wraps the driver's error, and LangGraph's store raises another over it.
            cause: BaseException | None = error
            while cause is not None:
                code = getattr(cause, "sqlite_errorcode", 0)
                if code & 0xFF in _TRANSIENT:
                    raise self._faults.note(cause, full=code in _FULL) from cause
                cause = cause.__context__
            raise


@asynccontextmanager
async def open_sqlite_file(path: Path, part: str) -> AsyncIterator[SqliteFile]:
    """`part` names it in errors."""
    with ExitStack() as stack:
        file = SqliteFile(path, part, stack)
        await file.flush()
        keeping = asyncio.create_task(file.keep_wal_short())
        try:
            yield file
        finally:
            keeping.cancel()
            await asyncio.wait([keeping])


@contextmanager
def _connected(path: Path, patience: float) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=patience, check_same_thread=False)) as connection:
        connection.executescript(f"{_PRAGMAS} PRAGMA journal_size_limit={_WAL_BYTES};")
        yield connection


def sync(handle: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Some file systems have only fsync, which leaves a drive's cache.
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
            return
    getattr(os, "fdatasync", os.fsync)(handle)
