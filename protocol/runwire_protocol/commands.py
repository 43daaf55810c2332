"""Everything that a client can say: each command's `data`, its name and its result."""

from datetime import date
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from runwire_protocol import results
from runwire_protocol.errors import Refusal
from runwire_protocol.events import RawMode
from runwire_protocol.lifecycle import RunStatus
from runwire_protocol.limits import (
    FEW_ITEMS,
    FILLS_COMMAND,
    MAX_ITEMS,
    MAX_SEARCH_CHARS,
    MAX_TITLE_CHARS,
    MAX_TOKEN_CHARS,
    Context,
    Input,
    Json,
    Metadata,
    Object,
    Values,
    require_few_keys,
)
from runwire_protocol.snapshot import Snapshot


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must hold printable characters only")
    return text


def _in_the_calendar(day: str) -> str:
    date.fromisoformat(day)
    return day


Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
RunId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$", max_length=64)]
Seq = Annotated[int, Field(ge=0, le=2**53)]
PageSize = Annotated[int, Field(ge=1, le=1000)]
Names = Annotated[list[Name], FEW_ITEMS]
Content = Annotated[
    Annotated[str, FILLS_COMMAND] | Annotated[list[Object], FEW_ITEMS], Field(min_length=1)
]
Breakpoints = Names | Literal["*"]
Day = Annotated[
    str,
    Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$", max_length=10),
    AfterValidator(_in_the_calendar),
]
UsageKey = Literal["user", "day", "graph", "model"]
Time = Annotated[AwareDatetime, Field(strict=False)]
IfBusy = Literal["reject", "enqueue", "interrupt", "rollback"]


class Command(BaseModel):
    """A command's `data`. Unknown fields are refused, so that a typo cannot pass unnoticed."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    name: ClassVar[str]
    result: ClassVar[type] = results.Empty

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, data: object) -> object:
        return require_few_keys(data)

    @classmethod
    def parse(cls, data: object, *, strict: bool = True) -> Self:
        """Check `data`, or raise `invalid` with the fields at fault.

        Pass `strict=False` for a query string, where every value is text.
        """
        try:
            return cls.model_validate(data, strict=None if strict else False)
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, fault['loc']))[:100] or 'data'}: {fault['msg']}"
                for fault in error.errors(include_url=False, include_input=False)[:5]
            )
            raise Refusal("invalid", "; ".join(faults)) from None


class Auth(Command):
    """Authenticate a socket, or refresh its credential."""

    name = "auth"
    result = results.Authenticated

    token: str = Field(min_length=1, max_length=MAX_TOKEN_CHARS, repr=False)


class Start(Command):
    """Start a run. With a `run_id` of your own, sending it again is safe.

    It follows the thread's latest run or, on any branch, the run `after_run_id`.
    """

    name = "start"
    result = results.Started

    graph: Name | None = None
    thread_id: Name | None = None
    run_id: RunId | None = None
    parent_run_id: RunId | None = None
    after_run_id: RunId | None = None
    message: Content | None = None
    input: Input = None
    context: Context | None = None
    metadata: Metadata | None = None
    modes: Annotated[list[Literal[RawMode, "custom"]], FEW_ITEMS] = []
    if_busy: IfBusy = "reject"
    interrupt_before: Breakpoints | None = None
    interrupt_after: Breakpoints | None = None

    @model_validator(mode="after")
    def _one_input(self) -> Self:
        if (self.message is None) == (self.input is None):
            raise ValueError("give either `message` or `input`")
        return self


class Cancel(Command):
    """Stop a run. Harmless on one that has ended."""

    name = "cancel"
    result = results.Stopping

    run_id: RunId


class Resume(Command):
    """Answer approvals of one run, by their ids. All are taken or none.

    The decisions repeat `answer_id`, so that a client can tell whether they are its own.
    """

    name = "resume"
    result = results.Recorded

    answers: Annotated[
        dict[RunId, Json],
        Field(min_length=1, max_length=MAX_ITEMS),
        BeforeValidator(require_few_keys),
    ]
    update: Values | None = None
    answer_id: RunId | None = None


class Retry(Command):
    """Continue a failed run from its last checkpoint, as a new run."""

    name = "retry"
    result = results.Started

    from_run_id: RunId
    run_id: RunId | None = None


class Fork(Command):
    """Run a turn again as a sibling, with the same message or an edited one."""

    name = "fork"
    result = results.Started

    from_run_id: RunId
    message: Content | None = None
    run_id: RunId | None = None


class Replay(Command):
    """Branch from a checkpoint, with or without a change to its state."""

    name = "replay"
    result = results.Started

    thread_id: Name
    checkpoint_id: Name
    update: Values | None = None
    as_node: Name | None = None
    run_id: RunId | None = None


class Subscribe(Command):
    """Follow a run: the events above `after`, or else a snapshot, then `synced`."""

    name = "subscribe"

    run_id: RunId
    after: Seq | None = None


class Unsubscribe(Command):
    """Stop following a run. The run goes on."""

    name = "unsubscribe"

    run_id: RunId


class Watch(Command):
    """Follow the status and approvals of every run that the caller may see."""

    name = "watch"
    result = results.Watching

    thread_id: Name | None = None
    graph: Name | None = None
    since: AwareDatetime | None = Field(default=None, strict=False)


class Unwatch(Command):
    """End a watch."""

    name = "unwatch"

    watch_id: Name


class GetRun(Command):
    """Read a run's snapshot."""

    name = "get_run"
    result = Snapshot

    run_id: RunId


class GetDrawing(Command):
    """Read the nodes and edges of a run's graph, as it is served now."""

    name = "get_drawing"
    result = results.Drawing

    run_id: RunId


class GetThread(Command):
    """Read a transcript: the head's branch, or the newest one through the run `branch`."""

    name = "get_thread"
    result = results.Transcript

    thread_id: Name
    branch: RunId | None = None
    limit: PageSize = 20
    cursor: RunId | None = None


class _Listing(Command):
    limit: PageSize = 50
    cursor: Annotated[str, Field(max_length=2000)] | None = None


class ListRuns(_Listing):
    """List the runs that the caller may see, or only those that ended at or after `ended_since`.

    `find` is the whole of an owner, a run's id, a thread's id or a failure's `trace_id`. What it
    finds by an id is listed however long ago it ended.
    """

    name = "list_runs"
    result = results.RunPage

    thread_id: Name | None = None
    graph: Name | None = None
    status: RunStatus | None = None
    owner: Name | None = None
    find: Name | None = None
    ended_since: Time | None = None


class GetRunStats(Command):
    """Sum the ended runs that `list_runs` would give, in all and by when they ended.

    Each of `intervals` is the time at which one begins. It lasts until the next, or has no end.
    """

    name = "get_run_stats"
    result = results.RunStats

    graph: Name | None = None
    find: Name | None = None
    ended_since: Time | None = None
    intervals: Annotated[list[Time], FEW_ITEMS] = []

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.intervals != sorted(set(self.intervals)):
            raise ValueError("each of `intervals` must be later than the one before")
        return self


class ListCrons(_Listing):
    """List the crons that the caller may see."""

    name = "list_crons"
    result = results.CronPage

    graph: Name | None = None
    owner: Name | None = None


class UpdateCron(Command):
    """Pause a cron, or let it go on from its next time."""

    name = "update_cron"
    result = results.CronSummary

    cron_id: Name
    enabled: bool


class DeleteCron(Command):
    """Delete a cron. The runs that it has started go on."""

    name = "delete_cron"

    cron_id: Name


class ListThreads(_Listing):
    """List the threads that the caller may see, or those that have all the words of `query`."""

    name = "list_threads"
    result = results.ThreadPage

    graph: Name | None = None
    query: Annotated[str, Field(max_length=MAX_SEARCH_CHARS)] | None = None


class ListApprovals(_Listing):
    """List open approvals and the record of decided ones."""

    name = "list_approvals"
    result = results.ApprovalPage

    thread_id: Name | None = None
    run_id: RunId | None = None
    graph: Name | None = None
    approval_ids: Annotated[list[RunId], FEW_ITEMS] | None = None
    status: Literal["open", "decided"] | None = None
    order: Literal["newest", "oldest"] = "newest"


class ListGraphs(_Listing):
    """List the served graphs."""

    name = "list_graphs"
    result = results.GraphPage


class GetUsage(_Listing):
    """Sum the caller's tokens, or for an observer everyone's. Days are in UTC, and both count."""

    name = "get_usage"
    result = results.UsagePage

    user: Name | None = None
    graph: Name | None = None
    model: Name | None = None
    since: Day | None = None
    until: Day | None = None
    group_by: Annotated[list[UsageKey], FEW_ITEMS] = ["user", "day", "graph", "model"]
    limit: PageSize = 1000

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("`since` is after `until`")
        return self


class GetHistory(Command):
    """Read a thread's checkpoints. `before` is the last id of the previous page, in any order."""

    name = "get_history"
    result = results.History

    thread_id: Name
    limit: PageSize = 50
    before: Name | None = None
    order: Literal["asc", "desc"] = "desc"
    values: bool = False


class GetState(Command):
    """Read the graph's state at the head, or at a checkpoint."""

    name = "get_state"
    result = results.State

    thread_id: Name
    checkpoint_id: Name | None = None
    subgraphs: bool = False


class UpdateState(Command):
    """Change the graph's state, as if `as_node` had returned `values`."""

    name = "update_state"
    result = results.Updated

    thread_id: Name
    values: Values | None
    checkpoint_id: Name | None = None
    expected_checkpoint_id: Name | None = None
    ns: Names = []
    as_node: Name | None = None


class UpdateThread(Command):
    """Rename a thread, or set some keys of its metadata. The title is the metadata's `title`."""

    name = "update_thread"
    result = results.ThreadDetails

    thread_id: Name
    title: Annotated[str, Field(max_length=MAX_TITLE_CHARS)] | None = None
    metadata: Metadata | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.title is None and self.metadata is None:
            raise ValueError("give `title` or `metadata`")
        return self


class DeleteThread(Command):
    """Delete a thread with its runs, events and checkpoints."""

    name = "delete_thread"

    thread_id: Name


class Ping(Command):
    """Check that the connection is alive."""

    name = "ping"


class ResumeOne(Command):
    """The body of `POST /resume`."""

    approval_id: RunId | None = None
    thread_id: Name | None = None
    resume: Json
    update: Values | None = None

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if self.approval_id is None and self.thread_id is None:
            raise ValueError("give `approval_id` or `thread_id`")
        return self


class TicketRequest(Command):
    """The body of `POST /tickets`.

    With `run_id`, the ticket may also start that run. With `upload_id`, it opens only that upload.
    """

    run_id: RunId | None = None
    upload_id: Name | None = None


COMMANDS: dict[str, type[Command]] = {
    command.name: command
    for command in (
        *(Auth, Ping, Subscribe, Unsubscribe, Watch, Unwatch),
        *(Start, Cancel, Resume, Retry, Fork, Replay, UpdateState, UpdateThread, DeleteThread),
        *(GetRun, GetDrawing, GetThread, GetHistory, GetState, GetUsage),
        *(GetRunStats, ListCrons, UpdateCron, DeleteCron),
        *(ListRuns, ListThreads, ListApprovals, ListGraphs),
    )
}
