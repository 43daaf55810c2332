"""What clients send to a graph, checked and put in a form that can be stored."""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages

from runwire.access import input_rules
from runwire.access.identity import User
from runwire.access.permissions import may_set_values, may_write
from runwire.graphs.langgraph_private import ROOT
from runwire.graphs.loading.catalog import Served
from runwire.graphs.loading.schemas import narrowed
from runwire.graphs.messages import NOT_A_MESSAGE, messages_within, transcript_message
from runwire.json_schema import faults
from runwire.json_values import exact
from runwire_protocol import Refusal
from runwire_protocol.events import Said
from runwire_protocol.limits import MAX_MESSAGE_PARTS


def from_message(served: Served, message: object) -> dict[str, Any]:
    if not served.schema.chat:
        keys = ", ".join(sorted(served.open_inputs)) or "its input schema"
        raise Refusal(
            "invalid", f"message: {served.name} takes no messages; send `input` ({keys})."
        )
    return {"messages": [{"type": "human", "content": message}]}


def with_message(served: Served, earlier: Any, message: object) -> dict[str, Any]:
    """A turn's input with its last message edited, and the rest as it was."""
    edited = from_message(served, message)
    if not isinstance(earlier, dict):
        return edited
    *before, last = earlier.get("messages") or [{}]
    about = ("name", "additional_kwargs") if last.get("type") == "human" else ()
    kept = {key: last[key] for key in about if key in last}
    return {**earlier, "messages": [*before, {**kept, **edited["messages"][0]}]}


def normalised(given: Any, field: str, *, keep_ids: bool = True) -> Any:
    """Give `messages` one form, each with a type and an id, however the client wrote them."""
    if not isinstance(given, Mapping) or "messages" not in given:
        return given
    written = given["messages"]
    try:
        messages = convert_to_messages(written if isinstance(written, list) else [written])
        if sum(map(_parts, messages)) > MAX_MESSAGE_PARTS:
            raise Refusal(
                "invalid",
                f"{field}.messages: they may have at most {MAX_MESSAGE_PARTS:,} "
                "content blocks and tool calls in all.",
            )
        return {**given, "messages": [stored(message, keep_id=keep_ids) for message in messages]}
    except NOT_A_MESSAGE:
        raise Refusal(
            "invalid", f"{field}.messages: each is text, or an object with `role` and `content`."
        ) from None


def _parts(message: BaseMessage) -> int:
    blocks = len(message.content) if isinstance(message.content, list) else 0
    if isinstance(message, AIMessage):
        return blocks + len(message.tool_calls) + len(message.invalid_tool_calls)
    return blocks


def stored(message: BaseMessage, *, keep_id: bool = True) -> dict[str, Any]:
    message_id = message.id if keep_id and message.id else str(uuid4())
    fields = exact(message.model_dump(exclude_defaults=True))
    # Of a message with both `role` and `type`, LangChain keeps the second as an extra.
    if fields.get("additional_kwargs", {}).get("type") == message.type:
        del fields["additional_kwargs"]["type"]
    return {**fields, "type": message.type, "id": message_id, "content": message.content}


def require_permitted(served: Served, user: User, given: Any) -> None:
    """Refuse normalised input, or an update, that the caller may not send."""
    policy = served.policy
    if may_write(user, policy) or not may_set_values(user, policy):
        input_rules.check_input(user, policy, given, served.open_inputs)
        return
    # Any value is theirs to set, but a graph may keep a conversation under any key, or under none.
    if isinstance(given, Mapping):
        input_rules.check_input(user, policy, given, open_keys=given)
        given = {k: v for k, v in given.items() if k not in ("messages", *served.open_inputs)}
    for message in messages_within(given):
        input_rules.check_human(user, policy, stored(message))


def plainly_open_keys(served: Served, user: User, given: Mapping[str, Any]) -> frozenset[str]:
    """The keys of this input, beside `messages`, that the caller may set whatever they hold."""
    if not may_set_values(user, served.policy):
        return served.open_inputs
    plain = {key for key, value in given.items() if not any(messages_within(value))}
    return served.open_inputs | plain


def check(served: Served, given: Any) -> None:
    """Refuse input that the graph would silently drop, or that its declared schema rules out."""
    schema = served.schema
    if schema.input_keys is not None and ROOT not in schema.input_keys:
        if not isinstance(given, dict):
            raise Refusal("invalid", f"input: {served.name} takes an object.")
        unknown = [key for key in given if key not in schema.input_keys]
        if unknown:
            raise Refusal("invalid", f"input.{unknown[0][:100]}: {served.name} takes no such key.")
    if schema.declared_inputs:
        declared = narrowed(schema.inputs, schema.declared_inputs)
        # A later turn may rely on what an earlier one left in the state.
        del declared["required"]
        found = faults(declared, given)
        if found:
            path, fault = next(iter(found.items()))
            field = f"input.{path}".rstrip(".")
            raise Refusal("invalid", f"{field}: {fault}")


def check_nodes(served: Served, field: str, names: list[str] | str | None) -> None:
    if isinstance(names, list) and served.schema.nodes is not None:
        unknown = [name for name in names if name not in served.schema.nodes]
        if unknown:
            raise Refusal("invalid", f"{field}: {served.name} has no node {unknown[0]!r}.")


def transcript_messages(given: Any) -> list[Said]:
    """The messages of normalised input that belong in a transcript."""
    messages = convert_to_messages(given.get("messages", ())) if isinstance(given, dict) else []
    return [transcript_message(message) for message in messages if message.type in ("human", "ai")]


def revived(given: Any) -> Any:
    """Normalised input as a graph expects it, with message objects."""
    if isinstance(given, dict) and "messages" in given:
        return {**given, "messages": convert_to_messages(given["messages"])}
    return given
