"""A watch: a live set of runs, with their status and open approvals."""

from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, TypeVar

from runwire.client.changes import Changes
from runwire.client.connection import Connection
from runwire_protocol import ENDED, Refusal
from runwire_protocol.results import RunSummary, ThreadDetails, Watching

ENDED_KEPT = 1000
THREADS_KEPT = 1000

_Item = TypeVar("_Item")


class Watches:
    """A connection's watches. The server gives each a new id on every socket."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.open: set[WatchedSet] = set()
        self.by_id: dict[str, WatchedSet] = {}


class WatchedSet:
    """One watch's runs, and which of them have changed since they were read."""

    def __init__(self, owner: Watches, filters: dict[str, Any], since: datetime | None) -> None:
        self.runs: dict[str, RunSummary] = {}
        self.threads: dict[str, ThreadDetails] = {}
        self._owner = owner
        self._filters = filters
        self._since = since
        self._id = ""
        self._ended: dict[str, None] = {}
        self._unread: dict[str, RunSummary] = {}
        self._unread_threads: dict[str, ThreadDetails] = {}
        self._coming: list[RunSummary] | None = None
        self._changes = Changes()
        self._filled = False
        self._closed = False

    async def begin(self) -> None:
        """Open the watch, and return once its first set is here."""
        opened_at = datetime.now(UTC)
        await self._watch()
        # From now on, a set must include the runs that ended while there was no socket.
        self._since = self._since or opened_at
        await self._changes.until(lambda: self._filled)

    def read(self) -> AsyncIterator[RunSummary]:
        """Yield the latest summary of each run that has changed, until closed."""
        return self._read(self._unread)

    def read_threads(self) -> AsyncIterator[ThreadDetails]:
        return self._read(self._unread_threads)

    def replace(self, runs: list[RunSummary], *, more: bool) -> None:
        """Take a new set. With `more`, it is whole only at `complete`."""
        self._coming = runs
        if not more:
            self.complete()

    def complete(self) -> None:
        """Put the set that has come in place of the old one."""
        runs = self._coming or []
        self._coming = None
        for run_id in self.runs.keys() - {run["run_id"] for run in runs}:
            if run_id in self._ended:
                del self.runs[run_id], self._ended[run_id]
            else:
                self.update({**self.runs[run_id], "deleted": True})
        for run in sorted(runs, key=lambda run: run["updated_at"]):
            self.update(run)
        self._filled = True
        self._changes.notify()

    def update(self, run: RunSummary) -> None:
        """Take one run's summary, unless a later one is here."""
        if self._coming is not None:
            self._coming.append(run)
            return
        run_id = run["run_id"]
        known = self.runs.get(run_id)
        if run.get("deleted"):
            self.runs.pop(run_id, None)
        elif known and known["seq"] >= run["seq"]:
            return
        else:
            self.runs[run_id] = run
        self._unread[run_id] = run
        if run.get("deleted") or run["status"] in ENDED:
            self._ended[run_id] = None
            self._forget_oldest()
        else:
            self._ended.pop(run_id, None)  # It may return to a reviewer, with another approval.
        self._changes.notify()

    def update_thread(self, thread: ThreadDetails) -> None:
        """Take a thread's new title and metadata, unless later ones are here."""
        thread_id = thread["thread_id"]
        known = self.threads.get(thread_id)
        if known and known["updated_at"] > thread["updated_at"]:
            return
        self.threads.pop(thread_id, None)
        self.threads[thread_id] = thread
        if not known or _edit(known) != _edit(thread):
            self._unread_threads[thread_id] = thread
        if len(self.threads) > THREADS_KEPT:
            oldest = next(iter(self.threads))
            del self.threads[oldest]
            self._unread_threads.pop(oldest, None)
        self._changes.notify()

    def rejoin(self) -> None:
        """Open the watch again, on a new socket."""
        self._owner.connection.spawn(self._rejoin())

    def fail(self, error: Exception) -> None:
        """Stop watching, and raise `error` in whoever waits for more."""
        self._owner.open.discard(self)
        self._changes.fail(error)

    def close(self) -> None:
        """Stop watching, and stop any reader."""
        self._closed = True
        self._owner.open.discard(self)
        if self._owner.by_id.get(self._id) is self:
            del self._owner.by_id[self._id]
            self._owner.connection.tell("unwatch", {"watch_id": self._id})
        self._changes.notify()

    async def _read(self, unread: dict[str, _Item]) -> AsyncIterator[_Item]:
        while True:
            await self._changes.until(lambda: unread or self._closed)
            if self._closed:
                return
            yield unread.pop(next(iter(unread)))

    async def _rejoin(self) -> None:
        try:
            await self._watch()
        except Refusal as refusal:
            self.fail(refusal)

    async def _watch(self) -> None:
        since = {"since": self._since} if self._since else {}
        await self._owner.connection.call("watch", self._filters | since, self._acknowledged)

    def _acknowledged(self, watching: Watching) -> None:
        self._id = watching["watch_id"]
        self._owner.by_id[self._id] = self
        self._owner.open.add(self)
        if self._closed:
            self.close()

    def _forget_oldest(self) -> None:
        if len(self._ended) > ENDED_KEPT:
            run_id = next(iter(self._ended))
            del self._ended[run_id]
            self._unread.pop(run_id, None)
            forgotten = self.runs.pop(run_id, None)
            if forgotten:
                self._since = datetime.fromisoformat(forgotten["updated_at"])


def _edit(thread: ThreadDetails) -> object:
    return thread["title"], thread["metadata"]


class Watch:
    """A live set of runs. `async for` gives each run at first, and again when it changes.

    A slow reader gets a run's latest summary, not every one. A run that leaves the set, because it
    was deleted or may no longer be seen, comes a last time with `deleted`.
    """

    def __init__(self, watched: WatchedSet) -> None:
        self._watched = watched

    def __aiter__(self) -> AsyncIterator[RunSummary]:
        return self._watched.read()

    @property
    def runs(self) -> Mapping[str, RunSummary]:
        """The unfinished runs, and the last thousand that ended, by id."""
        return MappingProxyType(self._watched.runs)

    @property
    def threads(self) -> Mapping[str, ThreadDetails]:
        """The last thousand threads whose title or metadata changed, by id."""
        return MappingProxyType(self._watched.threads)

    def thread_changes(self) -> AsyncIterator[ThreadDetails]:
        """Give each of those whenever it changes. A slow reader gets only the latest."""
        return self._watched.read_threads()

    async def unwatch(self) -> None:
        """End the watch, and any loop over it."""
        self._watched.close()
