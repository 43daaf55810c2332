"""Brings what other servers committed to this server's hub, if someone here wants it.

A commit notifies topics, and a server listens only to those that its hub needs. So a run costs
nothing to a server that has no part in it.

    What was committed             Topics
    new events                     the run's
    a new status, or a decision    the run's, its owner's, its guards' scopes', and `EVERY_RUN`
      ... while a leg is held      also that of the leg's server, which is how a cancel gets there
      ... and a leg is queued      also `QUEUE`, unless this server claims the leg itself
    a thread's title or metadata   its owner's, and `EVERY_RUN`

A notification only names runs or a thread; what happened is read from the database. Whenever
listening to a topic begins, the topic is read once, for what came before. A slow poll reads the
needed topics unprompted, so a lost notification is only a delay.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import orjson
import structlog
from sqlalchemy import Connection

from runwire.delivery import topics
from runwire.delivery.hub import Hub, Notice, ThreadNotice
from runwire.delivery.notices import (
    read_notices,
    read_thread_notices,
    recently_changed,
    recently_edited,
)
from runwire.store import log, runs
from runwire.store.database import RETRY_SECONDS, Database, Unavailable
from runwire.store.notifications import Notification, channel_of, notify
from runwire.store.rows import Run

logger = structlog.get_logger()

_IDS_PER_NOTIFICATION = 100  # A payload is at most 8,000 bytes, and an id at most 64.
_CLOCK_SLACK = 5.0  # Seconds by which servers' clocks may differ, or a commit lag its time stamp.

_News = Literal[False, True, "edited"]
"""Runs have only grown, or they have changed, or a thread has been edited."""


@dataclass
class _Due:
    """What is to be read next. It is read once, however many connections want it."""

    grown: set[str] = field(default_factory=set)
    """The ids of runs that may have new events."""
    changed: set[str] = field(default_factory=set)
    """Those of runs that may be due a notice."""
    edited: set[str] = field(default_factory=set)
    """Those of threads that may be."""
    topics: set[str] = field(default_factory=set)
    """Any of their runs may be due one."""
    polled_at: float = 0
    """If set, this includes all that the hub needed at that time."""
    tried: asyncio.Event = field(default_factory=asyncio.Event)

    def include(self, other: "_Due") -> None:
        self.grown |= other.grown
        self.changed |= other.changed
        self.edited |= other.edited
        self.topics |= other.topics
        self.polled_at = max(self.polled_at, other.polled_at)


class Bus:
    def __init__(self, database: Database, hub: Hub, poll_interval: float) -> None:
        self._database = database
        self._hub = hub
        self._poll_interval = poll_interval
        self._carrier = database.carrier if database.shared else None
        self._own_topic = topics.of_server(hub.server_id)
        self._by_channel: dict[str, str] = {}
        """The topics that are needed."""
        self._never_read: set[str] = set()
        self._due = _Due()
        self._woken = asyncio.Event()
        self._polled_at = time.time()
        self._announced: dict[str, float] = {}
        self._announced_edits: dict[str, float] = {}
        if self._carrier:
            self._carrier.receiver = hub.elsewhere = self
            self.need(self._own_topic, needed=True)

    def notifications(
        self,
        grown: Collection[Run],
        changed: Collection[Notice],
        edits: Collection[ThreadNotice] = (),
    ) -> list[Notification]:
        """What a commit must itself tell other servers. Call `committed` after it."""
        in_commit = self._carrier and self._carrier.is_transactional
        return self._addressed(grown, changed, edits) if in_commit else []

    def committed(
        self,
        grown: Collection[Run],
        changed: Collection[Notice],
        edits: Collection[ThreadNotice] = (),
    ) -> None:
        if self._carrier and not self._carrier.is_transactional:
            self._carrier.publish(self._addressed(grown, changed, edits))
        if self._carrier and self._hub.worker:
            for notice in changed:
                if notice.run.awaits_server:
                    self._hub.worker.offer(notice.run.id)

    async def call_workers(self) -> None:
        """Tell other servers of legs that this one was offered and has not claimed."""
        call = [self._notification(topics.QUEUE, [], news=True)]
        if self._carrier and self._carrier.is_transactional:
            await self._database.write_group(partial(notify, notifications=call))
        elif self._carrier:
            self._carrier.publish(call)

    def announce(self, notice: Notice) -> None:
        """Give a notice to the hub, and remember it so that no read repeats it."""
        if self._database.remote:
            self._announced[notice.run.id] = notice.run.updated_at
        self._hub.announce(notice)

    def announce_edit(self, notice: ThreadNotice) -> None:
        if self._is_news(notice.thread.id, notice.edited_at):
            if self._database.remote:
                self._announced_edits[notice.thread.id] = notice.edited_at
            self._hub.announce_edit(notice)

    async def run(self) -> None:
        if self._database.remote:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._poll())
                tasks.create_task(self._relay())

    # For the hub.

    def need(self, topic: str, *, needed: bool) -> None:
        assert self._carrier
        channel = channel_of(topic)
        if needed and channel not in self._by_channel:
            self._by_channel[channel] = topic
            self._never_read.add(topic)
            self._carrier.listen(channel)
        elif not needed and channel in self._by_channel:
            del self._by_channel[channel]
            self._never_read.discard(topic)
            self._carrier.unlisten(channel)

    async def catch_up(self, wanted: Iterable[str]) -> None:
        if unread := self._never_read.intersection(map(topics.between_servers, wanted)):
            self._due.topics |= unread
            self._woken.set()
            await self._due.tried.wait()

    # For the carrier.

    def listening(self, channel: str) -> None:
        topic = self._by_channel.get(channel)
        if topic is None:
            return
        if topic == topics.QUEUE:
            self._wake_worker()
            return
        kind, run_id = topics.parts(topic)
        if kind == "run":
            self._due.grown.add(run_id)
        if self._wants_notices(topic):
            self._due.topics.add(topic)
        self._woken.set()

    def receive(self, channel: str, payload: str | bytes) -> None:
        topic = self._by_channel.get(channel)
        # A payload that cannot be read, from a newer server perhaps, is left to the poll.
        with suppress(ValueError, TypeError):
            sender, news, ids = orjson.loads(payload)
            if topic is None or sender == self._hub.server_id:
                return
            if topic == topics.QUEUE:
                self._wake_worker()
                return
            if news == "edited":
                self._due.edited.update(map(str, ids))
            else:
                self._due.grown.update(map(str, ids))
                if news and self._wants_notices(topic):
                    self._due.changed.update(map(str, ids))
            self._woken.set()

    def _is_news(self, thread_id: str, edited_at: float) -> bool:
        return edited_at > self._announced_edits.get(thread_id, 0)

    def _wants_notices(self, topic: str) -> bool:
        """A run's followers learn all that they need from its log."""
        return topics.parts(topic)[0] != "run" or topic in self._hub.listeners

    def _addressed(
        self, grown: Collection[Run], changed: Collection[Notice], edits: Collection[ThreadNotice]
    ) -> list[Notification]:
        named: dict[tuple[str, bool], list[str]] = defaultdict(list)
        for run in grown:
            named[topics.of_run(run.id), False].append(run.id)
        for notice in changed:
            for topic in (*notice.topics, *self._for_workers(notice.run)):
                named[topic, True].append(notice.run.id)
        found = [
            self._notification(topic, [edit.thread.id], news="edited")
            for edit in edits
            for topic in edit.topics
        ]
        for (topic, is_change), ids in named.items():
            for start in range(0, len(ids), _IDS_PER_NOTIFICATION):
                some = ids[start : start + _IDS_PER_NOTIFICATION]
                found.append(self._notification(topic, some, news=is_change))
        return found

    def _notification(self, topic: str, ids: list[str], *, news: _News) -> Notification:
        payload = orjson.dumps([self._hub.server_id, news, ids])
        return Notification(channel_of(topic), payload.decode())

    def _for_workers(self, run: Run) -> list[str]:
        if run.server_id and run.server_id != self._hub.server_id:
            return [topics.of_server(run.server_id)]
        may_claim_here = self._hub.worker and self._hub.worker.takes_legs
        return [topics.QUEUE] if run.awaits_server and not may_claim_here else []

    def _wake_worker(self) -> None:
        if self._hub.worker:
            self._hub.worker.wake()

    async def _poll(self) -> None:
        """Maintenance polls the queue."""
        while True:
            await asyncio.sleep(self._poll_interval)
            listened = {*map(topics.between_servers, self._hub.listeners), self._own_topic}
            followed = set(self._hub.followers)
            self._due.include(_Due(grown=followed, topics=listened, polled_at=time.time()))
            self._woken.set()

    async def _relay(self) -> None:
        while True:
            await self._woken.wait()
            self._woken.clear()
            due, self._due = self._due, _Due()
            try:
                await self._fetch(due)
            except Unavailable:
                self._due.include(due)
                self._woken.set()
                await asyncio.sleep(RETRY_SECONDS)
            except Exception:
                # A server whose bus had died would look healthy, and never hear of others again.
                logger.exception("bus_failed")
            finally:
                due.tried.set()

    async def _fetch(self, due: _Due) -> None:
        hub = self._hub
        cursors = {
            run_id: min((each.cursor for each in followers if each.live), default=None)
            for run_id in due.grown
            if (followers := hub.followers.get(run_id))
        }
        searched = due.topics - {self._own_topic}
        if self._own_topic in due.topics:
            searched.update(map(topics.of_run, hub.executing))
        if cursors or due.changed or searched:
            reading = partial(self._read, cursors, due.changed, searched)
            tails, notices = await self._database.read(reading)
            for run_id, tail in tails.items():
                hub.publish(run_id, tail.chunks)
                for follower in tuple(hub.followers.get(run_id, ())):
                    follower.expect(tail.seq)
            for notice in notices:
                self.announce(notice)
        if hub.listeners and (due.edited or due.topics - {self._own_topic}):
            for edit in await self._database.read(partial(self._read_edits, due)):
                self.announce_edit(edit)
        self._never_read -= due.topics
        if due.polled_at:
            self._polled_at = due.polled_at
            since = due.polled_at - _CLOCK_SLACK
            self._announced = _only_since(since, self._announced)
            self._announced_edits = _only_since(since, self._announced_edits)

    def _read(
        self, cursors: dict[str, int | None], changed: set[str], searched: set[str], sql: Connection
    ) -> tuple[dict[str, log.Tail], list[Notice]]:
        """The tails come last, so that they reach as far as the notices do."""
        recent = recently_changed(sql, searched, since=self._polled_at - _CLOCK_SLACK)
        found = {run.id: run for run in (*recent, *runs.get_many(sql, changed))}
        news = [run for run in found.values() if self._announced.get(run.id) != run.updated_at]
        notices = read_notices(sql, self._hub, news)
        return log.tails(sql, cursors), notices

    def _read_edits(self, due: _Due, sql: Connection) -> list[ThreadNotice]:
        recent = recently_edited(sql, due.topics, since=self._polled_at - _CLOCK_SLACK)
        news = {thread_id for thread_id, at in recent.items() if self._is_news(thread_id, at)}
        return read_thread_notices(sql, due.edited | news)


def _only_since(time: float, times: dict[str, float]) -> dict[str, float]:
    return {id_: at for id_, at in times.items() if at >= time}
