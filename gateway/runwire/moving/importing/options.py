"""What the operator has asked of an import."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from runwire.access.identity import LOCAL, SIGNED_IN_LOCAL, is_identity
from runwire.graphs.importing.sources.source import SourceThread, Unfit
from runwire.json_values import exact
from runwire.store.rows import Caller, Request

_USUAL_OWNER_KEY = "owner"
"""Where the handlers in LangGraph's documentation record it."""
_SIGNED_IN_KEY = "langgraph_auth_user_id"
_DERIVED = ("graph_id", "assistant_id")


@dataclass(frozen=True)
class Options:
    url: str
    graph: str | None = None
    from_graph: str | None = None
    owner: str | None = None
    owner_key: str | None = None
    keep: Sequence[str] = ()
    thread_ids: Sequence[str] = ()
    hide: Sequence[str] = ()
    hide_nothing: bool = False
    graph_changed: bool = False
    context: dict[str, Any] | None = None
    auth: Literal["tokens", "handlers"] | None = None
    """How the server that will have the threads knows its users."""

    @property
    def is_from_server(self) -> bool:
        return self.url.startswith("http")

    def owner_of(self, thread: SourceThread) -> str:
        """Raises Unfit."""
        keys = [self.owner_key or _USUAL_OWNER_KEY] if self.owner_key or self.is_from_server else []
        named = [each.get(key) for key in keys for each in (thread.metadata, thread.recorded)]
        if self.is_from_server:
            named.append(thread.recorded.get(_SIGNED_IN_KEY))
        owner = next((each for each in [*named, self.owner] if each not in (None, "")), None)
        if owner is None:
            raise Unfit("It names no owner. Give --owner for such threads, or another --owner-key.")
        if type(owner) not in (str, int) or not is_identity(str(owner)):
            raise Unfit("Its owner is not text of 1 to 200 printable characters.")
        return SIGNED_IN_LOCAL if self.auth and owner == LOCAL.identity else str(owner)

    def metadata_of(self, thread: SourceThread, owner: str) -> dict[str, Any]:
        """A project's handlers find a user's threads by their metadata."""
        kept: Mapping[str, Any] = {k: thread.recorded[k] for k in self.keep if k in thread.recorded}
        whose = {self.owner_key or _USUAL_OWNER_KEY: owner} if self.auth == "handlers" else {}
        own = {key: value for key, value in thread.metadata.items() if key not in _DERIVED}
        return {**whose, **exact(kept), **own}

    def request_for(self, owner: str) -> Request:
        """The owner's scopes and claims are not known."""
        caller = Caller(identity=owner, scopes=[])
        if owner == LOCAL.identity:
            caller["kind"] = "local"
        elif self.auth == "handlers":
            caller["kind"] = "project"
        return Request(
            caller=caller,
            context=self.context,
            metadata=None,
            modes=[],
            interrupt_before=None,
            interrupt_after=None,
        )
