"""How servers wake each other: on channels, through PostgreSQL or Redis."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from hashlib import blake2b
from typing import ClassVar, Protocol

import structlog
from sqlalchemy import Connection

from runwire.store.bulk import as_json, json_in

log = structlog.get_logger()

NOTIFY = f"""
    SELECT count(pg_notify(channel, payload))
    FROM json_to_recordset({json_in("notifications")}) AS notification (channel text, payload text)
"""
_RECONNECT_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Notification:
    channel: str
    payload: str


def channel_of(topic: str) -> str:
    """A topic may hold any text of a user's, and a channel is an identifier of 63 bytes at most."""
    return f"runwire_{blake2b(topic.encode(), digest_size=12).hexdigest()}"


def notify(sql: Connection, notifications: Sequence[Notification]) -> None:
    if notifications:
        sql.exec_driver_sql(NOTIFY, {"notifications": as_json(notifications)}).close()


class Receiver(Protocol):
    def listening(self, channel: str) -> None:
        """From now on its notifications arrive. Earlier ones may have been missed."""

    def receive(self, channel: str, payload: str | bytes) -> None: ...


class Carrier(ABC):
    """A connection that listens to a changing set of channels, and is made again if it is lost."""

    is_transactional: ClassVar[bool]
    """Whether notifications are sent within a commit, by `NOTIFY`, and not by `publish`."""

    def __init__(self, address: str) -> None:
        """`address` is for the log."""
        self.receiver: Receiver | None = None
        self._shown = address
        self._channels: set[str] = set()
        self._changes: dict[str, bool] = {}
        self._stirred = asyncio.Event()
        self._is_lost = False
        self._is_closed = False

    def listen(self, channel: str) -> None:
        self._channels.add(channel)
        self._changes[channel] = True
        self._stirred.set()

    def unlisten(self, channel: str) -> None:
        self._channels.discard(channel)
        self._changes[channel] = False
        self._stirred.set()

    def publish(self, notifications: Sequence[Notification]) -> None:
        """Send these soon, without waiting. Only if not `is_transactional`."""
        raise NotImplementedError

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._stay_connected())
        try:
            yield
        finally:
            self._is_closed = True
            self._stirred.set()  # The driver may drop a cancellation.
            task.cancel()
            await asyncio.wait([task])

    @abstractmethod
    async def _serve(self) -> None:
        """Connect, and then carry out `_take_changes` and receive, until the connection fails."""

    def _take_changes(self) -> tuple[list[str], list[str]]:
        """The channels to add, and those to drop. `_stirred` is set when there are more."""
        self._stirred.clear()
        changes, self._changes = self._changes, {}
        added = [channel for channel, is_wanted in changes.items() if is_wanted]
        return added, [channel for channel, is_wanted in changes.items() if not is_wanted]

    def _note_working(self) -> None:
        if self._is_lost:
            self._is_lost = False
            log.info("bus_back", address=self._shown)

    async def _stay_connected(self) -> None:
        while not self._is_closed:
            try:
                await self._serve()
            except Exception as error:
                if self._is_closed:  # A task group raises its errors in place of a cancellation.
                    return
                first = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                if not self._is_lost:
                    cause = str(first).partition("\n")[0] or type(first).__name__
                    log.warning("bus_lost", address=self._shown, cause=cause)
                self._is_lost = True
            await asyncio.sleep(_RECONNECT_SECONDS)
            self._changes = dict.fromkeys(self._channels, True)
