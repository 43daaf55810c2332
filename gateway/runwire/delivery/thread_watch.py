"""The part of a watch that tells of threads' new titles and metadata."""

from collections.abc import Mapping
from functools import partial

from runwire.access import permissions
from runwire.access.identity import User
from runwire.delivery.hub import ThreadNotice
from runwire.delivery.outbox import Outbox
from runwire.delivery.subscription import Source
from runwire.delivery.topics import of_threads
from runwire.json_values import timestamp
from runwire.store import thread_edits
from runwire.store.database import Unavailable
from runwire.store.rows import ListedThread, Thread
from runwire_protocol.results import ThreadDetails, ThreadFacts

_PAGE_THREADS = 16
"""Each may have 64 KiB of metadata."""


def facts_of(thread: Thread | ListedThread) -> ThreadFacts:
    return ThreadFacts(
        thread_id=thread.id,
        graph=thread.graph,
        owner=thread.owner,
        title=thread.title,
        created_at=timestamp(thread.created_at),
        updated_at=timestamp(thread.updated_at),
    )


def details_of(thread: Thread) -> ThreadDetails:
    return ThreadDetails(**facts_of(thread), metadata=thread.metadata)


class ThreadWatch:
    """Sends each edit as it comes. One that falls behind reads the edited threads later."""

    def __init__(
        self, source: Source, outbox: Outbox, watch_id: str, user: User, filters: Mapping[str, str]
    ) -> None:
        self._source = source
        self._outbox = outbox
        self._id = watch_id
        self._reach = permissions.reach(user)
        self._filters = filters
        self._unsent_after: thread_edits.Position | None = None
        self._closed = False

    def begin(self, since: float | None) -> None:
        """Send what has been edited `since`, and all that is from now on."""
        for topic in of_threads(self._reach):
            self._source.hub.thread_listeners.join(topic, self)
        if since is not None:
            self._fall_behind((since, ""))

    def close(self) -> None:
        self._closed = True
        for topic in of_threads(self._reach):
            self._source.hub.thread_listeners.leave(topic, self)
        self._outbox.forget(self)

    def notice(self, notice: ThreadNotice) -> None:
        thread = notice.thread
        matches = all(getattr(thread, name) == value for name, value in self._filters.items())
        if self._closed or not matches or not self._reach.holds(thread.owner, notice.labels):
            return
        if self._outbox.awaits_ack(thread):
            self._outbox.postpone(partial(self.notice, notice))
        elif self._outbox.full:
            self._fall_behind((notice.edited_at, ""))
        else:
            self._send(thread)

    async def catch_up(self) -> None:
        after, self._unsent_after = self._unsent_after, None
        if after is None:
            return
        read = partial(thread_edits.page, among=self._reach, after=after, limit=_PAGE_THREADS)
        try:
            page = await self._source.database.read(partial(read, **self._filters))
        except Unavailable:
            self._fall_behind(after)
            raise
        if self._closed:
            return
        for thread in page:
            self._send(thread)
        if len(page) == _PAGE_THREADS:
            self._fall_behind((page[-1].edited_at or 0, page[-1].id))

    def _fall_behind(self, after: thread_edits.Position) -> None:
        self._unsent_after = min(after, self._unsent_after or after)
        self._outbox.defer(self)

    def _send(self, thread: Thread) -> None:
        self._outbox.say("thread", {"watch_id": self._id, **details_of(thread)})
