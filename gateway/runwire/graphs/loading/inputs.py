"""What clients send to a graph, checked and put in a form that can be stored."""

from collections.abc import Mapping
from functools import cache
from typing import Any, cast
from uuid import uuid4

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages

from runwire.access import input_rules
from runwire.access.identity import User
from runwire.access.permissions import may_set_values, may_write
from runwire.graphs.langgraph_private import ROOT
from runwire.graphs.loading.catalog import Served
from runwire.graphs.loading.schemas import narrowed
from runwire.graphs.messages import (
    as_message,
    has_readable_blocks,
    messages_within,
    text,
    transcript_message,
)
from runwire.json_models import langchain_fields
from runwire.json_schema import faults
from runwire.json_values import exact
from runwire.long_work import give_way
from runwire.store.rows import Request
from runwire_protocol import Refusal
from runwire_protocol.events import Said
from runwire_protocol.limits import MAX_MESSAGES, require_few_messages

_ABRIDGED_CHARS = 10_000


def from_message(message: object) -> dict[str, Any]:
    return {"messages": [{"type": "human", "content": message}]}


def require_chat(served: Served) -> None:
    if not served.schema.chat:
        keys = ", ".join(sorted(served.open_inputs)) or "its input schema"
        raise Refusal(
            "invalid", f"message: {served.name} takes no messages; send `input` ({keys})."
        )


def with_message(served: Served, earlier: Any, message: object) -> dict[str, Any]:
    """A turn's input with its last message edited, and the rest as it was."""
    require_chat(served)
    edited = from_message(message)
    if not isinstance(earlier, dict):
        return edited
    *before, last = earlier.get("messages") or [{}]
    about = ("name", "additional_kwargs") if last.get("type") == "human" else ()
    kept = {key: last[key] for key in about if key in last}
    return {**earlier, "messages": [*before, {**kept, **edited["messages"][0]}]}


async def normalised(given: Any, field: str) -> Any:
    """Give `messages` one form, each with a type and an id, however the client wrote them."""
    if not isinstance(given, Mapping) or "messages" not in given:
        return given
    written = given["messages"]
    messages = []
    for each in written if isinstance(written, list) else [written]:
        await give_way()
        message = as_message(each)
        if message is None:
            raise Refusal(
                "invalid",
                f"{field}.messages: each is text, or an object with `role` and `content`.",
            )
        if not has_readable_blocks(message):
            raise Refusal("invalid", f"{field}.messages: a content block is malformed.")
        messages.append(stored(message))
    return {**given, "messages": messages}


def with_new_ids(given: Any) -> Any:
    """Normalised input whose messages can replace no others."""
    if not isinstance(given, Mapping) or "messages" not in given:
        return given
    return {**given, "messages": [{**each, "id": str(uuid4())} for each in given["messages"]]}


def require_within_limits(served: Served, given: Any, field: str) -> None:
    """Refuse new, normalised input or an update that has too many messages, or parts of them."""
    if not isinstance(given, Mapping):
        return
    try:
        require_few_messages(given)  # Again, since LangChain finds parts in other places too.
    except ValueError as error:
        raise Refusal("invalid", f"{field}: {error}") from None
    for key in served.schema.other_message_keys & given.keys():
        if isinstance(given[key], list) and len(given[key]) > MAX_MESSAGES:
            raise Refusal("invalid", f"{field}.{key}: may have at most {MAX_MESSAGES:,} items.")


def stored(message: BaseMessage) -> dict[str, Any]:
    fields = _fields(message)
    content = fields.pop("content")
    return {**exact(fields), "id": message.id or str(uuid4()), "content": content}


def _fields(message: BaseMessage) -> dict[str, Any]:
    """Those that are set. Nothing is copied."""
    defaults = _defaults(type(message))
    fields = {k: v for k, v in langchain_fields(message).items() if v != defaults.get(k, ...)}
    # Of a message with both `role` and `type`, LangChain keeps the second as an extra.
    extras = message.additional_kwargs
    if extras.get("type") == message.type:
        fields["additional_kwargs"] = {k: v for k, v in extras.items() if k != "type"}
    return {**fields, "type": message.type, "content": message.content}


@cache
def _defaults(kind: type[BaseMessage]) -> dict[str, Any]:
    declared = kind.model_fields.items()
    return {name: field.get_default(call_default_factory=True) for name, field in declared}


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
    for number, message in enumerate(messages_within(given), start=1):
        if number > MAX_MESSAGES:
            raise Refusal("invalid", f"A command may hold at most {MAX_MESSAGES:,} messages.")
        input_rules.check_human(user, policy, _fields(message))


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


def abridged_message(given: Any) -> Said | None:
    """The person's last message in normalised input, for a request to keep beside that input."""
    message = _last_human(given)
    if message is None:
        return None
    kept = Said(message_id=str(message.id), role="user", text=text(message)[:_ABRIDGED_CHARS])
    return kept if kept["text"] == message.content else cast(Said, {**kept, "abridged": True})


def said(request: Request, *, blocks: bool = True) -> Said | None:
    """What the person said to begin a run, with all of its text."""
    kept = request.get("message")
    message = _last_human(request["input"]) if kept and "abridged" in kept else None
    if message is None:
        return kept
    return transcript_message(message if blocks else HumanMessage(text(message), id=message.id))


def _last_human(given: Any) -> BaseMessage | None:
    messages = given.get("messages", ()) if isinstance(given, dict) else ()
    return next((as_message(each) for each in reversed(messages) if each["type"] == "human"), None)


async def revived(given: Any) -> Any:
    """Normalised input as a graph expects it, with message objects."""
    if not isinstance(given, dict) or "messages" not in given:
        return given
    messages = []
    for each in given["messages"]:
        await give_way()
        messages += convert_to_messages([each])
    return {**given, "messages": messages}
