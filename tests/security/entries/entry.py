"""One way to use a command or a route, and who may."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field

from runwire_protocol import Refusal
from tests.security.callers import READERS

_WITH_STATE_READ = {
    "stranger": "stranger with state:read",
    "reviewer": "stranger with state:read",
    "observer": "observer with state:read",
    "owner": "owner with state:read",
    "owner with the reviewer's scope": "owner with state:read",
}


@dataclass(frozen=True)
class Entry:
    """`await attempt(caller, target)` returns if it is let through, and raises `Refusal` if not.

    It reads all that follows, to the end of a run that it starts, so that the leak test sees it.
    """

    name: str
    """A command's name, or a route as `METHOD /path`."""
    attempt: Callable
    allowed: Set[str]
    course: str = "finish"
    variant: str = ""
    reveals: Set[str] = frozenset()
    """Markers that it must show to an owner with the state scopes."""
    refusals: dict[str, str] = field(default_factory=dict)
    """The code for each caller whose refusal is not the usual one."""
    socket_only: bool = False
    own_thread: bool = False
    """Whether each caller gets a new thread, whose state is theirs to read with the scope."""
    under_handlers: Set[str] = frozenset()
    """Who else is let through under a project's handlers, beside what `state:read` allows."""

    def __str__(self):
        return f"{self.name} {self.variant}".strip()

    def expected(self, caller):
        """Someone who can see the thread is told no. To anyone else, it does not exist."""
        if caller in self.allowed:
            return "ok"
        if caller == "anonymous":
            return "unauthenticated"
        return self.refusals.get(caller, "forbidden" if caller in READERS else "not_found")

    def expected_under_handlers(self, caller):
        """Everyone whom a project admits has `state:read`, and is treated as its holders are."""
        if caller in self.allowed | self.under_handlers:
            return "ok"
        needs_state_read = "/langgraph" in self.name or "cron" in self.name
        if caller == "reviewer" and not needs_state_read and caller in self.refusals:
            return self.refusals[caller]
        return self.expected(_WITH_STATE_READ.get(caller, caller))

    async def outcome(self, caller, target):
        try:
            await self.attempt(caller, target)
        except Refusal as refusal:
            return refusal.code
        return "ok"


def require_listed(target, listing):
    """For a list or a watch, to be left out is to be refused."""
    if target.thread_id not in str(listing):
        raise Refusal("not_found", "left out")
