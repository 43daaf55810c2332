"""What the clients send."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, PrivateAttr, model_validator

from runwire.access.input_rules import without_reserved
from runwire.commands.run_options import Options
from runwire.langgraph_api.extracting import PATH
from runwire.store.lifetimes import Strategy
from runwire.store.rows import RunConfig
from runwire_protocol import Refusal
from runwire_protocol.commands import Breakpoints, Command, IfBusy, Name, Names, PageSize, Seq
from runwire_protocol.limits import (
    FEW_ITEMS,
    MAX_DELAY_SECONDS,
    MAX_ITEMS,
    MAX_KEY_CHARS,
    Context,
    Input,
    Json,
    Metadata,
    Object,
    Values,
    require_few_keys,
)

_MOST_MINUTES = 100 * 365 * 24 * 60
_MOST_EXTRACTED = 10


class Unsupported(Refusal):
    def __init__(self, what: str) -> None:
        super().__init__("invalid", f"{what}: Runwire does not support this.")


def _listed(given: object) -> object:
    return given if isinstance(given, list) else [given]


def _located(given: object) -> object:
    """A checkpoint comes as an id, as itself, or inside a config."""
    if isinstance(given, str):
        return {"checkpoint_id": given}
    return given.get("configurable", given) if isinstance(given, dict) else given


def _paired(given: object) -> object:
    """An update may be a list of key and value pairs."""
    if not isinstance(given, list) or not all(map(_is_pair, given)):
        return given
    repeats_a_key = len(dict(given)) < len(given)
    return given if repeats_a_key else dict(given)


def _is_pair(given: object) -> bool:
    return isinstance(given, list) and len(given) == 2 and isinstance(given[0], str)


def _targeted(given: object) -> object:
    return {"node": given} if isinstance(given, str) else given


Mode = Literal[
    "values",
    "updates",
    "messages",
    "messages-tuple",
    "custom",
    "tools",
    "tasks",
    "checkpoints",
    "debug",
    "events",
]
Label = Annotated[str, Field(max_length=MAX_KEY_CHARS)]
Labels = Annotated[list[Label], FEW_ITEMS]
Modes = Annotated[list[Mode], FEW_ITEMS, BeforeValidator(_listed)]
Update = Annotated[Values, BeforeValidator(_paired)]
ThreadStatus = Literal["idle", "busy", "interrupted", "error"]
Order = Literal["asc", "desc"]


class Body(Command):
    """Unknown fields are refused. Null stands for a field's default."""

    unsupported: ClassVar[tuple[str, ...]] = ()
    """Options that are answered with 501."""
    inert: ClassVar[tuple[str, ...]] = ()
    """Options that ask for no more than Runwire always does."""
    nullable: ClassVar[tuple[str, ...]] = ("resume", "response")
    """Fields for which null is a value of its own."""

    @classmethod
    def read(cls, given: Object, *, strict: bool = True) -> Self:
        for option in cls.unsupported:
            if given.get(option):
                raise Unsupported(option)
        return cls.parse(given, strict=strict)

    @model_validator(mode="before")
    @classmethod
    def _given(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        require_few_keys(given)
        return {
            key: value
            for key, value in given.items()
            if key not in cls.unsupported and key not in cls.inert
            if value is not None or key in cls.nullable
        }


class Path(Body):
    inert = ("rest",)

    thread_id: Name | None = None
    run_id: Name | None = None
    assistant_id: Name | None = None
    cron_id: Name | None = None
    namespace: Label | None = None
    checkpoint_id: Name | None = None


class _Checkpoint(Body):
    model_config = ConfigDict(extra="ignore")

    checkpoint_id: Name | None = None
    checkpoint_ns: Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")] = ""


Checkpoint = Annotated[_Checkpoint, BeforeValidator(_located)]


class Page(Body):
    limit: PageSize = 10
    offset: Annotated[int, Field(ge=0, le=2**31)] = 0


class Drawing(Body):
    xray: Annotated[int, Field(ge=0, le=100)] | bool = Field(False, union_mode="left_to_right")


class _Target(Body):
    node: Name
    input: Input = Field(default=None, validation_alias=AliasChoices("input", "arg", "args"))


Targets = Annotated[
    list[Annotated[_Target, BeforeValidator(_targeted)]], FEW_ITEMS, BeforeValidator(_listed)
]


class Steering(Body):
    """LangGraph's `Command`."""

    resume: Json = None
    update: Update | None = None
    goto: Targets = Field(default_factory=list)

    @property
    def targets(self) -> list[tuple[str, Any]]:
        """The nodes of `goto`, each with the input that it is sent, or None."""
        return [(target.node, target.input) for target in self.goto]

    @property
    def answers(self) -> bool:
        """Null is an answer too, unless it only fills a field that the client left unused."""
        alone = "resume" in self.model_fields_set and not (self.update or self.goto)
        return self.resume is not None or alone


class Ttl(Body):
    ttl: Annotated[float, Field(gt=0, le=_MOST_MINUTES)]
    """In minutes."""
    strategy: Strategy = "delete"

    @property
    def seconds(self) -> float:
        return 60 * self.ttl


class StepUpdate(Body):
    as_node: Name
    values: Update | None = None
    command: Steering = Steering()


class Superstep(Body):
    updates: Annotated[list[StepUpdate], Field(min_length=1), FEW_ITEMS]


class NewThread(Body):
    thread_id: Name | None = None
    metadata: Metadata = Field(default_factory=dict)
    if_exists: Literal["raise", "do_nothing"] = "raise"
    ttl: Ttl | None = None
    supersteps: Annotated[list[Superstep], FEW_ITEMS] = Field(default_factory=list)

    @model_validator(mode="after")
    def _has_few_updates(self) -> Self:
        if sum(len(step.updates) for step in self.supersteps) > MAX_ITEMS:
            raise ValueError(f"supersteps: may have at most {MAX_ITEMS:,} updates in all")
        return self


class ThreadRead(Body):
    model_config = ConfigDict(extra="ignore")

    include: Annotated[Labels, BeforeValidator(_listed)] = Field(default_factory=list)

    def includes(self, name: str) -> bool:
        return any(name in each.split(",") for each in self.include)


class ThreadPatch(Body):
    metadata: Metadata = Field(default_factory=dict)
    ttl: Ttl | None = None


class Pruning(Body):
    thread_ids: Names
    strategy: Strategy = "delete"


class ThreadSearch(Page):
    metadata: Metadata = Field(default_factory=dict)
    values: Metadata = Field(default_factory=dict)
    ids: Names | None = None
    status: ThreadStatus | None = None
    sort_by: Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] = (
        "updated_at"
    )
    sort_order: Order = "desc"
    select: Labels | None = None
    extract: dict[Name, Annotated[Label, Field(pattern=PATH)]] = Field(
        default_factory=dict, max_length=_MOST_EXTRACTED
    )


class ThreadStream(Body):
    inert = ("stream_modes",)

    stream_mode: Annotated[
        list[Literal["run_modes", "lifecycle", "state_update"]], FEW_ITEMS, BeforeValidator(_listed)
    ] = Field(default_factory=lambda: ["run_modes"])  # type: ignore[arg-type]


class StateRead(Body):
    inert = ("select",)

    checkpoint: Checkpoint = _Checkpoint()
    subgraphs: bool = False


class StateWrite(Body):
    values: Values | None = None
    as_node: Name | None = None
    checkpoint: Checkpoint = _Checkpoint()
    checkpoint_id: Name | None = None


class History(Body):
    inert = ("select",)

    limit: PageSize = 10
    before: Checkpoint = _Checkpoint()
    checkpoint: Checkpoint = _Checkpoint()
    metadata: Metadata = Field(default_factory=dict)


class _Config(Body):
    """A `RunnableConfig`. As in LangChain, a key that it lacks belongs in `configurable`."""

    model_config = ConfigDict(extra="allow")

    configurable: Context = Field(default_factory=dict)
    metadata: Metadata = Field(default_factory=dict)
    recursion_limit: Annotated[int, Field(ge=1, le=2**31)] | None = None
    max_concurrency: Annotated[int, Field(ge=1, le=2**31)] | None = None
    run_name: Name | None = None
    tags: Labels = Field(default_factory=list)
    callbacks: list[Json] = Field(default_factory=list, max_length=0)
    """No code can be sent, and the server chooses a run's id. An empty value asks for neither."""
    run_id: None = None

    @property
    def settings(self) -> RunConfig:
        given = self.model_dump(include=set(RunConfig.__annotations__), exclude_defaults=True)
        return cast(RunConfig, given)


class Configured(Body):
    """What may come with a run's input, and with an answer."""

    config: _Config = _Config()
    context: Context = Field(default_factory=dict)
    metadata: Metadata = Field(default_factory=dict)

    _left_out: Collection[str] = PrivateAttr(default=())
    _assistant_id: str | None = PrivateAttr(default=None)
    _defaults: "Configured | None" = PrivateAttr(default=None)

    def without_context(self, keys: Collection[str]) -> Self:
        copy = self.model_copy()
        copy._left_out = frozenset({*self._left_out, *keys})
        return copy

    def over(self, assistant_id: str, defaults: "Configured") -> Self:
        """This request, with a written assistant's values for the keys that it lacks."""
        copy = self.model_copy()
        copy._assistant_id = assistant_id
        copy._defaults = defaults
        return copy

    @property
    def written_assistant_id(self) -> str | None:
        return self._assistant_id

    @property
    def whole_context(self) -> Object:
        """A graph finds these both in its context and in `configurable`."""
        defaults = self._defaults.whole_context if self._defaults else {}
        configured = {**(self.config.model_extra or {}), **self.config.configurable}
        # Clients echo the thread's id there, and a calling graph all of its own workings.
        whole = defaults | without_reserved(configured) | self.context
        return {key: value for key, value in whole.items() if key not in self._left_out}

    @property
    def whole_metadata(self) -> Object:
        defaults = self._defaults.whole_metadata if self._defaults else {}
        return defaults | self.config.metadata | self.metadata

    @property
    def settings(self) -> RunConfig:
        return (self._defaults.settings if self._defaults else RunConfig()) | self.config.settings

    @property
    def options(self) -> Options:
        """The same, for a run that is continued. It already has what its assistant gave it."""
        own = self.model_copy()
        own._defaults = None
        options = cast(Options, own.settings)
        if context := own.whole_context:
            options["context"] = context
        if metadata := without_reserved(own.whole_metadata):
            options["metadata"] = metadata
        return options


class NewTurn(Configured):
    """What a request for a run shares with one for a cron."""

    inert = ("stream_resumable", "strict_resume", "durability", "checkpoint_during", "raise_error")

    input: Input = None
    stream_mode: Modes = Field(default_factory=list)
    stream_subgraphs: bool = False
    interrupt_before: Breakpoints | None = None
    interrupt_after: Breakpoints | None = None
    multitask_strategy: IfBusy = Field(
        "enqueue", validation_alias=AliasChoices("multitask_strategy", "multitaskStrategy")
    )
    webhook: Annotated[str, Field(max_length=2048)] | None = None


class NewRun(NewTurn):
    unsupported = ("feedback_keys", "langsmith_tracer")

    assistant_id: Name
    command: Steering = Steering()
    checkpoint: Checkpoint = _Checkpoint()
    checkpoint_id: Name | None = None
    if_not_exists: Literal["create", "reject"] = "reject"
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] = "delete"
    after_seconds: Annotated[float, Field(ge=0, le=MAX_DELAY_SECONDS)] = 0

    @property
    def starts_at(self) -> str | None:
        configured = _Checkpoint.read(
            {"checkpoint_id": self.config.configurable.get("checkpoint_id")}
        )
        return self.checkpoint.checkpoint_id or self.checkpoint_id or configured.checkpoint_id

    @property
    def options(self) -> Options:
        options = super().options
        if self.interrupt_before:
            options["interrupt_before"] = self.interrupt_before
        if self.interrupt_after:
            options["interrupt_after"] = self.interrupt_after
        return options


class BatchedRun(NewRun):
    thread_id: Name | None = None


class RunList(Page):
    inert = ("select",)

    status: Literal["pending", "running", "error", "success", "timeout", "interrupted"] | None = (
        None
    )


class Joining(Body):
    # A stream starts at the run's beginning, and the JavaScript client filters namespaces itself.
    inert = ("checkpoint_id", "namespace")

    stream_mode: Modes = Field(default_factory=list)
    stream_subgraphs: bool | None = None
    cancel_on_disconnect: bool = False


class Cancelling(Body):
    inert = ("reason",)

    wait: bool = False
    action: Literal["interrupt", "rollback"] = "interrupt"


class CancellingMany(Body):
    thread_id: Name | None = None
    run_ids: Names = Field(default_factory=list)
    status: Literal["pending", "running", "all"] | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        names_runs = self.thread_id and self.run_ids and not self.status
        names_status = self.status and not (self.thread_id or self.run_ids)
        if not (names_runs or names_status):
            raise ValueError("give either `thread_id` and `run_ids`, or `status` alone")
        return self


class Envelope(Body):
    """A command of the event protocol."""

    id: Seq
    method: Name
    params: Object = Field(default_factory=dict)


class _Response(Body):
    inert = ("namespace",)

    interrupt_id: Name
    response: Json = None


class Responding(Configured):
    inert = ("namespace", "strict_resume")

    interrupt_id: Name | None = None
    response: Json = None
    responses: Annotated[list[_Response], FEW_ITEMS] = Field(default_factory=list)
    update: Update | None = None
    goto: Targets = Field(default_factory=list)

    @property
    def steering(self) -> Steering:
        return Steering.model_construct(update=self.update, goto=self.goto)


_CHANNEL = r"^(values|updates|messages|tools|lifecycle|input|checkpoints|tasks|custom(:.+)?)$"


class Filter(Body):
    channels: list[Annotated[Label, Field(pattern=_CHANNEL)]] = Field(min_length=1, max_length=100)
    namespaces: Annotated[
        list[Annotated[list[Label], Field(max_length=100, fail_fast=True)]], FEW_ITEMS
    ] = Field(default_factory=list)
    depth: Seq | None = None
    since: Seq | None = None


class Unsubscribing(Body):
    subscription_id: Name
