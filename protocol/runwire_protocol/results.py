"""What an `ack` carries, and the `data` of the events that are not logged."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from runwire_protocol import events
from runwire_protocol.lifecycle import RunStatus
from runwire_protocol.snapshot import Snapshot


class Empty(TypedDict):
    """Nothing more to say."""


class Limits(TypedDict):
    """The limits that a client must stay within."""

    max_command_bytes: int
    max_command_values: int
    max_command_depth: int
    max_event_bytes: int
    max_upload_bytes: int
    max_subscriptions: int
    max_sse_subscriptions: int
    command_rate: int
    command_burst: int


class Hello(TypedDict):
    """First on every connection. `heartbeat` is in seconds.

    `provisional` says that `identity` came from a cookie or is a guest's, so that a client with a
    token should send `auth` before any other command. `sharing` says that a project's auth handlers
    may let the caller use threads whose `owner` is someone else.
    """

    protocol: int
    heartbeat: float
    limits: Limits
    authenticated: bool
    identity: NotRequired[str]
    scopes: NotRequired[list[str]]
    provisional: NotRequired[bool]
    sharing: NotRequired[bool]


class Authenticated(TypedDict):
    """Who the connection now speaks for, and until when."""

    identity: str
    scopes: list[str]
    expires_at: str | None


class Heartbeat(TypedDict):
    """The link is alive. `next_bytes` warns of a large frame, which may be slow to come."""

    next_bytes: NotRequired[int]


class Reauth(TypedDict):
    """The credential is about to expire."""

    expires_at: str


class Synced(TypedDict):
    """The backlog is over, and what follows is live."""

    seq: int
    status: RunStatus


class Started(TypedDict):
    """The run is stored and queued."""

    run_id: str
    thread_id: str


class Stopping(TypedDict):
    """The run's status after the cancel."""

    status: RunStatus


class Recorded(TypedDict):
    """The answers are stored. The graph has not acted on them yet."""

    run_id: str


class Watching(TypedDict):
    """The watch is open; `runs` follows."""

    watch_id: str


class RunSummary(TypedDict):
    """A run in a list or a watch. `approvals` are its open ones. The highest `seq` wins.

    A delayed run has `due_at` until it joins its thread's queue. `deleted` takes a run out of a
    watch's set: it was deleted, or a reviewer has nothing more to decide in it.
    """

    run_id: str
    thread_id: str
    graph: str
    owner: str
    status: RunStatus
    seq: int
    approvals: list[events.Interrupt]
    created_at: str
    updated_at: str
    due_at: NotRequired[str]
    deleted: NotRequired[bool]


class WatchedRun(RunSummary):
    """A watched run's status or approvals changed."""

    watch_id: str


class WatchedRuns(TypedDict):
    """A watch's set, which replaces the client's.

    With `more`, the rest of it follows as `run` events, up to `runs_end`.
    """

    watch_id: str
    runs: list[RunSummary]
    more: NotRequired[bool]


class WatchedRunsEnd(TypedDict):
    """A set that had `more` is now whole."""

    watch_id: str


class Turn(Snapshot):
    """A run on a branch. `siblings` has every run with its parent, itself too, oldest first.

    A failed run has `retried_as` once it has a retry, on any branch. A run that executes from state
    which a `replay` changed has `edits`. That is empty for a caller who may not read state.
    """

    siblings: list[str]
    retried_as: NotRequired[str]
    edits: NotRequired[dict[str, Any]]


class Transcript(TypedDict):
    """The newest runs of a branch, oldest first. `cursor` leads to earlier ones."""

    thread_id: str
    graph: str | None
    title: str
    metadata: dict[str, Any]
    runs: list[Turn]
    cursor: NotRequired[str]


class ThreadFacts(TypedDict):
    """Until a thread is given a `title`, that is how its first message begins."""

    thread_id: str
    graph: str | None
    owner: str
    title: str
    created_at: str
    updated_at: str


class ThreadSummary(ThreadFacts):
    """A thread in a list. After a search, `run_id` is its newest run with the most of the words."""

    run_id: NotRequired[str]


class ThreadDetails(ThreadFacts):
    """A thread with its metadata."""

    metadata: dict[str, Any]


class WatchedThread(ThreadDetails):
    """A watched thread's title or metadata changed. The latest `updated_at` wins."""

    watch_id: str


class ApprovalRecord(events.Interrupt):
    """An approval and, once it is closed, its decision."""

    run_id: str
    thread_id: str
    graph: str
    owner: str
    created_at: str
    decision: NotRequired[events.Decision]


class GraphSummary(TypedDict):
    """A served graph. `chat` says that it takes `message`. The schemas hold its open keys."""

    name: str
    description: str
    default: bool
    chat: bool
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]


class DrawnNode(TypedDict):
    """A node, and the subgraph that it runs if LangGraph can find and draw one."""

    name: str
    subgraph: NotRequired["Drawing"]


class DrawnEdge(TypedDict):
    """An edge, by the names of its nodes. A run may not take one that is `conditional`."""

    source: str
    target: str
    conditional: bool


class Drawing(TypedDict):
    """A graph's nodes, with `__start__` and `__end__`, and the edges that it declares."""

    nodes: list[DrawnNode]
    edges: list[DrawnEdge]


class RunPage(TypedDict):
    """Runs, newest first."""

    items: list[RunSummary]
    cursor: NotRequired[str]


class ThreadPage(TypedDict):
    """Threads, most recently used first."""

    items: list[ThreadSummary]
    cursor: NotRequired[str]


class ApprovalPage(TypedDict):
    """Approvals, in the `order` of their asking."""

    items: list[ApprovalRecord]
    cursor: NotRequired[str]


class GraphPage(TypedDict):
    """Graphs, in the order that the server was given them."""

    items: list[GraphSummary]
    cursor: NotRequired[str]


class UsageSum(TypedDict):
    """The tokens of one group. Of the first four keys, it has those that `group_by` names.

    `model` is null for models that gave no name.
    """

    user: NotRequired[str]
    day: NotRequired[str]
    graph: NotRequired[str]
    model: NotRequired[str | None]
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cached_tokens: int
    reasoning_tokens: int


class UsagePage(TypedDict):
    """Sums, in the order of user, day, graph and model. `max_daily_tokens` is each user's limit."""

    items: list[UsageSum]
    cursor: NotRequired[str]
    max_daily_tokens: NotRequired[int]


class Percentiles(TypedDict):
    """The least values that half, and 95 in a hundred, of the runs did not exceed."""

    p50: int
    p95: int


class RunTotals(TypedDict):
    """Ended runs by status, and what they took. `first_token_ms` is of those that streamed."""

    completed: int
    failed: int
    cancelled: int
    input_tokens: int
    output_tokens: int
    first_token_ms: NotRequired[Percentiles]


class RunStats(TypedDict):
    """The totals of all the runs, and of each interval. The times are absent if there are none."""

    total: RunTotals
    intervals: list[RunTotals]
    first_ended_at: NotRequired[str]
    last_ended_at: NotRequired[str]


class CronSummary(TypedDict):
    """A cron. It has no `due_at` while it is disabled, or after its last time."""

    cron_id: str
    owner: str
    graph: str
    thread_id: str | None
    schedule: str
    timezone: str
    enabled: bool
    due_at: NotRequired[str]


class CronPage(TypedDict):
    """Crons, oldest first."""

    items: list[CronSummary]
    cursor: NotRequired[str]


class LastMessage(TypedDict):
    """The last message at a checkpoint that the caller may see."""

    type: str
    content: Any


class Checkpoint(TypedDict):
    """One step of a thread's history."""

    checkpoint_id: str
    parent_checkpoint_id: str | None
    run_id: str | None
    created_at: str
    source: str
    step: int
    next: list[str]
    message_count: int
    last_message: LastMessage | None
    values: NotRequired[Any]


class History(TypedDict):
    """A page of a thread's checkpoints, on all its branches. Pass `cursor` as `before` for more."""

    thread_id: str
    total_checkpoints: int
    checkpoints: list[Checkpoint]
    cursor: NotRequired[str]


class StateTask(TypedDict):
    """A node that is due. `state` is its subgraph's, if it has one and that was asked for."""

    task_id: str
    node: str
    interrupts: list[Any]
    state: NotRequired["State"]


class State(TypedDict):
    """A graph's state at a checkpoint. `ns` addresses it in `update_state`.

    `integers` has the path to each string in `values` that stands for an integer beyond 2^53.
    """

    values: Any
    integers: NotRequired[list[list[str | int]]]
    next: list[str]
    tasks: list[StateTask]
    checkpoint_id: str | None
    ns: list[str]


class Updated(TypedDict):
    """The checkpoint that holds the update."""

    checkpoint_id: str
