"""The arguments that a graph's tools take, for checking a person's edit of a call.

A graph's `ToolNode`s show most tools. One that middleware adds to a model's request, or that
belongs to an agent inside a tool, is seen only when a model is offered it: see `OfferedTools`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, TypeVar

import structlog
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel

from runwire.graphs.langgraph_private import AGENT_MODEL_NODE, offered_tools, tools_of
from runwire.graphs.loading.factories import Graph
from runwire.json_schema import is_schema
from runwire.json_values import jsonable
from runwire.store.rows import Place

log = structlog.get_logger()

Schema = dict[str, Any]
_Card = TypeVar("_Card", bound=Mapping[str, Any])

_ANY_OBJECT = {"type", "title"}
"""The only keys in the schema that the per-call middleware gives a tool which it cannot see."""


def arguments_schema(graph: Graph, tool_name: str) -> Schema | None:
    """What the model is asked for. None unless one of the graph's `ToolNode`s has the tool."""
    tool = tools_of(graph).get(tool_name)
    return None if tool is None else schema_of_arguments(tool)


class OfferedTools:
    """The tools that each agent's model was last offered in one leg."""

    def __init__(self) -> None:
        self._by_graph: dict[str, Sequence[Any]] = {}

    def record(self, metadata: Mapping[str, Any]) -> None:
        """Call this from `on_chat_model_start`."""
        in_agent = metadata.get("langgraph_node") == AGENT_MODEL_NODE
        tools = offered_tools() if in_agent else None
        if tools is not None:
            task_path = metadata.get("langgraph_checkpoint_ns", "")  # As in `outer:id|model:id`.
            self._by_graph[task_path.rpartition("|")[0]] = tools

    def complete(self, card: dict[str, Any], place: Place) -> None:
        """Give a new card the schemas that it lacks."""
        lacking = {name for name, schema in schemas_on(card).items() if schema is None}
        if lacking:
            card |= with_schemas(card, {name: self._schema(place, name) for name in lacking}.get)

    def _schema(self, place: Place, tool_name: str) -> Schema | None:
        """That of an agent which the asking task runs, or else of the task's own graph."""
        task_id = place["task_id"]
        within = [path for path in self._by_graph if task_id and task_id in path]
        for path in [*reversed(within), place["ns"]]:
            for tool in self._by_graph.get(path, ()):
                if name_of(tool) == tool_name:
                    return schema_of_arguments(tool)
        return None


def with_schemas(card: _Card, find: Callable[[str], Schema | None]) -> _Card:
    """A copy of a card in which each editable call has the schema that `find` gives, if any."""
    copy = deepcopy(card)
    for name, holder, key in _schema_places(copy):
        found = find(name)
        if found:
            holder[key] = found
    return copy


def schemas_on(card: Mapping[str, Any]) -> dict[str, Schema | None]:
    """The schema that a card has for each tool whose call may be edited."""
    return {
        name: None if _ANY_OBJECT.issuperset(holder.get(key) or ()) else holder[key]
        for name, holder, key in _schema_places(card)
    }


def _schema_places(card: Mapping[str, Any]) -> Iterator[tuple[str, Schema, str]]:
    """Each editable call's tool, and the object and key where the card has its schema."""
    match card:
        case {"kind": "tools", "value": {"action_requests": actions, "review_configs": configs}}:
            for action, config in zip(actions, configs, strict=True):
                if "edit" in config["allowed_decisions"]:
                    yield action["name"], config, "args_schema"
        case {
            "kind": "tools",
            "value": {"name": name},
            "schema": {"$defs": {"EditedAction": {"properties": action}}},
        }:
            yield name, action, "args"


def name_of(tool: Any) -> str | None:
    """A tool may be given in a provider's own form."""
    if isinstance(tool, Mapping):
        name: str | None = tool.get("function", tool).get("name", tool.get("title"))
        return name
    return getattr(tool, "name", None) or getattr(tool, "__name__", None)


def schema_of_arguments(tool: Any) -> Schema | None:
    try:
        given: Any
        if isinstance(tool, BaseTool):
            given = tool.tool_call_schema
        else:
            given = convert_to_openai_tool(tool).get("function", tool).get("parameters", {})
        if not isinstance(given, dict):
            given = given.model_json_schema() if issubclass(given, BaseModel) else given.schema()
        # It becomes part of a larger schema, whose root its references would point into.
        schema: Schema = jsonable(dereference_refs(given))
    except Exception:
        log.warning("tool_has_no_json_schema", tool=name_of(tool), exc_info=True)
        return None
    for key in ("$defs", "$schema", "$id", "description"):
        schema.pop(key, None)
    return schema if is_schema(schema) else None
