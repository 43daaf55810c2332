"""What a graph takes and gives, as far as its author has said."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, get_type_hints

from langgraph.graph.message import add_messages
from langgraph.graph.state import CompiledStateGraph
from pydantic import PydanticUserError, create_model
from pydantic.fields import FieldInfo

from runwire.graphs.langgraph_private import is_agent, keys_of, state_keys
from runwire.graphs.loading.factories import Graph
from runwire.json_values import jsonable

_Schema = dict[str, Any]


@dataclass(frozen=True)
class GraphSchema:
    """The default is for a factory that gives no graph until it has a run's config."""

    chat: bool = True
    """Whether its input has `messages`."""
    input_keys: frozenset[str] | None = None
    """Every key that its input may have, if it is a `StateGraph`."""
    nodes: frozenset[str] | None = None
    inputs: _Schema = field(default_factory=dict)
    outputs: _Schema = field(default_factory=dict)
    declared_inputs: frozenset[str] = frozenset()
    declared_outputs: frozenset[str] = frozenset()
    context_schema: Any = None
    output_keys: frozenset[str] | None = None
    """Every key of its output, if that is not simply its state."""
    other_message_keys: frozenset[str] = frozenset()
    """Those beside `messages` whose reducer makes a message of each item."""


def schema_of(graph: Graph) -> GraphSchema:
    nodes = frozenset(graph.nodes)
    if not isinstance(graph, CompiledStateGraph):
        # An entrypoint's annotations are its declaration.
        inputs = _schema(graph.InputType)
        outputs = _schema(graph.OutputType)
        return GraphSchema(
            chat=not _keys(inputs) or "messages" in inputs["properties"],
            nodes=nodes,
            inputs=inputs,
            outputs=outputs,
            declared_inputs=_keys(inputs),
            declared_outputs=_keys(outputs),
            context_schema=graph.context_schema,
        )
    builder = graph.builder
    input_keys = keys_of(graph, builder.input_schema)
    output_keys = keys_of(graph, builder.output_schema)
    declared_inputs = declared_outputs = frozenset[str]()
    if is_agent(graph):
        # `create_agent` builds its schemas from the whole state, which is not its author's choice.
        declared_outputs = output_keys & {"structured_response"}
    else:
        if builder.input_schema is not builder.state_schema:
            declared_inputs = input_keys - {"messages"}
        if builder.output_schema is not builder.state_schema:
            declared_outputs = output_keys - {"messages"}
    outputs_whole_state = output_keys.issuperset(state_keys(graph))
    return GraphSchema(
        chat="messages" in input_keys,
        input_keys=input_keys,
        nodes=nodes,
        inputs=_schema(builder.input_schema),
        outputs=_schema(builder.output_schema),
        declared_inputs=declared_inputs,
        declared_outputs=declared_outputs,
        context_schema=graph.context_schema,
        output_keys=None if outputs_whole_state else output_keys,
        other_message_keys=frozenset(
            key
            for key, channel in graph.channels.items()
            if key != "messages" and getattr(channel, "operator", None) is add_messages
        ),
    )


def schemas_of(graph: Graph) -> dict[str, _Schema | None]:
    """A graph's JSON Schemas, as LangGraph's clients name them."""
    schema = schema_of(graph)
    context = graph.context_schema
    schemas: dict[str, _Schema | None] = {
        "input_schema": {"type": "object", **schema.inputs},
        "output_schema": {"type": "object", **schema.outputs},
        "state_schema": None,
        "context_schema": None,
    }
    if isinstance(graph, CompiledStateGraph):
        schemas["state_schema"] = {"type": "object", **_schema(graph.builder.state_schema)}
    if context is not None:
        try:
            schemas["context_schema"] = jsonable(graph.get_context_jsonschema())
        except PydanticUserError:  # One of its fields has no JSON form.
            schemas["context_schema"] = {"type": "object", **_schema(context)}
    return {**schemas, "config_schema": schemas["context_schema"]}


def narrowed(schema: _Schema, keys: frozenset[str]) -> _Schema:
    """An object's schema with only some of its keys, and only the definitions that those use."""
    described = schema.get("properties", {})
    order = [*(key for key in described if key in keys), *sorted(keys - described.keys())]
    result: _Schema = {
        "type": "object",
        "properties": {key: described.get(key, {}) for key in order},
        "required": [key for key in schema.get("required", ()) if key in keys],
    }
    unused = dict(schema.get("$defs", {}))
    while used := [name for name in unused if f"'#/$defs/{name}'" in repr(result)]:
        result.setdefault("$defs", {}).update({name: unused.pop(name) for name in used})
    return result


def _keys(schema: _Schema) -> frozenset[str]:
    return frozenset(schema.get("properties", ())) - {"messages"}


def _schema(kind: Any) -> _Schema:
    """Describe a class key by key, so that a type without a JSON schema spoils only its own key."""
    try:
        hints = get_type_hints(kind) if isinstance(kind, type) else {}
    except NameError:
        hints = {}
    fields = getattr(kind, "model_fields", {})
    schema: _Schema = {"properties": {}, "required": [], "$defs": {}}
    for key in fields or hints:
        if fields:
            hint = fields[key].annotation
            is_required = fields[key].is_required()
        else:
            hint = hints[key]
            is_required = key in getattr(kind, "__required_keys__", ())
        described: _Schema = {}
        if key != "messages":
            with suppress(PydanticUserError):
                described = _key_schema(hint, fields.get(key))
        schema["$defs"] |= described.pop("$defs", {})
        schema["properties"][key] = described
        if is_required:
            schema["required"].append(key)
    return schema


def _key_schema(hint: Any, info: FieldInfo | None) -> _Schema:
    model = create_model("model", value=(hint, info or ...))
    holder = model.model_json_schema()
    described = {
        k: v for k, v in holder["properties"]["value"].items() if (k, v) != ("title", "Value")
    }
    return dict(jsonable({**described, "$defs": holder.get("$defs", {})}))
