"""Which of a socket's commands must wait for which.

Commands run at the same time, unless one could affect the other. For example, on threads A and B:

    1  get_state A       begins, and is slow
    2  start B           begins
    3  update_state A    waits for 1, which must not see its change
    4  get_thread A      waits for 3, whose change it must see
    5  cancel, in B      waits for 2

A cancel never waits for a read. Had 5 been in A, it would wait for 3, which would no longer wait
for 1.

A list of several threads waits for every earlier change. If later changes waited for it in turn,
one slow thread would hold up all others, so they wait only for a moment.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["read", "list", "subscribe", "watch", "change", "cancel", "connection"]
"""`list` and `watch` span threads. `connection` touches nothing that is stored."""

_MOMENT_SECONDS = 0.25


@dataclass(frozen=True)
class Claim:
    """What a command reads or changes."""

    kind: Kind
    ids: frozenset[str] = frozenset()
    """Those of its thread and its run. Either may be unknown, or not exist yet."""
    feed: str | None = None
    """The subscription or the watches that it opens or closes."""
    new_run_id: str | None = None

    @property
    def changes(self) -> bool:
        return self.kind in ("change", "cancel")


def _future() -> asyncio.Future[None]:
    return asyncio.get_running_loop().create_future()


@dataclass(eq=False)
class Place:
    """A command's place in the order."""

    claim: Claim
    ids: set[str]
    after: list["Place"] = field(default_factory=list)
    after_reads: list["Place"] = field(default_factory=list)
    """These are waited for only until it is hurried."""
    after_a_moment: list["Place"] = field(default_factory=list)
    """And these only for a moment."""
    hurried: asyncio.Future[None] = field(default_factory=_future)
    """Whether it is a cancel, or a cancel waits for it."""
    left: asyncio.Future[None] = field(default_factory=_future)

    async def reached(self) -> None:
        """Wait until the command may begin."""
        await self._wait_for(self.after_a_moment, _MOMENT_SECONDS)
        await self._wait_for(self.after_reads, None)
        for earlier in self.after:
            await asyncio.shield(earlier.left)

    def hurry(self) -> None:
        places = [self]
        while places:
            place = places.pop()
            if not place.hurried.done():
                place.hurried.set_result(None)
                places += place.after

    async def _wait_for(self, places: Iterable["Place"], seconds: float | None) -> None:
        loop = asyncio.get_running_loop()
        deadline = None if seconds is None else loop.time() + seconds
        for earlier in places:
            if not (earlier.left.done() or self.hurried.done()):
                left = None if deadline is None else deadline - loop.time()
                either = [earlier.left, self.hurried]
                done, _ = await asyncio.wait(either, timeout=left, return_when="FIRST_COMPLETED")
                if not done:
                    return


class Order:
    """The commands of one socket that are not yet answered. Dicts serve as ordered sets."""

    def __init__(self) -> None:
        self._by_id: defaultdict[str, dict[Place, None]] = defaultdict(dict)
        self._by_kind: defaultdict[Kind, dict[Place, None]] = defaultdict(dict)
        self._last_of_feed: dict[str, Place] = {}
        self._starting: dict[str, Place] = {}

    def join(self, claim: Claim) -> Place:
        """Put a command last. Call `leave` when it has been answered."""
        place = Place(claim, set(claim.ids))
        for each in claim.ids:
            self._follow_those_on(each, place)
            self._by_id[each][place] = None
        self._follow_across_threads(place)
        self._by_kind[claim.kind][place] = None
        if claim.feed is not None:
            if claim.feed in self._last_of_feed:
                place.after.append(self._last_of_feed[claim.feed])
            self._last_of_feed[claim.feed] = place
        if claim.new_run_id is not None:
            self._starting[claim.new_run_id] = place
        if claim.kind == "cancel":
            place.hurry()
        return place

    def leave(self, place: Place) -> None:
        claim = place.claim
        for each in place.ids:
            del self._by_id[each][place]
            if not self._by_id[each]:
                del self._by_id[each]
        del self._by_kind[claim.kind][place]
        if claim.feed is not None and self._last_of_feed.get(claim.feed) is place:
            del self._last_of_feed[claim.feed]
        if claim.new_run_id is not None and self._starting.get(claim.new_run_id) is place:
            del self._starting[claim.new_run_id]
        # Otherwise each place would keep all earlier ones in memory.
        place.after, place.after_reads, place.after_a_moment = [], [], []
        place.left.set_result(None)

    def ids_if_starting(self, run_id: str) -> Collection[str]:
        """The ids of the unanswered command that starts this run, if there is one."""
        return self._starting[run_id].ids if run_id in self._starting else ()

    def learn_thread(self, run_id: str, thread_id: str) -> None:
        """Let the commands that name a new run count as commands on its thread."""
        for place in list(self._by_id.get(run_id, ())):
            place.ids.add(thread_id)
            self._by_id[thread_id][place] = None

    def _follow_those_on(self, shared_id: str, place: Place) -> None:
        for earlier in reversed(self._by_id[shared_id]):
            if earlier.claim.changes:
                place.after.append(earlier)
                # That one waits for all before it, but perhaps no longer for the reads.
                if not (place.claim.changes and earlier.hurried.done()):
                    return
            elif place.claim.changes:
                place.after_reads.append(earlier)

    def _follow_across_threads(self, place: Place) -> None:
        of_kind = self._by_kind
        if place.claim.changes:
            place.after_reads += of_kind["watch"]
            place.after_a_moment += of_kind["list"]
        elif place.claim.kind == "list":
            place.after += [*of_kind["change"], *of_kind["cancel"]]
        elif place.claim.kind == "watch":
            # It will be told of those changes that come later than that.
            place.after_a_moment += [*of_kind["change"], *of_kind["cancel"]]
