"""The one shape of everything that the server says, and which `data` goes with which `event`."""

from typing import Any, Generic, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict

from runwire_protocol import events, results
from runwire_protocol.errors import Nack
from runwire_protocol.snapshot import Snapshot

PROTOCOL_VERSION = 1

_Name = TypeVar("_Name")
_Data = TypeVar("_Data")


class Logged(TypedDict, Generic[_Name, _Data]):
    """An event of a run's log."""

    event: _Name
    run_id: str
    seq: int
    data: _Data


class Unlogged(TypedDict, Generic[_Name, _Data]):
    """An event of the connection. `id` is that of the command it answers."""

    event: _Name
    id: NotRequired[str | int | None]
    run_id: NotRequired[str]
    data: _Data


LoggedEvent = (
    Logged[Literal["created"], events.Created]
    | Logged[Literal["status"], events.Status]
    | Logged[Literal["token"], events.Token]
    | Logged[Literal["reasoning"], events.Reasoning]
    | Logged[Literal["message"], events.Message]
    | Logged[Literal["retract"], events.Retract]
    | Logged[Literal["tool"], events.Tool]
    | Logged[Literal["ui"], events.Ui]
    | Logged[Literal["node"], events.Node]
    | Logged[Literal["progress"], dict[str, Any]]
    | Logged[Literal["state"], dict[str, Any]]
    | Logged[Literal["interrupt"], events.Interrupt]
    | Logged[Literal["decision"], events.Decision]
    | Logged[Literal["done"], events.Done]
    | Logged[Literal["error"], events.Failure]
    | Logged[Literal["cancelled"], events.Cancelled]
    | Logged[events.RawMode, events.Raw]
)

UnloggedEvent = (
    Unlogged[Literal["hello"], results.Hello]
    | Unlogged[Literal["ack"], dict[str, Any]]
    | Unlogged[Literal["nack"], Nack]
    | Unlogged[Literal["snapshot"], Snapshot]
    | Unlogged[Literal["synced"], results.Synced]
    | Unlogged[Literal["runs"], results.WatchedRuns]
    | Unlogged[Literal["runs_end"], results.WatchedRunsEnd]
    | Unlogged[Literal["run"], results.WatchedRun]
    | Unlogged[Literal["thread"], results.WatchedThread]
    | Unlogged[Literal["reauth"], results.Reauth]
    | Unlogged[Literal["ping"], results.Heartbeat]
)

Envelope = LoggedEvent | UnloggedEvent
