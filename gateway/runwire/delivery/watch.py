"""The status and approvals of many runs, without their events, and changes to their threads."""

from collections.abc import Callable, Iterable
from functools import partial

from runwire.access import permissions
from runwire.access.identity import ProjectUser, User
from runwire.access.visibility import Exposure, View
from runwire.delivery.hub import Notice
from runwire.delivery.outbox import Outbox
from runwire.delivery.subscription import Source
from runwire.delivery.thread_watch import ThreadWatch
from runwire.delivery.topics import of_owner, of_scope, of_threads
from runwire.delivery.watched_set import Unread, WatchedSet
from runwire.store.database import Unavailable
from runwire_protocol import commands
from runwire_protocol.results import RunSummary, WatchedRuns


class Watch:
    """Sends the whole set, then each change. One that falls behind sends the whole set again.

    A large set goes a page at a time, as the reader takes them, and changes go in between. All but
    its first page are sent as changes, so a client that knows nothing of pages still gets it all.
    """

    def __init__(
        self,
        source: Source,
        outbox: Outbox,
        watch_id: str,
        user: User,
        wanted: commands.Watch,
        exposure: Callable[[str], Exposure],
    ) -> None:
        self.wanted = wanted
        self._source = source
        self._outbox = outbox
        self._id = watch_id
        self._user = user
        self._exposure = exposure
        self._filters = wanted.model_dump(include={"thread_id", "graph"}, exclude_none=True)
        since = wanted.since.timestamp() if wanted.since else None
        self._set = WatchedSet(user, self._filters, since)
        self._threads = ThreadWatch(source, outbox, watch_id, user, self._filters)
        self._unread: Unread | None = None
        """Set while a large set is being sent."""
        self._live = False
        self._closed = False
        self._during_read: list[Notice] | None = None
        self._reviewing: set[str] = set()
        """The runs that the caller is shown only for an approval that is theirs to decide."""
        source.hub.wants_metadata |= isinstance(user, ProjectUser)
        for topic in self._topics():
            source.hub.listeners.join(topic, self)
        outbox.defer(self)

    def close(self) -> None:
        self._closed = True
        self._live = False
        for topic in self._topics():
            self._source.hub.listeners.leave(topic, self)
        self._outbox.forget(self)
        self._threads.close()

    def notice(self, notice: Notice) -> None:
        if any(getattr(notice.run, name) != value for name, value in self._filters.items()):
            return
        if self._outbox.awaits_ack(notice.run):
            self._outbox.postpone(partial(self.notice, notice))
        elif self._during_read is not None:
            self._during_read.append(notice)
        elif self._live and self._outbox.full:
            self._live = False
            self._unread = None
            self._outbox.defer(self)
        elif self._live:
            self._send_change(notice)

    async def catch_up(self) -> None:
        await self._source.hub.catch_up(self._topics())
        with_metadata = self._source.hub.wants_metadata
        read = partial(self._set.page, unread=self._unread, with_metadata=with_metadata)
        meanwhile: list[Notice] = []
        self._during_read = meanwhile
        try:
            page, unread = await self._source.database.read(read)
        except Unavailable:
            self._live = False  # What changed meanwhile is lost, so the set must begin again.
            self._unread = None
            raise
        finally:
            self._during_read = None
        if self._closed:
            return
        # A run may be deleted, or found a second time, once the set has been begun.
        current = {each.run.id: each for each in page if not each.run.deleted}
        if self._unread is None:
            self._send_first(current.values(), more=unread is not None)
        else:
            self._send_further(current.values(), more=unread is not None)
        self._unread = unread
        self._live = True
        if unread:
            self._outbox.defer(self)
        # Even if the page has filled the outbox. Or a large set might begin again for ever.
        for notice in meanwhile:
            sent = current.get(notice.run.id)
            if sent is None or sent.run.seq <= notice.run.seq:
                self._send_change(notice)

    def shows_the_same_to(self, user: User) -> bool:
        def rights(each: User) -> object:
            return each.scopes, permissions.reach(each), permissions.review_reach(each)

        return rights(user) == rights(self._user)

    def _topics(self) -> list[str]:
        readable = of_threads(permissions.reach(self._user))
        return [*readable, of_owner(self._user.identity), *map(of_scope, self._user.scopes)]

    def _send_first(self, page: Iterable[Notice], *, more: bool) -> None:
        self._reviewing.clear()
        first = WatchedRuns(watch_id=self._id, runs=list(filter(None, map(self._summarise, page))))
        if more:
            first["more"] = True
        self._outbox.say("runs", first)
        self._threads.begin(self._set.since)

    def _send_further(self, page: Iterable[Notice], *, more: bool) -> None:
        for notice in page:
            self._send_change(notice)
        if not more:
            self._outbox.say("runs_end", {"watch_id": self._id})

    def _send_change(self, notice: Notice) -> None:
        summary = self._summarise(notice)
        if summary:
            self._outbox.say("run", {"watch_id": self._id, **summary})

    def _summarise(self, notice: Notice) -> RunSummary | None:
        run = notice.run
        labels = notice.labels if self._source.hub.wants_metadata else ()
        user = permissions.as_finder(self._user, run, labels)
        summary = View(user, run.owner, self._exposure(run.graph)).summary(run, notice.approvals)
        # By the time that another server hears of a deletion, the thread's metadata has gone.
        own_deletion = run.deleted and run.owner == user.identity
        if own_deletion or permissions.can_read(user, run):
            return summary
        if summary["approvals"]:
            self._reviewing.add(run.id)
            return summary
        if run.id not in self._reviewing:
            return None
        # What becomes of the run from here on is not a reviewer's to know, so it leaves their set.
        self._reviewing.remove(run.id)
        summary["deleted"] = True
        return summary
