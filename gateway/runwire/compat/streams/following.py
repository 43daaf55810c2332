"""Following a thread from leg to leg."""

import asyncio
from collections.abc import AsyncGenerator

from sqlalchemy import Connection

from runwire.access.identity import User
from runwire.commands.gateway import Gateway
from runwire.commands.heads import read_head
from runwire.compat import legs
from runwire.compat.legs import Leg
from runwire.delivery.hub import Notice, of_owner
from runwire.store.rows import Thread


class _Bell(asyncio.Event):
    def __init__(self, thread_id: str) -> None:
        super().__init__()
        self._thread_id = thread_id

    def notice(self, notice: Notice) -> None:
        if notice.run.thread_id == self._thread_id:
            self.set()


async def read_legs(
    gateway: Gateway, user: User, thread: Thread, after: Leg | None, *, inclusive: bool
) -> AsyncGenerator[Leg, None]:
    """A thread's legs from one, or all of them, as they come. Ask for each when the last ends."""
    if after and inclusive:
        yield after

    def read(sql: Connection) -> Leg | None:
        read_head(sql, user, thread.id)
        return legs.following(sql, thread.id, after)

    bell, listeners = _Bell(thread.id), gateway.source.hub.listeners
    listeners.join(of_owner(thread.owner), bell)
    try:
        while True:
            bell.clear()
            if leg := await gateway.database.read(read):
                yield leg
                after = leg
            else:
                await bell.wait()
    finally:
        listeners.leave(of_owner(thread.owner), bell)
