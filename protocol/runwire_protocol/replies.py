"""What the HTTP routes reply with, where that is not a command's result."""

from typing import Any, Literal

from typing_extensions import TypedDict

from runwire_protocol import events
from runwire_protocol.errors import Nack
from runwire_protocol.lifecycle import RunStatus
from runwire_protocol.snapshot import ApprovalItem


class Refused(TypedDict):
    """A request was refused, and changed nothing."""

    error: Nack


class Healthy(TypedDict):
    """All is well."""

    status: Literal["ok"]


class Ticket(TypedDict):
    """A credential for a URL, to give as `?ticket=`."""

    ticket: str
    expires_at: str


class OfRun(TypedDict):
    """Which run a reply is about."""

    thread_id: str
    run_id: str


class TurnInterrupted(OfRun):
    """The run waits for `approvals`. The other fields are those of the first."""

    status: Literal["interrupted"]
    approval_id: str
    interrupt: Any
    next: list[str]
    approvals: list[ApprovalItem]


class TurnDone(OfRun):
    """The run is complete. The keys of the graph's output stand beside these."""

    status: Literal["done"]
    reply: str
    message_count: int


class TurnFailed(OfRun):
    """The run failed."""

    status: Literal["failed"]
    error: events.Failure


class TurnCancelled(OfRun):
    """The run was cancelled."""

    status: Literal["cancelled"]
    cancelled: events.Cancelled


TurnOutcome = TurnInterrupted | TurnDone | TurnFailed | TurnCancelled


class Reviewed(TypedDict):
    """All that is told to a reviewer who may not read the run."""

    status: RunStatus
