"""What one caller may use of a node: commands a second, and connections."""

import time
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from runwire.access.identity import LocalUser, User
from runwire.settings import Settings
from runwire_protocol import Refusal


class Quotas:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connections: Counter[str] = Counter()
        # For each caller, the time at which their whole burst is available again.
        self._rested_at: dict[Hashable, float] = {}
        self._swept_at = time.monotonic()

    def spend(self, user: User | None, connection: object) -> None:
        """Count one command, or raise `rate_limited`."""
        named = user is not None and not isinstance(user, LocalUser)
        caller = user.identity if user and named else id(connection)
        now = time.monotonic()
        cost = 1 / self._settings.command_rate
        debt = max(0.0, self._rested_at.get(caller, now) - now) + cost
        if debt > cost * (self._settings.command_burst + 0.01):
            rate = self._settings.command_rate
            raise Refusal("rate_limited", f"Send at most {rate} commands a second.")
        self._rested_at[caller] = now + debt
        if now - self._swept_at > 10:
            self._rested_at = {who: at for who, at in self._rested_at.items() if at > now}
            self._swept_at = now

    @contextmanager
    def connection(self, user: User) -> Iterator[None]:
        """Hold one of the caller's connections, or raise `limit_exceeded`."""
        limit = self._settings.max_connections
        if self._connections[user.identity] >= limit and not isinstance(user, LocalUser):
            raise Refusal(
                "limit_exceeded", f"You have {limit} connections open, which is the most."
            )
        self._connections[user.identity] += 1
        try:
            yield
        finally:
            self._connections[user.identity] -= 1
            if not self._connections[user.identity]:
                del self._connections[user.identity]
