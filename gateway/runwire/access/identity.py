"""Who is calling."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypeVar

from runwire.json_models import HasSecrets
from runwire_protocol import Refusal

if TYPE_CHECKING:  # These load SQLAlchemy, which a program that only names `User` does not need.
    from runwire.access.filters import Rule
    from runwire.access.grants import Grant

STATE_READ = "runwire:state:read"
STATE_WRITE = "runwire:state:write"
OBSERVE = "runwire:observe"
METRICS = "runwire:metrics"
ADMIN = "runwire:admin"

_IMPLIED_BY = {
    STATE_READ: (STATE_WRITE, ADMIN),
    STATE_WRITE: (ADMIN,),
    OBSERVE: (ADMIN,),
    METRICS: (OBSERVE, ADMIN),
}


def is_identity(text: str) -> bool:
    return 0 < len(text) <= 200 and text.isprintable()


@dataclass(frozen=True)
class User(Mapping[str, Any], HasSecrets):
    """An authenticated caller. A graph finds it as `runtime.server_info.user`.

    `expires_at` is in seconds since the epoch; a connection must refresh before then.
    `claims` is whatever else is known of them, and reads as `user.org_id` or `user["org_id"]`.
    """

    identity: str
    scopes: Collection[str] = ()
    expires_at: float | None = None
    claims: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.identity, str) and is_identity(self.identity)):
            raise ValueError("An identity is text of 1 to 200 printable characters.")
        # Left as one string, as a JWT has them, `in` would match parts of a scope.
        scopes = self.scopes.split() if isinstance(self.scopes, str) else self.scopes
        object.__setattr__(self, "scopes", frozenset(scopes))

    def has(self, scope: str) -> bool:
        """Whether the caller holds `scope`, or one of Runwire's own that includes it."""
        return any(held in self.scopes for held in (scope, *_IMPLIED_BY.get(scope, ())))

    @property
    def store_namespace(self) -> tuple[str, str]:
        """Where the store's routes keep this user's items.

        A digest, because stores match a namespace by its beginning, and some ignore case.
        """
        return "runwire", sha256(self.identity.encode()).hexdigest()

    def model_dump(self) -> dict[str, Any]:
        """Its keys and values, as the user of LangGraph's server gives them."""
        return self._as_dict()

    def without_secrets(self) -> Mapping[str, Any]:
        """What is logged of the user. Raw modes log a run's config, and claims may be secret."""
        return {"identity": self.identity, "scopes": sorted(self.scopes)}

    def __getitem__(self, key: str) -> Any:
        return self._as_dict()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._as_dict())

    def __len__(self) -> int:
        return len(self._as_dict())

    if not TYPE_CHECKING:  # Or a type checker would accept any misspelt attribute.

        def __getattr__(self, name: str) -> Any:
            # While it is being copied or unpickled, a user has no fields yet.
            if "claims" in vars(self) and name in self:
                return self[name]
            raise AttributeError(f"The user has no {name!r}.")

    def _as_dict(self) -> dict[str, Any]:
        """The keys of LangGraph's `BaseUser`, and the claims."""
        return {
            "display_name": self.identity,
            "is_authenticated": True,
            "permissions": sorted(self.scopes),
            **self.claims,
            "identity": self.identity,
        }


@dataclass(frozen=True)
class LocalUser(User):
    """The one caller of a server with no auth, who has every scope."""

    def has(self, scope: str) -> bool:
        return True


@dataclass(frozen=True)
class ProjectUser(User):
    """A caller whom the project's own `authenticate` admitted.

    They reach only what its `on` handlers have allowed for the command at hand.
    """

    grant: "Grant | None" = field(default=None, compare=False, repr=False)
    search: "Rule | None" = field(default=None, compare=False, repr=False)


LOCAL = LocalUser("local", (ADMIN, OBSERVE, STATE_READ, STATE_WRITE))

SIGNED_IN_LOCAL = "local (signed in)"
"""The identity of a real user whose name happens to be that of `LOCAL`."""

Authenticate = Callable[[str], Awaitable[User | None]]
"""A function from a bearer token to its user, or to None if the token is no good."""

_User = TypeVar("_User", bound=User)


def signed_in(user: _User) -> _User:
    """A user who showed a credential, kept apart from `LOCAL`. Raises Refusal.

    Rows and graphs know a user only by the text of the identity, so that is what must differ.
    """
    if isinstance(user, LocalUser) or user.identity == SIGNED_IN_LOCAL:
        raise Refusal("unauthenticated", f"The identity {user.identity!r} is reserved.")
    if user.identity == LOCAL.identity:
        return replace(user, identity=SIGNED_IN_LOCAL)
    return user
