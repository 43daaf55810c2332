"""The status and approvals of many runs, without their events."""

from collections.abc import Callable, Hashable
from functools import partial

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import ProjectUser, User
from runwire.access.visibility import Exposure, View
from runwire.delivery.hub import Notice, of_owner, of_scope, of_threads
from runwire.delivery.notices import read_notices
from runwire.delivery.outbox import Outbox
from runwire.delivery.subscription import Source
from runwire.store import approvals, runs
from runwire.store.conditions import EVERY_THREAD, NO_THREAD
from runwire_protocol import commands
from runwire_protocol.results import RunSummary


class Watch:
    """Sends the whole set, then each change. One that falls behind sends the whole set again."""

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
        self._live = False
        self._closed = False
        self._during_read: list[Notice] | None = None
        self._reviewing: dict[str, list[str]] = {}
        source.hub.wants_metadata |= isinstance(user, ProjectUser)
        for audience in self._audiences():
            source.hub.listeners.join(audience, self)
        outbox.defer(self)

    def close(self) -> None:
        self._closed = True
        self._live = False
        for audience in self._audiences():
            self._source.hub.listeners.leave(audience, self)
        self._outbox.forget(self)

    def notice(self, notice: Notice) -> None:
        if any(getattr(notice.run, name) != value for name, value in self._filters.items()):
            return
        if self._outbox.awaits_ack(notice.run):
            self._outbox.postpone(partial(self.notice, notice))
        elif self._during_read is not None:
            self._during_read.append(notice)
        elif self._live and self._outbox.full:
            self._live = False
            self._outbox.defer(self)
        elif self._live:
            summary = self._summarise(notice)
            if summary:
                self._outbox.say("run", {"watch_id": self._id, **summary})

    async def catch_up(self) -> None:
        meanwhile: list[Notice] = []
        self._during_read = meanwhile
        try:
            current = await self._source.database.read(self._read)
        finally:
            self._during_read = None
        if self._closed:
            return
        self._reviewing.clear()
        summaries = list(filter(None, map(self._summarise, current)))
        self._outbox.say("runs", {"watch_id": self._id, "runs": summaries})
        self._live = True
        for notice in meanwhile:
            self.notice(notice)

    def shows_the_same_to(self, user: User) -> bool:
        def rights(each: User) -> object:
            return each.scopes, permissions.reach(each), permissions.review_reach(each)

        return rights(user) == rights(self._user)

    def _audiences(self) -> list[Hashable]:
        readable = of_threads(permissions.reach(self._user))
        return [*readable, of_owner(self._user.identity), *map(of_scope, self._user.scopes)]

    def _read(self, sql: Connection) -> list[Notice]:
        among = permissions.reach(self._user)
        since = self.wanted.since
        ended_since = since.timestamp() if since else None
        found = runs.unfinished(sql, among=among, ended_since=ended_since, **self._filters)
        if among != EVERY_THREAD:
            to_review = approvals.page(
                sql,
                among=NO_THREAD,
                reviewable=permissions.review_reach(self._user),
                reviews=lambda guard: permissions.holds(self._user, guard),
                filters=self._filters,
                status="open",
            )
            found += runs.get_many(sql, {a.run_id for a in to_review} - {run.id for run in found})
        return read_notices(sql, self._source.hub, found)

    def _summarise(self, notice: Notice) -> RunSummary | None:
        run = notice.run
        labels = notice.labels if self._source.hub.wants_metadata else ()
        user = permissions.as_finder(self._user, run, labels)
        summary = View(user, run.owner, self._exposure(run.graph)).summary(run, notice.approvals)
        # By the time that another server hears of a deletion, the thread's metadata has gone.
        own_deletion = run.deleted and run.owner == user.identity
        if own_deletion or permissions.can_read(user, run):
            return summary
        # A reviewer hears of a run only when the approvals that are theirs to decide change.
        theirs = [card["approval_id"] for card in summary["approvals"]]
        before = self._reviewing.pop(run.id, [])
        if theirs:
            self._reviewing[run.id] = theirs
        return summary if theirs != before else None
