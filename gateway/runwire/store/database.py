"""A database that runs functions in transactions.

Queries are plain functions of a connection, shared by both backends. They never await, so no
transaction stays open across a suspended coroutine, and each backend chooses where they run.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import structlog
from sqlalchemy import Connection, literal, select

from runwire_protocol import Refusal

log = structlog.get_logger()

T = TypeVar("T")

RETRY_SECONDS = 0.25
"""How long to wait after `Unavailable`, before trying again."""
_QUIET_SECONDS = 5


class Unavailable(Refusal):
    """The database is away or full. The transaction may or may not have committed."""

    def __init__(self, *, full: bool = False) -> None:
        trouble = "'s disk is full or failing" if full else " is unavailable"
        super().__init__("unavailable", f"The database{trouble}. Try again shortly.")


class Database(ABC):
    """Both methods raise `Unavailable`, and roll back if the function raises."""

    shared: bool
    """Whether other servers may be using it."""
    remote: bool
    """Whether it is reached over a connection, and so may commit and fail to say so."""
    _quiet_until = 0.0

    @abstractmethod
    async def read(self, query: Callable[[Connection], T]) -> T: ...

    @abstractmethod
    async def write(self, query: Callable[[Connection], T]) -> T: ...

    @abstractmethod
    def write_blocking(self, query: Callable[[Connection], T]) -> T:
        """Write from the calling thread, without the event loop."""

    @abstractmethod
    def notify(self, sql: Connection, payload: str) -> None:
        """Tell the other servers when this transaction commits."""

    @abstractmethod
    def listen(self) -> AsyncIterator[str]:
        """Yield what servers tell each other, of which some may be lost. Only if `remote`."""

    async def check(self) -> None:
        """Raise `Unavailable` unless a write could be expected to succeed."""
        await self.read(lambda sql: sql.scalar(select(literal(1))))

    def _unavailable(self, cause: BaseException, *, full: bool) -> Unavailable:
        """Every leg and background task retries in an outage, so it is logged only now and then."""
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.warning("database_unavailable", cause=str(cause).partition("\n")[0])
        return Unavailable(full=full)
