"""Hands what was committed to those on this node who follow it."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from runwire.store.rows import Approval, Chunk, Run

EVERY_RUN = ("all",)


@dataclass(frozen=True)
class Notice:
    """A run's status or approvals changed. One may come twice, or after a later one."""

    run: Run
    approvals: Sequence[Approval]


class Follower(Protocol):
    cursor: int
    live: bool

    def offer(self, chunk: Chunk, filtered: dict[Hashable, bytes]) -> None:
        """Take a chunk. `filtered` lets followers of one kind share the work of filtering it."""

    def expect(self, seq: int) -> None:
        """Learn that the log reaches `seq`."""


class Listener(Protocol):
    def notice(self, notice: Notice) -> None: ...


_Member = TypeVar("_Member")


class _Groups(dict[Hashable, set[_Member]], Generic[_Member]):
    def join(self, key: Hashable, member: _Member) -> None:
        self.setdefault(key, set()).add(member)

    def leave(self, key: Hashable, member: _Member) -> None:
        if (group := self.get(key)) is not None:
            group.discard(member)
            if not group:
                del self[key]


class Hub:
    """Nothing here waits or reads: a follower that cannot take a chunk falls behind by itself.

    Followers are grouped by run id. Listeners are grouped by audience: `EVERY_RUN`, one run, an
    owner's runs, or the runs with approvals under a scope.
    """

    def __init__(self) -> None:
        self.followers: _Groups[Follower] = _Groups()
        self.listeners: _Groups[Listener] = _Groups()

    def publish(self, run_id: str, chunks: Iterable[Chunk]) -> None:
        if followers := self.followers.get(run_id):
            for chunk in chunks:
                filtered: dict[Hashable, bytes] = {}
                for follower in tuple(followers):
                    follower.offer(chunk, filtered)

    def announce(self, notice: Notice) -> None:
        run = notice.run
        for follower in tuple(self.followers.get(run.id, ())):
            if run.deleted or run.ended_at is not None:
                follower.expect(run.seq)
        guards = {scope for a in notice.approvals for scope in (a.required_scope or "").split()}
        audiences = (EVERY_RUN, of_run(run.id), of_owner(run.owner), *map(of_scope, guards))
        for listener in {each for key in audiences for each in self.listeners.get(key, ())}:
            listener.notice(notice)


def of_run(run_id: str) -> Hashable:
    return ("run", run_id)


def of_owner(owner: str) -> Hashable:
    return ("owner", owner)


def of_scope(scope: str) -> Hashable:
    return ("scope", scope)
