"""Hands what was committed to those on this server who follow it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

from runwire.store.conditions import AllOf, AnyOf, Condition, Labelled, OwnedBy
from runwire.store.labels import labels_of
from runwire.store.rows import Approval, Chunk, Run

EVERY_RUN = ("all",)
_YOUNG_BYTES = 256 * 1024


@dataclass(frozen=True)
class Notice:
    """A run's status or approvals changed. One may come twice, or after a later one."""

    run: Run
    approvals: Sequence[Approval]
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Of its thread. It may be left out unless the hub `wants_metadata`."""

    @cached_property
    def labels(self) -> frozenset[str]:
        return labels_of(self.metadata)


@dataclass
class YoungLog:
    """The whole log of a run that began on this server and executes here, while that is short.

    Its first subscriber and its ending then need not read it back.
    """

    run: Run
    chunks: list[Chunk]
    size: int = 0

    def extend(self, chunks: Sequence[Chunk]) -> bool:
        """Return whether it is still whole and short."""
        follows = not chunks or chunks[0].first_seq == self.chunks[-1].last_seq + 1
        self.chunks += chunks
        self.size += sum(len(chunk.body) for chunk in chunks)
        return follows and self.size < _YOUNG_BYTES


class Follower(Protocol):
    cursor: int
    live: bool

    def offer(self, chunk: Chunk, filtered: dict[Hashable, bytes], alone: bool) -> None:
        """Take a chunk, which came `alone` or with others that could share its frame.

        `filtered` lets followers of one kind share the work of filtering it.
        """

    def expect(self, seq: int) -> None:
        """Learn that the log reaches `seq`."""


class Listener(Protocol):
    def notice(self, notice: Notice) -> None: ...


_Member = TypeVar("_Member")


class _Groups(dict[Hashable, set[_Member]], Generic[_Member]):
    def join(self, key: Hashable, member: _Member) -> None:
        self.setdefault(key, set()).add(member)

    def leave(self, key: Hashable, member: _Member) -> None:
        group = self.get(key)
        if group is not None:
            group.discard(member)
            if not group:
                del self[key]


class Hub:
    """Nothing here waits or reads: a follower that cannot take a chunk falls behind by itself.

    Followers are grouped by run id. Listeners are grouped by audience: `EVERY_RUN`, one run, an
    owner's runs, those of threads with a label, or the runs with approvals under a scope.
    """

    def __init__(self) -> None:
        self.followers: _Groups[Follower] = _Groups()
        self.listeners: _Groups[Listener] = _Groups()
        self.young: dict[str, YoungLog] = {}
        self.wants_metadata = False
        """Set once a listener selects threads by their metadata."""

    def publish(self, run_id: str, chunks: Sequence[Chunk]) -> None:
        if run_id in self.young and not self.young[run_id].extend(chunks):
            del self.young[run_id]
        followers = self.followers.get(run_id)
        if followers:
            alone = len(chunks) == 1
            for chunk in chunks:
                filtered: dict[Hashable, bytes] = {}
                for follower in tuple(followers):
                    follower.offer(chunk, filtered, alone)

    def announce(self, notice: Notice) -> None:
        run = notice.run
        if run.status != "running":
            self.young.pop(run.id, None)
        for follower in tuple(self.followers.get(run.id, ())):
            if run.deleted or run.ended_at is not None:
                follower.expect(run.seq)
        guards = {scope for a in notice.approvals for scope in (a.required_scope or "").split()}
        audiences = [EVERY_RUN, of_run(run.id), of_owner(run.owner), *map(of_scope, guards)]
        if self.wants_metadata:
            audiences += map(_of_label, notice.labels)
        for listener in {each for key in audiences for each in self.listeners.get(key, ())}:
            listener.notice(notice)


def of_run(run_id: str) -> Hashable:
    return ("run", run_id)


def of_owner(owner: str) -> Hashable:
    return ("owner", owner)


def of_scope(scope: str) -> Hashable:
    return ("scope", scope)


def of_threads(condition: Condition) -> list[Hashable]:
    """Audiences that between them hear of all these threads' runs, and perhaps of others."""
    match condition:
        case OwnedBy(identity):
            return [of_owner(identity)]
        case Labelled(label):
            return [_of_label(label)]
        case AnyOf(parts):
            return [audience for part in parts for audience in of_threads(part)]
        case AllOf(parts):
            narrow = (each for each in map(of_threads, parts) if EVERY_RUN not in each)
            return next(narrow, [EVERY_RUN])


def _of_label(label: str) -> Hashable:
    return ("label", label)
