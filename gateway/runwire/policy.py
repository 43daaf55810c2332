"""What a graph's author opens to clients, and how its approvals and crashes are handled."""

from collections.abc import Callable, Mapping
from string import Formatter
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

UNKNOWN_SCOPE = "(given by the graph)"
"""Stands for a guard that the graph's code gives to `interrupt()`. Nobody holds it."""


def _checked(template: str) -> str:
    for _, name, spec, conversion in Formatter().parse(template):
        if name is None:
            continue
        is_plain = name.isidentifier() and not conversion
        if not is_plain or spec not in ("", "mask"):
            raise ValueError("a placeholder is written {name} or {name:mask}")
    return template


Text = Annotated[str, AfterValidator(_checked)] | Callable[[Mapping[str, Any]], str]
"""A template such as `"Looking up order {order_id:mask}"`, or a function of the arguments."""


def render(text: Text, arguments: Mapping[str, Any]) -> str:
    """Fill in `text`. A masked value keeps its first character; a missing one shows as `…`."""
    if callable(text):
        return text(arguments)
    pieces = []
    for literal, name, spec, _ in Formatter().parse(text):
        pieces.append(literal)
        if name is not None:
            value = str(arguments.get(name, "…"))
            pieces.append(value[:1] + "***" if spec == "mask" else value)
    return "".join(pieces)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class NodePolicy(_Section):
    """How one node asks for approval, and whether it may run twice."""

    action: Text | None = None
    """A text for the approval's card: what approving will do."""
    target: Text | None = None
    """A text for the approval's card: what it will be done to."""
    reversible: bool | None = None
    """For the approval's card: whether it can be undone."""
    expires_in: PositiveFloat | None = None
    """Seconds for which its approval stays open. Past them, the run is cancelled."""
    required_scope: Annotated[str, Field(pattern=r"^\S+$")] | None = None
    """The scope that a person needs to decide its approval, which makes the approval guarded."""
    safe: bool = False
    """Whether it may run again after a crash, without a person's say."""


class ToolPolicy(NodePolicy):
    """How one tool asks for approval, whether it may run twice, and the words on its card."""

    summary: Text | None = None
    """A text for the tool's card. By default, the tool's name."""
    failure: Text | None = None
    """A text for that card when the tool fails. The exception is never shown."""
    asks_first: bool | None = None
    """Whether a guarded tool always calls `interrupt()` before it acts. Unset, its source says."""


class Policy(_Section):
    """One graph's policy. A graph needs none: the defaults open nothing private."""

    hidden_nodes: frozenset[str] = frozenset()
    """Nodes and subgraphs whose messages are not shown."""
    hidden_tags: frozenset[str] = frozenset()
    """Tags of model calls whose messages are not shown."""
    reasoning: bool = False
    """Send the model's reasoning as text, and not only a hint that it is thinking."""
    input_keys: frozenset[str] = frozenset()
    """Input keys that any caller may set, beside those of a declared input schema."""
    context_keys: frozenset[str] = frozenset()
    """Context keys that any caller may set."""
    output_keys: frozenset[str] = frozenset()
    """Output keys that any caller may read, beside those of a declared output schema."""
    state_keys: frozenset[str] = frozenset()
    """State keys that any caller may read after each step, in `state` events."""
    tools: Mapping[str, ToolPolicy] = {}
    """A `ToolPolicy` for each tool, by name."""
    nodes: Mapping[str, NodePolicy] = {}
    """A `NodePolicy` for each node, by name. A subgraph's covers the approvals inside it."""
    optional_names: frozenset[str] = frozenset()
    """Names in this policy that only some runs have, or that Runwire cannot find."""
    question_scopes: frozenset[str] | None = None
    """The scopes that the graph itself gives to `interrupt()`. Unset, its code is searched."""
    self_approval: bool = False
    """Let a thread's owner decide its guarded approvals, if they hold the scope."""
    inbox_answers: Literal["auto", "bare", "unchecked"] = "auto"
    """How the graph takes answers to Agent Inbox requests: `auto`, `bare` or `unchecked`."""
    time_limit: PositiveFloat | None = None
    """Seconds that a run may execute between two pauses. Past them, it ends with `timeout`."""
    idle_timeout: PositiveFloat | None = None
    """Seconds that a run may execute with no progress, in place of the setting of that name."""
    recursion_limit: PositiveInt | None = None
    """Steps that a run may take between two pauses. By default, the graph's own limit."""

    def tool(self, name: str) -> ToolPolicy:
        return self.tools.get(name, _UNSET)

    def node(self, name: str) -> NodePolicy:
        return self.nodes.get(name, _UNSET)

    @property
    def required_scopes(self) -> set[str]:
        """The scopes that guard this graph's approvals."""
        sections = (*self.tools.values(), *self.nodes.values())
        given = {section.required_scope for section in sections if section.required_scope}
        return given.union(self.question_scopes or ())


_UNSET = ToolPolicy()
