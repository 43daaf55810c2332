"""Which files a server was made from, and so which changes call for a new one.

A file's name cannot tell. One agent reads `prompt.md` as it is imported, and must restart when that
changes. Another writes `report.md` and `plot.py` as it runs, and a restart would cut it short. So
the server reports what it imports, reads at start-up and writes, as Python's audit events show it.
"""

import os
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_Version = tuple[int, int] | None
"""A file's time of change and its size. None if it does not exist."""

_SKIPPED_FOLDERS = frozenset(
    {".git", ".runwire", "__pycache__", "dist-packages", "node_modules", "site-packages"}
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@dataclass(frozen=True)
class Use:
    """The server has read this version of a file, or has written the file."""

    path: Path
    written: bool
    version: _Version


class Recorder:
    """An audit hook for the server's process. It reports each file once as read, once as written.

    A file that is read after start-up is not reported: its next reading will see any change.
    """

    def __init__(self, folders: Sequence[Path], report: Callable[[Use], None]) -> None:
        self.starting = True
        self._folders = folders
        self._report = report
        self._reported: set[tuple[Path, bool]] = set()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        match event:
            case "open":
                written = bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
                if written or self.starting:
                    self._record(arguments[0], written=written)
            case "os.rename":
                self._record(arguments[1], written=True)
            case "compile":  # Also of a module that turns out to have a syntax error.
                self._record(arguments[1], written=False)
            case "exec":  # Also of a module whose bytecode was cached.
                self._record(getattr(arguments[0], "co_filename", None), written=False)

    def _record(self, name: object, *, written: bool) -> None:
        # An error in a hook would be raised in the code that it observes.
        with suppress(OSError, ValueError):
            if not isinstance(name, str | bytes | os.PathLike):
                return
            path = Path(os.path.abspath(os.fsdecode(name)))
            if (path, written) not in self._reported and self._may_matter(path):
                self._reported.add((path, written))
                self._report(Use(path, written, _version(path)))

    def _may_matter(self, path: Path) -> bool:
        if is_skipped(path) or path.is_dir():  # A folder is opened to be synced.
            return False
        is_in_project = any(map(path.is_relative_to, self._folders))
        return is_in_project or path.suffix == ".py" or _is_settings(path)


class Sources:
    """What the supervisor knows of one server's files."""

    def __init__(self) -> None:
        self._read: dict[Path, _Version] = {}
        self._written: set[Path] = set()
        self._touched: set[Path] = set()

    def add(self, use: Use) -> None:
        if use.written:
            self._written.add(use.path)
        else:
            self._read[use.path] = use.version

    def touch(self, paths: Iterable[Path]) -> None:
        """These files have changed since the server was started."""
        self._touched.update(p for p in paths if p.suffix == ".py" or _is_settings(p))

    def changed(self, *, failed: bool) -> list[Path]:
        """The files that call for a new server. One that failed may have lacked any module."""
        stale = {path for path, version in self._read.items() if _version(path) != version}
        unread = {p for p in self._touched - self._read.keys() if failed or _is_settings(p)}
        return sorted((stale | unread) - self._written)


def is_skipped(path: Path) -> bool:
    """Whether a file belongs to an installed package, or to a tool's own folder."""
    return not _SKIPPED_FOLDERS.isdisjoint(path.parts) or path.is_relative_to(_STANDARD_LIBRARY)


def _is_settings(path: Path) -> bool:
    """These count even if they did not exist at start-up."""
    return path.name == "runwire.toml" or "env" in path.name.split(".")[1:]


def _version(path: Path) -> _Version:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
