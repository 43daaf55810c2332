"""Hands what was committed to those on this server who follow it."""

import secrets
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

from runwire.delivery import topics
from runwire.store.labels import labels_of
from runwire.store.rows import Approval, Chunk, Run, Thread
from runwire_protocol.lifecycle import ENDINGS

_YOUNG_BYTES = 256 * 1024
_ENDING_LINES = tuple(b'{"event":"%b"' % name.encode() for name in ENDINGS)


def ends_its_run(chunk: Chunk) -> bool:
    return chunk.body.startswith(_ENDING_LINES, chunk.body.rfind(b"\n") + 1)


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

    @property
    def topics(self) -> list[str]:
        """Those that it belongs to, but for its labels'."""
        run = self.run
        guards = {scope for a in self.approvals for scope in (a.required_scope or "").split()}
        guarded = map(topics.of_scope, guards)
        return [topics.EVERY_RUN, topics.of_run(run.id), topics.of_owner(run.owner), *guarded]


@dataclass(frozen=True)
class ThreadNotice:
    """A thread's title or metadata changed."""

    thread: Thread
    edited_at: float

    @cached_property
    def labels(self) -> frozenset[str]:
        return labels_of(self.thread.metadata)

    @property
    def topics(self) -> list[str]:
        """Those that it belongs to, but for its labels'."""
        return [topics.EVERY_RUN, topics.of_owner(self.thread.owner)]


@dataclass
class YoungLog:
    """The whole log of a run that began on this server and executes here, while that is short.

    Its first subscriber and its ending then need not read it back.
    """

    run: Run
    chunks: list[Chunk]
    size: int = 0

    def extend(self, chunks: Sequence[Chunk]) -> bool:
        """Return whether it is still whole and short. The poll may bring a chunk again."""
        chunks = [chunk for chunk in chunks if chunk.last_seq > self.chunks[-1].last_seq]
        follows = not chunks or chunks[0].first_seq == self.chunks[-1].last_seq + 1
        self.chunks += chunks
        self.size += sum(len(chunk.body) for chunk in chunks)
        return follows and self.size < _YOUNG_BYTES


class Follower(Protocol):
    cursor: int
    live: bool

    def offer(self, chunk: Chunk, filtered: dict[Hashable, bytes]) -> None:
        """Take a chunk. `filtered` lets followers of one kind share the work of filtering it."""

    def offer_plain(self, chunk: Chunk) -> None:
        """`offer`, for a public chunk that does not end its run, and that came with no other."""

    def expect(self, seq: int) -> None:
        """Learn that the log reaches `seq`."""


class Listener(Protocol):
    def notice(self, notice: Notice) -> None: ...


class ThreadListener(Protocol):
    def notice(self, notice: ThreadNotice) -> None: ...


class Worker(Listener, Protocol):
    takes_legs: bool

    def wake(self) -> None:
        """A leg may be waiting for a server."""

    def offer(self, run_id: str) -> None:
        """This server has queued the run. Claim its leg, or else call the other workers."""


class Elsewhere(Protocol):
    """Where news of other servers' commits comes from."""

    def need(self, topic: str, *, needed: bool) -> None: ...

    async def catch_up(self, wanted: Iterable[str]) -> None: ...


_Member = TypeVar("_Member")


class _Groups(dict[str, dict[_Member, None]], Generic[_Member]):
    """Members stay in the order of joining, which is quicker to go through than a set's order."""

    def __init__(self, on_first_or_last: Callable[[str], None]) -> None:
        super().__init__()
        self._on_first_or_last = on_first_or_last

    def join(self, key: str, member: _Member) -> None:
        if key in self:
            self[key][member] = None
        else:
            self[key] = {member: None}
            self._on_first_or_last(key)

    def leave(self, key: str, member: _Member) -> None:
        group = self.get(key)
        if group is not None:
            group.pop(member, None)
            if not group:
                del self[key]
                self._on_first_or_last(key)


class Hub:
    """Nothing here waits or reads: a follower that cannot take a chunk falls behind by itself.

    Followers are grouped by run id, and listeners by topic. From those the hub knows which topics
    it needs to hear from other servers.
    """

    def __init__(self) -> None:
        self.server_id = secrets.token_hex(8)
        self.followers: _Groups[Follower] = _Groups(self.reconsider_run)
        self.listeners: _Groups[Listener] = _Groups(self._reconsider)
        self.thread_listeners: _Groups[ThreadListener] = _Groups(lambda _: None)
        """Each belongs to one of the `listeners`, which has its topics too."""
        self.on_change: Callable[[], None] = lambda: None
        """Called for every notice."""
        self.executing: dict[str, str | None] = {}
        """The leases of the legs that execute here, by run id."""
        self.young: dict[str, YoungLog] = {}
        self.wants_metadata = False
        """Set once a listener selects threads by their metadata."""
        self.elsewhere: Elsewhere | None = None
        self.worker: Worker | None = None
        self._within_every_run: set[str] = set()
        """The listeners' topics for which other servers notify only `EVERY_RUN`."""

    def publish(self, run_id: str, chunks: Sequence[Chunk]) -> None:
        if run_id in self.young and not self.young[run_id].extend(chunks):
            del self.young[run_id]
        followers = self.followers.get(run_id)
        if followers:
            for chunk in chunks:
                if len(chunks) == 1 and chunk.public and not ends_its_run(chunk):
                    for follower in tuple(followers):
                        follower.offer_plain(chunk)
                else:
                    filtered: dict[Hashable, bytes] = {}
                    for follower in tuple(followers):
                        follower.offer(chunk, filtered)

    def announce(self, notice: Notice) -> None:
        self.on_change()
        run = notice.run
        if run.status != "running":
            self.young.pop(run.id, None)
        if run.deleted or run.ended_at is not None:
            self.executing.pop(run.id, None)  # With no more to come, its topic is not needed.
            for follower in tuple(self.followers.get(run.id, ())):
                follower.expect(run.seq)
        if self.worker:
            self.worker.notice(notice)
        labelled = map(topics.of_label, notice.labels) if self.wants_metadata else ()
        groups = (self.listeners.get(topic, ()) for topic in (*notice.topics, *labelled))
        for listener in {each for group in groups for each in group}:
            listener.notice(notice)

    def announce_edit(self, notice: ThreadNotice) -> None:
        self.on_change()
        labelled = map(topics.of_label, notice.labels) if self.wants_metadata else ()
        groups = (self.thread_listeners.get(topic, ()) for topic in (*notice.topics, *labelled))
        for listener in {each for group in groups for each in group}:
            listener.notice(notice)

    def add_worker(self, worker: Worker) -> None:
        """It gets every notice, and is woken when another server queues a leg."""
        self.worker = worker
        if self.elsewhere:
            self.elsewhere.need(topics.QUEUE, needed=True)

    def leg_began(self, run: Run) -> None:
        self.executing[run.id] = run.lease
        self.reconsider_run(run.id)

    def leg_ended(self, run: Run) -> None:
        self.young.pop(run.id, None)
        if self.executing.get(run.id) == run.lease:
            del self.executing[run.id]
            self.reconsider_run(run.id)

    async def catch_up(self, wanted: Iterable[str]) -> None:
        """Announce now what has lately happened in topics that are new to this server.

        A listener that awaits this before its own first read does not later take those for news.
        """
        if self.elsewhere:
            await self.elsewhere.catch_up(wanted)

    def reconsider_run(self, run_id: str) -> None:
        """A follower calls this when it turns `live`. Until then it reads for itself."""
        if self.elsewhere:
            topic = topics.of_run(run_id)
            followers = self.followers.get(run_id, ())
            is_awaited = topic in self.listeners or any(each.live for each in followers)
            # What others do to a run that executes here comes in this server's own topic.
            self.elsewhere.need(topic, needed=is_awaited and run_id not in self.executing)

    def _reconsider(self, topic: str) -> None:
        if self.elsewhere is None:
            return
        kind, name = topics.parts(topic)
        if kind == "run":
            self.reconsider_run(name)
        elif topics.between_servers(topic) != topics.EVERY_RUN:
            self.elsewhere.need(topic, needed=topic in self.listeners)
        else:
            self._within_every_run ^= {topic}
            self.elsewhere.need(topics.EVERY_RUN, needed=bool(self._within_every_run))
