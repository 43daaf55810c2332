"""Who is calling."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

STATE_READ = "runwire:state:read"
STATE_WRITE = "runwire:state:write"
OBSERVE = "runwire:observe"
ADMIN = "runwire:admin"

_IMPLIED_BY = {STATE_READ: (STATE_WRITE, ADMIN), STATE_WRITE: (ADMIN,), OBSERVE: (ADMIN,)}


def is_identity(text: str) -> bool:
    return 0 < len(text) <= 200 and text.isprintable()


@dataclass(frozen=True)
class User:
    """An authenticated caller. A graph finds it as `runtime.server_info.user`.

    `expires_at` is in seconds since the epoch; a connection must refresh before then.
    """

    identity: str
    scopes: Collection[str] = ()
    expires_at: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.identity, str) and is_identity(self.identity)):
            raise ValueError("An identity is text of 1 to 200 printable characters.")
        # Left as one string, as a JWT has them, `in` would match parts of a scope.
        scopes = self.scopes.split() if isinstance(self.scopes, str) else self.scopes
        object.__setattr__(self, "scopes", frozenset(scopes))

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
