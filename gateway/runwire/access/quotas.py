"""What one caller may use of a server: commands, time on the event loop, and connections.

Most commands are small, and are only counted. A large one holds the loop while it is parsed and
stored, and again at each step of its run. So a caller's large commands take turns, over all their
connections, and each puts off the next by its size:

    a history of 200 messages    0.04 s
    a photo of 2 MiB             0.4 s
    a photo of 8 MiB             4 s, and longer if storing it stalls other users

A `cancel` or a short message needs no turn, but a socket is not read while a large one waits.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from runwire.access.identity import LocalUser, User
from runwire.json_limits import Size
from runwire.long_work import loop_caught_up
from runwire.settings import MIB, Settings
from runwire_protocol import Refusal

_BYTES_A_SECOND = 8 * MIB
_VALUES_A_SECOND = 100_000
_MESSAGES_A_SECOND = 5000
_SMALL_SECONDS = 0.01
_MOST_WAITING = 8
"""How many of the largest commands' worth of bytes may wait for one caller's turn."""

_STALL_SECONDS = 0.06
"""With the commit that follows, a longer hold of the loop may delay a token by 100 ms."""
_STALL_SHARE = 0.0025
"""Of all time, the most for which one identity may be seen to keep others waiting longer than that.

Well under 1%, since not all that the journal and the disk spend on its behalf is seen.
"""
_MOST_STRETCH = 15
"""How many times longer stalls can make a pause. A short one's are likelier the machine's fault."""
_LONGEST_PAUSE = 60
_BURST_SECONDS = 0.1
"""Starts that are further apart than this never wait."""

_STRANGERS_BYTES_A_SECOND = 256 * 1024
_STRANGERS_FRAMES_A_SECOND = 64


def is_small(size: Size) -> bool:
    """Whether a command needs no turn."""
    return _pause_after(size) <= _SMALL_SECONDS


def _pause_after(size: Size) -> float:
    """Twice the size keeps twice as many events waiting, each twice as long. Hence the square."""
    parts = (
        size.bytes / _BYTES_A_SECOND,
        size.values / _VALUES_A_SECOND,
        size.messages / _MESSAGES_A_SECOND,
    )
    return min(sum(part + 3 * part**2 for part in parts), _LONGEST_PAUSE)


@dataclass
class _Queue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    bytes: int = 0


class _Debts:
    """For each caller, the seconds until their whole burst is available again."""

    def __init__(self) -> None:
        self._paid_at: dict[Hashable, float] = {}
        self._swept_at = time.monotonic()

    def __getitem__(self, caller: Hashable) -> float:
        return max(0.0, self._paid_at.get(caller, 0.0) - time.monotonic())

    def __setitem__(self, caller: Hashable, debt: float) -> None:
        now = time.monotonic()
        self._paid_at[caller] = now + debt
        if now - self._swept_at > 10:
            self._paid_at = {who: at for who, at in self._paid_at.items() if at > now}
            self._swept_at = now


class Quotas:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connections: Counter[str] = Counter()
        self._commands = _Debts()
        self._bytes = _Debts()
        self._replies = _Debts()
        self._turns = _Debts()
        self._longest_turns = _Debts()
        self._starting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._just_started = _Debts()
        self._queues: dict[Hashable, _Queue] = {}

    def spend(self, user: User | None, connection: object) -> None:
        """Count one command, or raise `rate_limited`."""
        caller = _caller(user, connection)
        rate = self._settings.command_rate
        debt = self._commands[caller] + 1 / rate
        if debt * rate > self._settings.command_burst + 0.01:
            raise Refusal("rate_limited", f"Send at most {rate} commands a second.")
        self._commands[caller] = debt

    async def pace(self, user: User | None, connection: object, size: int) -> None:
        """Wait until this many more bytes may be read from the caller. TCP holds them meanwhile."""
        await self._pace(_caller(user, connection), size / _BYTES_A_SECOND)

    async def pace_stranger(self, connection: object, size: int) -> None:
        """`pace`, for a frame on a socket that has yet to authenticate."""
        seconds = max(size / _STRANGERS_BYTES_A_SECOND, 1 / _STRANGERS_FRAMES_A_SECOND)
        await self._pace(_caller(None, connection), min(seconds, 1))

    async def _pace(self, caller: Hashable, seconds: float) -> None:
        debt = self._bytes[caller]
        self._bytes[caller] = debt + seconds
        if debt > 1:
            await asyncio.sleep(debt - 1)

    @asynccontextmanager
    async def turn(
        self, user: User | None, connection: object, size: Size, patience: float | None = None
    ) -> AsyncIterator[None]:
        """Wait for a large command's turn, and then put off the next by what `size` has come to.

        Raises `rate_limited` if too much is waiting, or for too long. Strangers share one queue.
        """
        caller = None if user is None else _caller(user, connection)
        queue = self._queues.setdefault(caller, _Queue())
        if queue.bytes >= _MOST_WAITING * self._settings.max_command_bytes:
            raise Refusal("rate_limited", "Too many of your large commands are waiting.")
        queue.bytes += size.bytes
        try:
            async with asyncio.timeout(patience) as waiting, queue.lock:
                await self._wait_out_pause(caller, patience)
                waiting.reschedule(None)
                try:
                    yield
                finally:
                    pause = _pause_after(size)
                    self._turns[caller] += pause
                    self._longest_turns[caller] = min(_MOST_STRETCH * pause, _LONGEST_PAUSE)
        except TimeoutError:
            raise Refusal("rate_limited", "Your earlier large commands put this one off.") from None
        finally:
            queue.bytes -= size.bytes
            if not queue.bytes:
                del self._queues[caller]

    async def _wait_out_pause(self, caller: Hashable, patience: float | None) -> None:
        while (pause := self._turns[caller]) > _SMALL_SECONDS:  # A stall may lengthen it.
            if patience is not None and pause > patience:
                raise TimeoutError
            await asyncio.sleep(pause)

    async def pace_start(self, user: User) -> None:
        """While others are connected, a burst of starts goes no faster than the loop keeps up."""
        if self.has_company(user.identity):
            async with self._starting.setdefault(user.identity, asyncio.Lock()):
                await loop_caught_up(patience=self._just_started[user.identity])
                self._just_started[user.identity] = _BURST_SECONDS

    async def pace_reply(self, user: User, size: int) -> None:
        """While others are connected, large replies take turns too: asking for one is cheap."""
        pause = _pause_after(Size(size))
        if pause > _SMALL_SECONDS and self.has_company(user.identity):
            wait = self._replies[user.identity]
            self._replies[user.identity] = min(wait + pause, _LONGEST_PAUSE)
            await asyncio.sleep(wait)

    def has_company(self, identity: str) -> bool:
        return any(other != identity for other in self._connections)

    def charge_stall(self, identity: str, seconds: float) -> None:
        """Put off an identity's next large command, since its work has kept others waiting."""
        if seconds <= _STALL_SECONDS or not self.has_company(identity):
            return
        pause = self._turns[identity]
        longer = pause + (seconds - _STALL_SECONDS) / _STALL_SHARE
        self._turns[identity] = max(pause, min(longer, self._longest_turns[identity]))

    def require_connection(self, user: User) -> None:
        """Raise `limit_exceeded` if the caller has no connection to spare."""
        limit = self._settings.max_connections
        if self._connections[user.identity] >= limit and not isinstance(user, LocalUser):
            raise Refusal(
                "limit_exceeded", f"You have {limit} connections open, which is the most."
            )

    @contextmanager
    def connection(self, user: User) -> Iterator[None]:
        """Hold one of the caller's connections, or raise `limit_exceeded`."""
        self.require_connection(user)
        self._connections[user.identity] += 1
        try:
            yield
        finally:
            self._connections[user.identity] -= 1
            if not self._connections[user.identity]:
                del self._connections[user.identity]


@dataclass(frozen=True)
class Account:
    """One identity, as a `long_work.Payer`."""

    quotas: Quotas
    identity: str

    def has_company(self) -> bool:
        return self.quotas.has_company(self.identity)

    def held_the_loop(self, cpu_seconds: float) -> None:
        self.quotas.charge_stall(self.identity, cpu_seconds)


def _caller(user: User | None, connection: object) -> Hashable:
    """With no identity to tell callers apart, each connection counts as one."""
    if user is None or isinstance(user, LocalUser):
        return id(connection)
    return user.identity
