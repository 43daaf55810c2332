"""A run that a graph made elsewhere, as Runwire will store it."""

from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from runwire.graphs.approvals.approval_cards import NewApproval
from runwire.store.rows import Request
from runwire_protocol.events import Said


@dataclass(eq=False)
class Turn:
    request: Request
    parent: "Turn | None"
    base_checkpoint_id: str | None
    created_at: float
    id: str = field(default_factory=lambda: str(uuid4()))
    first: "Turn | None" = None
    """An earlier run from the same input, of which this one is a replay."""
    message: Said | None = None
    redacted: str | None = None
    """The text that the graph left of that message."""
    checkpoint_id: str | None = None
    own_checkpoint_ids: list[str] = field(default_factory=list)
    updated_at: float = 0
    shown: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """One event for each item on its screen."""
    answered: list[tuple[NewApproval, Any]] = field(default_factory=list)
    """What the tasks that wait have been told so far."""
    approvals: list[NewApproval] = field(default_factory=list)
    ending: tuple[str, dict[str, Any]] | None = None
    """Its last event, unless it waits."""
