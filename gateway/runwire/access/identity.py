"""Who is calling."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

STATE_READ = "runwire:state:read"
STATE_WRITE = "runwire:state:write"
OBSERVE = "runwire:observe"
ADMIN = "runwire:admin"

_IMPLIED_BY = {STATE_READ: (STATE_WRITE, ADMIN), STATE_WRITE: (ADMIN,), OBSERVE: (ADMIN,)}


@dataclass(frozen=True)
class User:
    """An authenticated caller. A graph finds it as `runtime.server_info.user`.

    `expires_at` is in seconds since the epoch; a connection must refresh before then.
    """

    identity: str
    scopes: Collection[str] = ()
    expires_at: float | None = None

    def has(self, scope: str) -> bool:
        """Whether the caller holds `scope`, or one of Runwire's own that includes it."""
        return any(held in self.scopes for held in (scope, *_IMPLIED_BY.get(scope, ())))


@dataclass(frozen=True)
class LocalUser(User):
    """The one caller of a server with no auth, who has every scope."""

    def has(self, scope: str) -> bool:
        return True


LOCAL = LocalUser("local", (ADMIN, OBSERVE, STATE_READ, STATE_WRITE))

Authenticate = Callable[[str], Awaitable[User | None]]
"""A function from a bearer token to its user, or to None if the token is no good."""
