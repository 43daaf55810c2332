"""The `data` of each logged event.

These are `TypedDict`s, not classes to instantiate: an event is built once, encoded once, and read
by clients as the plain JSON that it is. Times are RFC 3339 in UTC. `ns` is the path of the
subgraph that an event came from. `task_id` names the execution of a node that produced an item,
so that the item can be retracted if that task runs again.
"""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

RawMode = Literal[
    "values", "updates", "messages", "tasks", "checkpoints", "tools", "debug", "events"
]
ToolStatus = Literal["running", "waiting", "done", "failed", "rejected", "cancelled", "unknown"]
NodeStatus = Literal["started", "done", "waiting", "failed", "cancelled"]
FinishReason = Literal["length", "content_filter", "refusal"]
ApprovalKind = Literal["tools", "form", "value", "breakpoint"]
Choice = Literal["accept", "edit", "response", "ignore"]
Outcome = Literal["answered", "expired", "withdrawn"]
Verdict = Literal["approved", "edited", "rejected", "responded"]
FailureCode = Literal["graph_error", "model_error", "timeout", "too_large", "worker_lost"]
CancelReason = Literal["requested", "superseded", "approval_expired"]


class Usage(TypedDict):
    """Tokens, as the model's provider counted them.

    `cached_tokens` are those of the input tokens that were read from the provider's cache.
    `reasoning_tokens` are those of the output tokens that the model spent on thinking.
    """

    input_tokens: int
    output_tokens: int
    total_tokens: int
    cached_tokens: NotRequired[int]
    reasoning_tokens: NotRequired[int]


class RunUsage(Usage):
    """The tokens of all of a run's model calls. `models` has each model's share, by its name."""

    models: NotRequired[dict[str, Usage]]


class Said(TypedDict):
    """One whole message of a transcript."""

    message_id: str
    role: Literal["user", "assistant"]
    text: str
    blocks: NotRequired[list[dict[str, Any]]]


class Created(TypedDict):
    """The run exists and is `queued`. Always `seq` 1."""

    thread_id: str
    graph: str
    message: NotRequired[Said]
    metadata: NotRequired[dict[str, Any]]
    at: str


class Status(TypedDict):
    """The run's status changed. The first `running` names the parent."""

    status: Literal["queued", "running", "waiting", "cancelling"]
    parent_run_id: NotRequired[str]
    at: str


class Token(TypedDict):
    """Text to append to a message. Several messages may be open at once."""

    message_id: str
    node: str
    text: str
    task_id: NotRequired[str]
    ns: NotRequired[list[str]]


class Reasoning(TypedDict):
    """The model is thinking. `text` comes only where the policy allows, and is appended."""

    message_id: str
    node: str
    stage: str
    text: NotRequired[str]
    task_id: NotRequired[str]
    ns: NotRequired[list[str]]


class Message(Said):
    """A whole message. It replaces whatever tokens, or an earlier `message`, gave under its id.

    `finish_reason` says why the model gave no whole answer, and `text` may then be empty. The
    text of a refusal is the model's reason. `draft` marks a text that no task has written to the
    graph's `messages`.
    """

    node: str
    stopped: NotRequired[bool]
    draft: NotRequired[bool]
    finish_reason: NotRequired[FinishReason]
    usage: NotRequired[Usage]
    task_id: NotRequired[str]
    ns: NotRequired[list[str]]


class Retract(TypedDict):
    """Remove an item: the graph did not keep it, or its step is being run again.

    With `replaced_by`, the message was rebuilt under that id and keeps its place. The next event
    is then the `message` with the new id.
    """

    message_id: NotRequired[str]
    replaced_by: NotRequired[str]
    call_id: NotRequired[str]
    ui_id: NotRequired[str]


class Tool(TypedDict):
    """The stage of one execution of a tool, without its arguments or result.

    `call_id` is unique in the run. It is the model's id for the call, unless an earlier card has
    that: then the model's id is in `tool_call_id`. `responded` comes with the status `rejected`
    when a person answered in the tool's place, so that it did not run. `executed_by` is the
    `task_id` of the node that executes the tool, once one does.
    """

    call_id: str
    tool_call_id: NotRequired[str]
    name: str
    status: ToolStatus
    summary: str
    responded: NotRequired[bool]
    task_id: NotRequired[str]
    executed_by: NotRequired[str]
    ns: NotRequired[list[str]]
    at: NotRequired[str]


class Ui(TypedDict):
    """A component to draw, from `push_ui_message`. With `merge`, props add to the earlier ones."""

    ui_id: str
    name: str
    props: dict[str, Any]
    message_id: NotRequired[str]
    merge: NotRequired[bool]
    task_id: NotRequired[str]
    ns: NotRequired[list[str]]


class Node(TypedDict):
    """The stage of one execution of a node.

    It is `cancelled` if it was cut off, by a cancel or by another node's failure. A `@task` has
    the `task_id` of its entrypoint or node in `called_by`, unless several were running.
    """

    node: str
    task_id: str
    status: NodeStatus
    called_by: NotRequired[str]
    ns: NotRequired[list[str]]
    at: NotRequired[str]


class Interrupt(TypedDict):
    """An open question.

    `choices` marks a `value` as Agent Inbox requests, and has the responses that each allows.
    `args_schemas` has the schema of each one's tool, where that is known. `integers` has the path
    to each string in `value` that stands for an integer beyond 2^53. Those who may not see
    `value` get none of it, `schema`, `args_schemas` and `integers`.
    """

    approval_id: str
    kind: ApprovalKind
    value: NotRequired[Any]
    next: list[str]
    schema: NotRequired[dict[str, Any]]
    choices: NotRequired[list[list[Choice]]]
    args_schemas: NotRequired[list[dict[str, Any] | None]]
    integers: NotRequired[list[list[str | int]]]
    action: NotRequired[str]
    target: NotRequired[str]
    reversible: NotRequired[bool]
    expires_at: NotRequired[str]
    required_scope: NotRequired[str]
    ns: NotRequired[list[str]]


class Decision(TypedDict):
    """A question is closed. `verdicts` has one entry for each tool call, request or form.

    `withdrawn` may follow `answered`, if the graph no longer asks that question and so the answer
    was not applied. That decision replaces the first, and repeats its `by`, `value`, `verdicts`
    and `answer_id`. `action` and `target` replace the card's: they are the policy's texts for what
    the answer has changed.
    """

    approval_id: str
    outcome: Outcome
    verdicts: NotRequired[list[Verdict]]
    value: NotRequired[Any]
    by: NotRequired[str]
    answer_id: NotRequired[str]
    action: NotRequired[str]
    target: NotRequired[str]
    required_scope: NotRequired[str]
    at: str


class Done(TypedDict):
    """The run completed. `output` is the graph's result less `messages`."""

    ok: bool
    thread_id: str
    answer: str
    output: NotRequired[Any]
    checkpoint_id: str | None
    usage: NotRequired[RunUsage]
    at: NotRequired[str]


class Failure(TypedDict):
    """The run failed. `message` is fit for an end user; the log has the cause under `trace_id`.

    `node` is the node that failed, if one did.
    """

    code: FailureCode
    message: str
    retryable: bool
    trace_id: str
    node: NotRequired[str]
    ns: NotRequired[list[str]]
    usage: NotRequired[RunUsage]
    at: NotRequired[str]


class Cancelled(TypedDict):
    """The run was stopped."""

    reason: CancelReason
    by: NotRequired[str]
    usage: NotRequired[RunUsage]
    at: NotRequired[str]


class Raw(TypedDict):
    """One part of a LangGraph stream mode, as LangGraph yields it.

    A run that was begun through the LangGraph API logs a large part in pieces, for that API to
    join. Those events have `piece` or `pieces`, and their `value` is null.
    """

    value: Any
    ns: NotRequired[list[str]]
    piece: NotRequired[str]
    pieces: NotRequired[list[str]]
