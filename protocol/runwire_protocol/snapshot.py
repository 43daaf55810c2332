"""A run as a client draws it. Each item has the `seq` at which it first appeared."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from runwire_protocol import events
from runwire_protocol.lifecycle import RunStatus


class Thought(TypedDict):
    """What is known of the model's thinking before a message."""

    stage: str
    text: NotRequired[str]


class MessageItem(events.Said):
    """A message. `streaming` is there until its final word has come."""

    seq: int
    node: NotRequired[str]
    streaming: NotRequired[bool]
    stopped: NotRequired[bool]
    draft: NotRequired[bool]
    finish_reason: NotRequired[events.FinishReason]
    reasoning: NotRequired[Thought]
    usage: NotRequired[events.Usage]
    task_id: NotRequired[str]
    ns: NotRequired[list[str]]


class Stage(TypedDict):
    """A status that a node or a tool has had. Its event's `at` is here, and not in the item.

    An imported run has no stages, nor has one that was stored before they were recorded.
    """

    status: events.NodeStatus | events.ToolStatus
    seq: int
    at: str


class ToolItem(events.Tool):
    """A tool card."""

    seq: int
    stages: NotRequired[list[Stage]]


class UiItem(events.Ui):
    """A component, with its props merged."""

    seq: int


class NodeItem(events.Node):
    """One execution of a node, with the latest `progress` that it reported."""

    seq: int
    stages: NotRequired[list[Stage]]
    progress: NotRequired[dict[str, Any]]


class ApprovalItem(events.Interrupt):
    """An approval card, open until it has a `decision`."""

    seq: int
    decision: NotRequired[events.Decision]


class Snapshot(TypedDict):
    """The fold of a run's events up to `seq`. `usage` is here, however the run ended."""

    run_id: str
    thread_id: str
    graph: str
    parent_run_id: NotRequired[str]
    metadata: NotRequired[dict[str, Any]]
    status: RunStatus
    seq: int
    messages: list[MessageItem]
    tools: list[ToolItem]
    ui: list[UiItem]
    approvals: list[ApprovalItem]
    nodes: list[NodeItem]
    progress: NotRequired[dict[str, Any]]
    state: NotRequired[dict[str, Any]]
    answer: NotRequired[str]
    output: NotRequired[Any]
    usage: NotRequired[events.RunUsage]
    error: NotRequired[events.Failure]
    cancelled: NotRequired[events.Cancelled]
    created_at: str
    updated_at: str
