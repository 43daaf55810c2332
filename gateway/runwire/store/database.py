"""A database that runs functions in transactions.

Queries are plain functions of a connection, shared by both backends, and run on the event loop.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sqlalchemy import Connection

from runwire.store.keyring import Keyring
from runwire.store.notifications import Carrier
from runwire_protocol import Refusal

T = TypeVar("T")

Check = Callable[[], Awaitable[object]]
"""Raises if its part is unwell. Only the message of a `Refusal` is shown to callers."""

RETRY_SECONDS = 0.25
"""How long to wait after `Unavailable`, before trying again."""


class Unavailable(Refusal):
    """The database is away or full. The transaction may or may not have committed."""

    def __init__(self, part: str = "database", *, full: bool = False) -> None:
        trouble = "'s disk is full or failing" if full else " is unavailable"
        super().__init__("unavailable", f"The {part}{trouble}. Try again shortly.")


class Database(ABC):
    """Reading and writing raise `Unavailable`, and roll back if the function raises."""

    shared: bool
    """Whether other servers may be using it."""
    remote: bool
    """Whether it is reached over a connection, and so may commit and fail to say so."""
    keyring: Keyring
    carrier: Carrier | None = None
    """Of what servers tell each other, of which some may be lost."""

    @abstractmethod
    async def read(self, query: Callable[[Connection], T]) -> T: ...

    @abstractmethod
    async def write(self, query: Callable[[Connection], T]) -> T: ...

    @abstractmethod
    async def write_group(self, query: Callable[[Connection], T]) -> T:
        """For the journal: it waits behind no other query. On PostgreSQL it is one statement."""

    @abstractmethod
    def write_blocking(self, query: Callable[[Connection], T]) -> T:
        """Write from the calling thread, without the event loop.

        The loop may be waiting for this, with a transaction open. So `query` must wait for no lock.
        """

    @abstractmethod
    async def flush(self) -> None:
        """Wait until all that has been committed would survive a power cut."""

    @abstractmethod
    def flush_blocking(self) -> None: ...

    @abstractmethod
    def erased(self) -> None:
        """Something of a user's has been deleted, and must not linger in the files."""

    @abstractmethod
    async def check(self) -> None:
        """Raise `Unavailable` unless a write could be expected to succeed."""
