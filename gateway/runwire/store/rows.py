"""What is stored, as the rest of the server sees it."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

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
    contributors: list[str] | None = None
    """Who else than its owner has run, answered or changed it."""
    key_id: str | None = None
    """The key that encrypts its title and metadata."""
    has_uploads: bool = False
    """Whether it has been given any, so that other threads' runs need not look."""
    assistant_id: str | None = None
    """Of its last turn's assistant, if a user wrote that one."""
    edited_at: float | None = None
    """When its title or metadata was last changed."""

    @property
    def thread_id(self) -> str:
        """Its id, under the name by which its runs and approvals know it."""
        return self.id


@dataclass(frozen=True)
class ListedThread:
    """A thread without its metadata, which may be large."""

    id: str
    owner: str
    created_at: float
    updated_at: float
    graph: str | None
    title: str
    assistant_id: str | None

    @property
    def thread_id(self) -> str:
        return self.id


NO_RETRY = "spent"
"""The `cut_checkpoint_id` of a failed run whose one retry is another thread's, or was deleted."""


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
    """Whether its start point is fixed. Until then it is on no branch."""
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
    usage: events.RunUsage | None = None
    expired: bool = False
    """Whether its events are gone, or going."""
    deleted: bool = False
    """A deleted run keeps this row, so that its id is never started again."""
    key_id: str | None = None
    """The key that encrypts what is written of it."""
    has_next: bool = False
    """Whether its ending may have more to do: give a leg to a run behind it, or call back."""
    due_at: float | None = None
    """If it was delayed: when it is to join its thread's queue and, after that, when it did."""
    behind_key: int | None = None
    """That of its thread's newest run when it joined, which gives it its place among them."""
    aside: bool = False
    """Whether it is of another graph than its thread's. It then shares only the thread's queue."""
    first_token_ms: int | None = None
    """From when it was created, or came due. It has none if it asked a person before any token."""
    trace_id: str | None = None
    """The id that its failure quotes."""

    @property
    def is_delayed(self) -> bool:
        """Whether it has yet to join its thread's queue."""
        return self.due_at is not None and self.behind_key is None and self.ended_at is None

    @property
    def position(self) -> tuple[int, float, int]:
        """Sorts a thread's runs in the order in which they joined its queue."""
        return self.behind_key or self.key, self.due_at or 0, self.key

    @property
    def server_id(self) -> str | None:
        """Of the server that holds its leg. A lease begins with that."""
        return self.lease and self.lease.partition(".")[0]

    @property
    def awaits_server(self) -> bool:
        """Whether it has a queued leg, or will once the runs ahead of it have ended."""
        is_unclaimed = self.lease is None and self.status in ("queued", "cancelling")
        return is_unclaimed and not self.is_delayed


class Caller(TypedDict):
    """Whom a run executes for."""

    identity: str
    scopes: list[str]
    claims: NotRequired[dict[str, Any]]
    kind: NotRequired[Literal["local", "project"]]
    """Whether they came with no auth, or by the project's handlers, and not by a token."""


class RunConfig(TypedDict, total=False):
    """The keys of a `RunnableConfig` that a caller may set."""

    recursion_limit: int
    max_concurrency: int
    run_name: str
    tags: list[str]


class Replayed(TypedDict):
    """The `replay` that changed the state from which a run executes, and which a fork repeats."""

    command: dict[str, Any]
    edits: dict[str, Any]
    """The keys that it and earlier replays of the turn were given, less `messages`."""


class Request(RunConfig):
    """All that any server needs to execute a run. Without `input`, it continues from its base."""

    caller: Caller
    input: NotRequired[Any]
    message: NotRequired[events.Said]
    """What the person said. It may be abridged, as `input` has it too. See `inputs.said`."""
    context: dict[str, Any] | None
    metadata: dict[str, Any] | None
    modes: list[str]
    interrupt_before: list[str] | Literal["*"] | None
    interrupt_after: list[str] | Literal["*"] | None
    assistant_id: NotRequired[str]
    """If a user wrote its assistant, whose config is already among these keys."""
    delayed_for: NotRequired[str]
    """Who owned its thread when it was delayed. Only a hand-over changes that."""
    retry: NotRequired[bool]
    replayed: NotRequired[Replayed]
    state_from_checkpoints: NotRequired[bool]
    """Whether its clients read the state from checkpoints, so that no state is too large."""
    headers: NotRequired[dict[str, str]]
    """Those of the HTTP request that the project wants in `configurable`."""
    private_keys: NotRequired[list[str]]
    """Those of `context` that an auth handler set. Like the headers, they may hold secrets."""
    trace: NotRequired[dict[str, str]]
    """The span that started the run, as W3C headers."""


@dataclass
class Leg:
    """A run's execution up to its next pause or its end. A run has at most one, queued or live."""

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


class InboxTerms(TypedDict):
    """How the answer to an Agent Inbox interrupt is checked and delivered."""

    bare: bool
    """Whether the graph reads one response that is not in a list."""
    ahead: bool
    """Whether a node asked before it made the calls, and not a tool that had started."""
    edit_schemas: list[dict[str, Any] | None]
    """For each request that is a tool call, the JSON Schema of its arguments."""


Api = Literal["runwire", "langgraph"]


class Receipt(NamedTuple):
    """Says that a caller was sent an approval's card."""

    approval_id: str
    identity: str
    api: Api


class Asking(TypedDict):
    """How a task came to ask a question. `graphs/approvals/questions.py` matches answers by it."""

    asker: str | None
    """The tool that asked, where several may share a task."""
    index: int
    """How many answers it had taken before."""
    servers: list[str]
    """The one that asked it, after each that asked an earlier form of it."""
    varied: list[list[str | int]]
    """The paths at which those forms differed."""


class Section(TypedDict):
    """A part of a policy that applies to an approval, and what its texts are filled in with."""

    kind: Literal["tool", "node"]
    name: str
    about: dict[str, Any]
    call: NotRequired[int]
    """The position of the call or request whose edit replaces `about`."""


class Wording(TypedDict):
    """Which of a card's texts are a policy's, and how they were made."""

    keys: list[str]
    sections: list[Section]


class Place(TypedDict):
    """Where in the graph an approval was asked for."""

    question: str
    """LangGraph's interrupt id, or a breakpoint's name. An answer goes to this and no other."""
    root_checkpoint_id: str
    ns: str
    checkpoint_id: str
    task_id: str | None
    call_ids: list[str]
    """The tool calls that wait for the answer."""
    card_ids: NotRequired[list[str]]
    """The ids of those calls' cards."""
    asking: NotRequired[Asking]
    integers: NotRequired[list[list[str | int]]]
    """Where the card's `value` has a string for a large integer. A card may lack its own copy."""
    wording: NotRequired[Wording]
    inbox: NotRequired[InboxTerms]
    by_position: NotRequired[bool]
    """Whether it was answered before its thread was imported, and only the answer is known."""
    sent: NotRequired[dict[str, dict[Api, float]]]
    """When each caller was first sent the card by each API, on the database's clock."""


class Answer(TypedDict):
    """What a person sent. Of answers sent together, the first carries the `update`."""

    value: Any
    digest: str
    update: NotRequired[dict[str, Any]]
    goto: NotRequired[list[tuple[str, Any]]]
    """Nodes that are to run beside the one that asked, each with its input or None."""
    after: NotRequired[int]
    """The run's `seq` when the answer came: what it caused is above that."""
    at: NotRequired[str]
    """When it came, if its approval has been withdrawn since."""
    trace: NotRequired[dict[str, str]]
    """The span that gave it, as W3C headers."""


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
    key_id: str | None = None
    """The key that encrypts what is written of it."""

    @property
    def is_answered(self) -> bool:
        """Whether it has an answer that has not been withdrawn."""
        return self.decision is not None and self.decision["outcome"] == "answered"

    @property
    def decided_at(self) -> str | None:
        """When it was first closed."""
        if self.answer and "at" in self.answer:
            return self.answer["at"]
        return self.decision["at"] if self.decision else None

    @property
    def card_ids(self) -> list[str]:
        return self.place.get("card_ids", self.place["call_ids"])

    @property
    def asked_ahead(self) -> bool:
        """Whether it was asked before its tool calls started, and not from inside one."""
        terms = self.place.get("inbox")
        if terms is None:
            return self.card["kind"] == "tools"
        return terms["ahead"] and bool(self.place["call_ids"])


@dataclass
class ToolExecution:
    """One execution of a tool. It is kept until a checkpoint has its result."""

    id: str
    """That of its card."""
    call_id: str | None
    name: str
    arguments: str
    """Their digest."""
    task: str
    """The path of the task that invoked it, as in `outer:id|tools:id`."""
    ns: str
    checkpoint_id: str
    """Where the graph at `ns` stood."""
    root_checkpoint_id: str
    status: Literal["running", "waiting", "done", "failed"] = "running"
    approved: bool = False
    """Whether it went ahead on a person's answer."""
    approved_ahead: bool = False
    """Whether that answer came before the tool first began, so that the tool itself won't ask."""
    abandoned: bool = False
    """Whether a failed run began it, and left it to its retry with no result."""
    carried: bool = False
    """Whether its step runs again after a crash or a failure, and is to be given this result."""
    subgraphs: list[int] = field(default_factory=list)
    """The numbers that its task gave to the graphs that it ran."""
    saved: bool = False
    """Whether its task has finished, and left it to a later one to write the call's result."""
    summary: str | None = None
    """That of its card, whose event a crash may lose."""
    has_card: bool = True
    """A retry shows no card for what its failed run did."""
    code: str | None = None
    """A fingerprint of the tool, if it has asked a question."""
    result_type: str | None = None
    result: bytes | None = None
    """What it returned, as the checkpointer's serializer writes it."""


@dataclass(frozen=True)
class StoredKey:
    """A key of `keyring.py`, which only the holder of a graph's cipher can use."""

    number: int
    """Counts up, so that servers which start at once agree on one key."""
    id: str
    cipher: str
    """The name that the cipher gave itself."""
    secret: bytes
    """As that cipher encrypted it."""


@dataclass(frozen=True)
class CheckpointRef:
    """A checkpoint of the root graph that belongs to a thread's history."""

    thread_id: str
    id: str
    run_id: str | None


@dataclass
class Assistant:
    """One version of a graph's settings, under an id by which runs ask for them."""

    id: str
    version: int
    owner: str
    graph: str
    name: str
    metadata: dict[str, Any]
    definition: dict[str, Any]
    """Its `config`, `context` and `description`."""
    created_at: float
    updated_at: float
    key_id: str | None = None
    """The key that encrypts its metadata and its definition."""


@dataclass(frozen=True)
class ListedCron:
    """A cron without its request, which may be large."""

    id: str
    owner: str
    graph: str
    thread_id: str | None
    schedule: str
    timezone: str | None
    enabled: bool
    due_at: float | None


@dataclass
class Cron:
    """A request for a run, which is made again at each time of a schedule."""

    id: str
    owner: str
    graph: str
    """Its assistant's when it was written. The servers of that graph fire it."""
    assistant_id: str
    thread_id: str | None
    """With none, each run gets a new thread."""
    schedule: str
    timezone: str | None
    end_time: float | None
    enabled: bool
    keeps_threads: bool
    metadata: dict[str, Any]
    payload: dict[str, Any]
    """The rest of the request, as it was sent."""
    caller: Caller
    """Who last wrote that request. Its runs execute as them."""
    headers: dict[str, str] | None
    created_at: float
    updated_at: float
    due_at: float | None = None
    """Its next time. It has none while it is disabled, or after its last."""
    key_id: str | None = None
