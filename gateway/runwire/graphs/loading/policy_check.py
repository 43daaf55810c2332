"""Refusing a policy that does not fit its graph, since a misspelt name would guard nothing.

`check` looks for each name in the graph's contents, at start-up or once a factory has built a run's
graph. Two kinds of name may still be missing then, and `UnseenNames` watches a leg for those:

- a tool of a graph that gets tools as it runs. If it is guarded, no unguarded tool may run until it
  has turned up, since that one may be the tool that was meant;
- one of the policy's `optional_names`, which need never turn up.

A missing name is refused in any case if it is very like one that the policy leaves out.
"""

from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.channels import DeltaChannel

from runwire.graphs.langgraph_private import state_keys
from runwire.graphs.loading.contents import Contents, contents_of
from runwire.graphs.loading.factories import Graph
from runwire.graphs.loading.tool_schemas import name_of
from runwire.policy import UNKNOWN_SCOPE, Policy

_VERY_LIKE = 0.8
_NAMES_A_CALL = {"action_request", "action_requests", "tool_approval"}
"""In a question's value. Such a question takes a tool's policy, though there is no tool."""
_IF_OPTIONAL = "If only some runs have it, add it to `optional_names`."


class PolicyMismatch(Exception):
    """Its message is for the graph's author."""


@dataclass(frozen=True)
class Missing:
    """The names of a policy that its graph does not show, and that may yet turn up."""

    nodes: frozenset[str] = frozenset()
    tools: frozenset[str] = frozenset()
    graph_asks: bool = False
    """Whether the graph may itself ask about a call that it carries out with no tool."""


def with_question_scopes(policy: Policy, contents: Contents) -> Policy:
    """The policy, knowing whether the graph's own code gives `interrupt()` a guard."""
    gives_guard = contents.asks and "required_scope" in contents.texts
    if gives_guard and policy.question_scopes is None:
        return policy.model_copy(update={"question_scopes": frozenset({UNKNOWN_SCOPE})})
    return policy


def require_foreseen(policy: Policy, guard: str | None) -> None:
    """A guard that is known only once it asks could be passed by a state write before that."""
    known = {scope for each in policy.required_scopes for scope in each.split()}
    no_owner_may_write = UNKNOWN_SCOPE in policy.required_scopes or (
        known and not policy.self_approval
    )
    if guard and not (no_owner_may_write or known.issuperset(guard.split())):
        raise PolicyMismatch(f"a question needs the scope {guard!r}. Add it to `question_scopes`.")


def has_names(policy: Policy) -> bool:
    return bool(policy.tools or policy.nodes or policy.hidden_nodes or policy.hidden_tags)


def check_keys(policy: Policy, graph: Graph, input_keys: Collection[str] | None) -> None:
    """`input_keys` is None for a graph that has no keys to check against."""
    if input_keys is None:
        return
    _require_none(
        "input key", policy.input_keys - {*input_keys, *policy.optional_names}, input_keys
    )
    outputs = {*state_keys(graph), *graph.output_channels}
    _require_none("output key", policy.output_keys - outputs - policy.optional_names, outputs)
    keys = state_keys(graph)
    _require_none("state key", policy.state_keys - {*keys, *policy.optional_names}, keys)
    for key in sorted(policy.state_keys):
        if key == "messages":
            raise PolicyMismatch("`state_keys` may not have 'messages', which holds private ones.")
        if isinstance(graph.channels.get(key), DeltaChannel):
            raise PolicyMismatch(
                f"the state key {key!r} is a DeltaChannel, whose value no checkpoint has. "
                "Put it in `output_keys`."
            )


def check(policy: Policy, contents: Contents) -> Missing:
    """Raises `PolicyMismatch`."""
    nodes = set(contents.nodes)
    missing = Missing(
        nodes=frozenset(_nodes_of(policy) - nodes),
        tools=frozenset(policy.tools.keys() - contents.tools),
        graph_asks=contents.asks,
    )
    _refuse_lookalikes("node", missing.nodes, nodes - _nodes_of(policy))
    _refuse_lookalikes("tool", missing.tools, contents.tools - policy.tools.keys())
    _require_none("node", missing.nodes - policy.optional_names, nodes)
    if contents.has_tool_node and not contents.makes_tools:
        _require_none("tool", missing.tools - policy.optional_names, contents.tools)
    for name in sorted(missing.tools - policy.optional_names):
        if policy.tool(name).required_scope:
            _refuse_plain_code(name, contents)
    _require_none(
        "tag", policy.hidden_tags - contents.texts - policy.optional_names, contents.texts
    )
    for name, rule in policy.nodes.items():
        if rule.required_scope and name not in policy.optional_names:
            _require_asking(name, contents)
    return missing


class UnseenNames:
    """One leg's watch for the names that `check` could not find. Any thread may call it."""

    def __init__(self, policy: Policy, graph: Graph, missing: Missing) -> None:
        self._policy = policy
        self._graph = graph
        self._missing = missing
        self._tools: set[str] = set()
        self._offered: set[str] = set()
        """To a model, perhaps as no more than a schema."""

    def saw_tool(self, name: str) -> None:
        self._tools.add(name)

    def saw_offer(self, tools: Iterable[Any]) -> None:
        for tool in tools:
            names = self._tools if isinstance(tool, BaseTool) else self._offered
            names.add(str(name_of(tool)))

    def before_node(self, name: str) -> None:
        if name not in _nodes_of(self._policy):
            _refuse_lookalikes("node", self._missing.nodes, [name])

    def before_call(self, name: str) -> None:
        """A model has called for this tool. The graph may carry that out with a plain function."""
        if name not in self._policy.tools:
            _refuse_lookalikes("tool", self._unseen(), [name])
        elif not self._missing.graph_asks and self._guards_among({name} - self._tools):
            raise PolicyMismatch(
                f"{name!r} is guarded, but is no LangChain tool, and the graph never asks. Make it "
                "a `@tool`, and invoke that. If it is one, add it to `optional_names`."
            )

    def before_tool(self, name: str) -> None:
        self._tools.add(name)
        if self._policy.tool(name).required_scope:
            return
        self.before_call(name)
        _require_none("tool", self._guards_among(self._unseen()), self._tools | self._offered)

    def _unseen(self) -> frozenset[str]:
        return self._missing.tools - self._tools - self._offered

    def _guards_among(self, names: Set[str]) -> set[str]:
        """Those that are guarded, must turn up, and are not in the graph by now."""
        wanted = (self._missing.tools & names) - self._policy.optional_names
        guarded = {name for name in wanted if self._policy.tool(name).required_scope}
        if guarded:  # The graph may have loaded tools since it was checked, and kept them.
            self._tools |= contents_of(self._graph).tools
        return guarded - self._tools


def _nodes_of(policy: Policy) -> set[str]:
    return {*policy.nodes, *policy.hidden_nodes}


def _refuse_plain_code(name: str, contents: Contents) -> None:
    """A tool's guard holds no node or function, and covers none of their ordinary questions."""
    names_calls = contents.asks and not _NAMES_A_CALL.isdisjoint(contents.texts)
    if contents.makes_tools or names_calls:
        return
    meant = _closest(name, {*contents.nodes, *contents.functions}, _VERY_LIKE)
    if meant:
        raise PolicyMismatch(
            f"the graph has no tool {name!r}, and {meant!r} is a node or a plain function. Make it "
            "a `@tool` and invoke that, or guard a node that asks under `nodes`. If there is such "
            "a tool, add it to `optional_names`."
        )


def _require_asking(name: str, contents: Contents) -> None:
    """A node's guard says who answers its questions, so one that has none would run unguarded."""
    for graph, code in contents.nodes.get(name, ()):
        inside = contents_of(code)
        inner_graphs = [each for found in inside.nodes.values() for each, _ in found if each]
        stops_inside = any(_breakpoints(each) for each in inner_graphs)
        stops_here = graph is not None and not _breakpoints(graph).isdisjoint({name, "*"})
        if not (inside.asks or stops_here or stops_inside):
            raise PolicyMismatch(
                f"the node {name!r} has a `required_scope`, but never asks. Call `interrupt()` in "
                "it, or compile it into `interrupt_before`. If it does ask, add it to "
                "`optional_names`."
            )


def _breakpoints(graph: Graph) -> set[str]:
    return {*graph.interrupt_before_nodes, *graph.interrupt_after_nodes}


def _refuse_lookalikes(kind: str, missing: Iterable[str], left_out: Collection[str]) -> None:
    for name in sorted(missing):
        meant = _closest(name, left_out, _VERY_LIKE)
        if meant:
            raise PolicyMismatch(
                f"the graph has no {kind} {name!r}. Did you mean {meant!r}? If it can have both, "
                f"give {meant!r} an entry in `{kind}s` too, and add {name!r} to `optional_names`."
            )


def _require_none(kind: str, missing: Collection[str], known: Collection[str]) -> None:
    if missing:
        name = min(missing)
        meant = _closest(name, known)
        hint = f" Did you mean {meant!r}?" if meant else ""
        raise PolicyMismatch(f"the graph has no {kind} {name!r}.{hint} {_IF_OPTIONAL}")


def _closest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    by_folded = {each.casefold(): each for each in known}
    close = get_close_matches(name.casefold(), by_folded, n=1, cutoff=likeness)
    return by_folded[close[0]] if close else None
