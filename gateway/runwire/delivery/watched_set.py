"""The runs that a watch begins with, read a page at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.delivery.hub import Notice
from runwire.store import approvals, runs, threads
from runwire.store.conditions import EVERY_THREAD
from runwire.store.paging import page_length
from runwire.store.rows import Run

_PAGE_RUNS = 500


@dataclass(frozen=True)
class Unread:
    """What is left of a set: some unfinished runs, and then those that ended after a point."""

    run_ids: Sequence[str]
    ended_after: tuple[float, int] | None
    """An `updated_at` and a key."""


@dataclass(frozen=True)
class WatchedSet:
    user: User
    filters: Mapping[str, str]
    since: float | None

    def page(
        self, sql: Connection, unread: Unread | None, *, with_metadata: bool
    ) -> tuple[list[Notice], Unread | None]:
        """The next page, or without `unread` the first, and what is left after it."""
        unread = unread or self._whole(sql)
        unfinished = runs.get_many(sql, unread.run_ids[:_PAGE_RUNS])
        unfinished.sort(key=lambda run: run.key)
        ended = []
        if unread.ended_after:
            among = permissions.reach(self.user)
            room = _PAGE_RUNS + 1 - len(unfinished)
            ended = runs.ended(sql, among, self.filters, after=unread.ended_after, limit=room)
        notices = _notices(sql, [*unfinished, *ended][:_PAGE_RUNS], with_metadata)

        run_ids = [*(run.id for run in unfinished[len(notices) :]), *unread.run_ids[_PAGE_RUNS:]]
        ended_taken = ended[: max(0, len(notices) - len(unfinished))]
        if not run_ids and len(ended_taken) == len(ended):
            return notices, None
        if not ended_taken:
            return notices, Unread(run_ids, unread.ended_after)
        return notices, Unread(run_ids, (ended_taken[-1].updated_at, ended_taken[-1].key))

    def _whole(self, sql: Connection) -> Unread:
        among = permissions.reach(self.user)
        run_ids = runs.unfinished_ids(sql, among, self.filters)
        if among != EVERY_THREAD:
            run_ids += approvals.runs_to_review(
                sql,
                reviewable=permissions.review_reach(self.user),
                reviews=partial(permissions.holds, self.user),
                filters=self.filters,
            )
        ended_after = None if self.since is None else (self.since, 0)
        return Unread([*dict.fromkeys(run_ids)], ended_after)


def _notices(sql: Connection, found: Sequence[Run], with_metadata: bool) -> list[Notice]:
    """Those of the first runs, until they fill a page."""
    metadata = {}
    if with_metadata:
        sizes = threads.metadata_sizes(sql, {run.thread_id for run in found})
        found = found[: page_length(sizes.pop(run.thread_id, 0) for run in found)]
        metadata = threads.metadata_of(sql, {run.thread_id for run in found})
    return [
        Notice(run, open_approvals, metadata.get(run.thread_id, {}))
        for run, open_approvals in approvals.page_of_runs(sql, found)
    ]
