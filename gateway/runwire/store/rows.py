"""What is stored, as the rest of the server sees it."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NotRequired, TypedDict

from sqlalchemy import Select, Table, select

from runwire_protocol import RunStatus, events


def selecting(table: Table, row: Any) -> Select[*tuple[Any, ...]]:
    """Select a table's columns in the order of a row's fields, for `Row(*values)`."""
    return select(*(table.c[column.name] for column in fields(row)))


@dataclass
class Thread:
    """A conversation: one owner, one graph, and a tree of runs."""

    id: str
    owner: str
    created_at: float
    updated_at: float
    graph: str | None = None
    title: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    head_run_id: str | None = None
    """The run that the next one follows."""
    checkpoint_id: str | None = None
    """State that was written before the first run."""
    deleted_at: float | None = None
    """Set while its checkpoints are being deleted, so that nobody takes the id meanwhile."""


@dataclass
class Run:
    """One turn as a person sees it."""

    key: int
    id: str
    thread_id: str
    owner: str
    graph: str
    digest: str
    """Of the command that made it, to tell a repeat from a different request."""
    turn_run_id: str
    """The run that began this turn: itself, unless it is a retry or a replay."""
    created_at: float
    updated_at: float
    ended_at: float | None = None
    status: RunStatus = "queued"
    seq: int = 0
    size: int = 0
    """Bytes in its log."""
    placed: bool = False
    """Whether its parent and base are fixed. Until then it is on no branch."""
    parent_run_id: str | None = None
    base_checkpoint_id: str | None = None
    """Where it started."""
    checkpoint_id: str | None = None
    """Where it now stands. A leg starts here, whatever else the checkpointer holds."""
    cut_checkpoint_id: str | None = None
    """Where it stood when it failed, before repair. A retry starts here."""
    lease: str | None = None
    """The token that an append must show."""
    batch: int = 0
    """Appends under this lease, so that one whose commit went unconfirmed is not made twice."""
    asked: bool = False
    """Whether it has any approvals, which saves looking for them."""
    cancel: events.Cancelled | None = None
    usage: events.Usage | None = None
    expired: bool = False
    """Whether its events are gone, or going."""
    deleted: bool = False
    """A deleted run keeps this row, so that its id is never started again."""


class Caller(TypedDict):
    """Whom a run executes for."""

    identity: str
    scopes: list[str]


class Request(TypedDict):
    """All that any node needs to execute a run. Without `input`, it continues from its base."""

    caller: Caller
    input: NotRequired[Any]
    message: NotRequired[events.Said]
    context: dict[str, Any] | None
    metadata: dict[str, Any] | None
    modes: list[str]
    interrupt_before: list[str] | Literal["*"] | None
    interrupt_after: list[str] | Literal["*"] | None
    retry: NotRequired[bool]
    recursion_limit: NotRequired[int]


@dataclass
class Leg:
    """A stretch of execution that is queued or live. A run has at most one."""

    run_key: int
    queued_at: float
    repair: bool = False
    """It only finishes a cancel, so it does not wait for a free place."""
    crashes: int = 0
    crashed: bool = False
    """Whether its last owner died, as opposed to handing it over."""
    lease: str | None = None


@dataclass(slots=True)
class Chunk:
    """Consecutive envelopes of one run, encoded, one to a line."""

    first_seq: int
    last_seq: int
    public: bool
    """Whether everyone who may follow the run sees all of it."""
    body: bytes


class Place(TypedDict):
    """Where in the graph a question was asked."""

    question: str
    """LangGraph's interrupt id, or a breakpoint's name. An answer goes to this and no other."""
    root_checkpoint_id: str
    ns: str
    checkpoint_id: str
    task_id: str | None
    call_ids: list[str]
    """The tool calls that wait for the answer."""


class Answer(TypedDict):
    """What a person sent. Of answers sent together, the first carries the `update`."""

    value: Any
    digest: str
    update: NotRequired[dict[str, Any]]
    after: NotRequired[int]
    """The run's `seq` when the answer came: what it caused is above that."""


@dataclass
class Approval:
    """A question and, once it is closed, the record of its decision."""

    key: int
    id: str
    run_id: str
    thread_id: str
    owner: str
    graph: str
    card: events.Interrupt
    place: Place
    required_scope: str | None
    created_at: float
    expires_at: float | None
    decision: events.Decision | None = None
    answer: Answer | None = None
    delivery: Literal["inbox", "taken", "spent"] | None = None
    """An answer waits in the inbox, is taken by a leg, and is spent when that leg pauses."""


@dataclass(frozen=True)
class CheckpointRef:
    """A checkpoint of the root graph that belongs to a thread's history."""

    thread_id: str
    id: str
    run_id: str | None
