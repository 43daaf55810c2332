"""What waits to be sent on one connection."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Protocol

import orjson

from runwire.store.database import Unavailable
from runwire.store.rows import Run, Thread
from runwire_protocol import Refusal

_PING = b'{"event":"ping","data":{}}'

LARGE_BYTES = 16 * 1024
"""What a very poor network carries in the time that a client gives a silent link."""


class Feed(Protocol):
    """A subscription or a watch: something that can fall behind, and catch up from the store."""

    async def catch_up(self) -> None:
        """Put the next page in the outbox, and call `defer` again if there is more."""


class Outbox:
    """Encoded envelopes, and the feeds that have more to say once those have left.

    Nothing waits on a slow connection. Feeds stop putting when it is `full`, and read what they
    missed when its one writer asks for more.
    """

    def __init__(self, limit: int, heartbeat: float) -> None:
        self._limit = limit
        self._heartbeat = heartbeat
        self._loop = asyncio.get_running_loop()
        self._parts: list[bytes] = []
        self._size = 0
        self._unacknowledged: Counter[str] = Counter()
        self._postponed: list[Callable[[], None]] = []
        self._behind: dict[Feed, None] = {}
        self._waiter: asyncio.Future[None] | None = None
        """Set only while the writer has nothing to do."""
        self._closed = False
        self._taken_at = self._loop.time()
        self._timer = self._loop.call_later(heartbeat, self._beat)
        self._emptied = asyncio.Event()
        self.send_now: Callable[[bytes], bool] | None = None
        """Sends without waiting, or returns False. It spares waking the writer for each token."""
        self.subscriptions = 0
        """How many are open. Each counts itself."""

    @property
    def full(self) -> bool:
        return self._size >= self._limit

    async def room(self) -> None:
        """Wait until it is not full, or is closed."""
        while self.full and not self._closed:
            self._emptied.clear()
            await self._emptied.wait()

    def put(self, lines: bytes) -> None:
        """Queue envelopes that are already encoded, one to a line."""
        self._parts.append(lines)
        self._size += len(lines)
        if len(self._parts) == 1:
            self._loop.call_soon(self._flush)

    def pass_through(self, lines: bytes) -> bool:
        """Send a subscription's envelopes without queueing them, or return False.

        Nothing may be due before them, and no other subscription may be about to share their frame.
        That is true of most tokens to most watchers, so each call here is paid for many times.
        """
        is_idle = self._waiter is not None and not self._parts and not self._unacknowledged
        if is_idle and self.subscriptions == 1 and self.send_now and self.send_now(lines):
            self._taken_at = self._loop.time()
            return True
        return False

    def say(self, event: str, data: object, **beside: object) -> None:
        """Queue an unlogged event."""
        self.put(unlogged(event, data, **beside))

    def refuse_run(self, run_id: str, refusal: Refusal) -> None:
        """Say that a run cannot be followed, or no longer. That answers no command."""
        self.say("nack", refusal.nack(), id=None, run_id=run_id)

    def defer(self, feed: Feed) -> None:
        self._behind[feed] = None
        self._wake()

    def forget(self, feed: Feed) -> None:
        self._behind.pop(feed, None)

    @contextmanager
    def ack_first(self, ids: Collection[str]) -> Iterator[None]:
        """Keep back the events of these threads and runs, until the block has said its `ack`."""
        held = Counter(ids)
        self._unacknowledged += held
        try:
            yield
        finally:
            self._unacknowledged -= held
            postponed, self._postponed = self._postponed, []
            for send in postponed:
                send()

    def awaits_ack(self, of: Run | Thread) -> bool:
        """Whether a feed must `postpone` what it has to say of this."""
        held = self._unacknowledged
        return of.thread_id in held or of.id in held

    def postpone(self, send: Callable[[], None]) -> None:
        """Call this after the next `ack`."""
        self._postponed.append(send)

    def close(self) -> None:
        """Let `take` return what is queued, and then nothing."""
        self._closed = True
        self.send_now = None
        self._timer.cancel()
        self._emptied.set()
        self._wake()

    async def take(self) -> bytes:
        """Wait for envelopes, and return them one to a line. Return b"" once closed."""
        while True:
            if self._behind and not (self.full or self._closed):
                await self._catch_up()
            if self._parts:
                lines = b"\n".join(self._parts)
                self._empty()
                return lines
            if self._closed:
                return b""
            if self._loop.time() - self._taken_at >= self._heartbeat * 0.99:
                self._taken_at = self._loop.time()
                return _PING
            if not self._behind:
                self._waiter = self._loop.create_future()
                try:
                    await self._waiter
                finally:
                    self._waiter = None

    async def _catch_up(self) -> None:
        # Reading SQLite never suspends, so a long backlog would otherwise keep the loop to itself.
        await asyncio.sleep(0)
        if self._behind:
            feed = next(iter(self._behind))
            del self._behind[feed]
            try:
                await feed.catch_up()
            except Unavailable:
                self._behind[feed] = None
                await asyncio.sleep(0.25)

    def _flush(self) -> None:
        writer_is_busy = self._waiter is None
        if writer_is_busy or not self._parts:
            return  # Its next `take` gets whatever is queued.
        if self.send_now and self.send_now(b"\n".join(self._parts)):
            self._empty()
        else:
            self._wake()

    def _empty(self) -> None:
        self._parts = []
        self._size = 0
        self._taken_at = self._loop.time()
        self._emptied.set()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
        self._waiter = None

    def _beat(self) -> None:
        """One timer for each heartbeat, which is cheaper than a time-out on each `take`."""
        left = self._taken_at + self._heartbeat - self._loop.time()
        if left <= self._heartbeat * 0.01:
            left = self._heartbeat
            self._wake()
        self._timer = self._loop.call_later(left, self._beat)


def unlogged(event: str, data: object, **beside: object) -> bytes:
    return orjson.dumps({"event": event, **beside, "data": data})


def frame(lines: bytes) -> bytes:
    """Envelopes as a JSON array."""
    return b"[%b]" % lines.replace(b"\n", b",")


def warning_of(lines: bytes) -> bytes | None:
    """The frame that goes before a large one.

    A browser or a phone reports a frame only once it is whole. So without a warning, a client could
    not tell a large frame on a slow network from a dead link.
    """
    if len(lines) <= LARGE_BYTES:
        return None
    return b'[{"event":"ping","data":{"next_bytes":%d}}]' % (len(lines) + len(b"[]"))
