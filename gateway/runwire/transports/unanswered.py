"""The commands of one socket that have been read and not yet answered."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from runwire.commands.order import Claim, Kind, Order, Place
from runwire.delivery.outbox import Outbox
from runwire.settings import Settings
from runwire_protocol import Refusal

_AT_ONCE = 32
"""Of each kind, so that reads cannot take the place of a cancel."""
_MAX_CHANGES = 1000
_TURN_SECONDS = 0.02
"""Runs that are admitted together execute together, which costs each of them far less."""


class Unanswered:
    """Owns a task for each command, which waits for its place in the order."""

    def __init__(self, outbox: Outbox, settings: Settings) -> None:
        self.order = Order()
        self._outbox = outbox
        self._settings = settings
        self._tasks: dict[asyncio.Task[None], Claim] = {}
        self._executing: defaultdict[Kind, asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, _AT_ONCE)
        )
        self._changes = 0
        self._bytes = 0
        self._one_answered: asyncio.Future[None] | None = None
        self._turn_began: float | None = None

    def add(self, claim: Claim, size: int, answer: Callable[[Place], Awaitable[None]]) -> None:
        """Call `answer` in its turn.

        Too many reads are refused, because to stop reading the socket would keep a cancel waiting.
        """
        limit = self._settings.command_burst
        if not claim.changes and len(self._tasks) - self._changes >= limit:
            raise Refusal("rate_limited", f"A socket has at most {limit} unanswered reads.")
        place = self.order.join(claim)
        task = asyncio.create_task(self._in_turn(place, answer))
        task.add_done_callback(partial(self._answered, place, size))
        self._tasks[task] = claim
        self._changes += claim.changes
        self._bytes += size

    async def room(self) -> None:
        """Wait until another command may be read."""
        while self._changes >= _MAX_CHANGES or self._bytes > self._settings.max_command_bytes:
            self._one_answered = asyncio.get_running_loop().create_future()
            await self._one_answered
        await self._share_the_loop()

    async def finish_changes(self) -> None:
        """Drop the reads, whose answers nobody will get, and wait for the rest."""
        for task, claim in self._tasks.items():
            if not claim.changes:
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=self._settings.stall_timeout)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _in_turn(self, place: Place, answer: Callable[[Place], Awaitable[None]]) -> None:
        await place.reached()
        async with self._executing[place.claim.kind]:
            if place.claim.kind in ("read", "list"):
                await self._outbox.room()
            await self._share_the_loop()
            await answer(place)

    def _answered(self, place: Place, size: int, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        self.order.leave(place)
        self._changes -= place.claim.changes
        self._bytes -= size
        if self._one_answered is not None and not self._one_answered.done():
            self._one_answered.set_result(None)

    async def _share_the_loop(self) -> None:
        """Many commands never suspend, so a burst of them would keep the loop to itself."""
        while self._turn_began is not None:
            if time.monotonic() - self._turn_began <= _TURN_SECONDS:
                return
            await asyncio.sleep(0)
        self._turn_began = time.monotonic()
        asyncio.get_running_loop().call_soon(self._end_turn)

    def _end_turn(self) -> None:
        self._turn_began = None
