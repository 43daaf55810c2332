"""Reading LangChain's messages: what is text, what is thought, and what a client may be shown."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolCall,
    ToolMessage,
    convert_to_messages,
)
from langgraph.types import Overwrite

from runwire.graphs.langgraph_private import SEVERAL_WRITES
from runwire.json_values import jsonable
from runwire_protocol.events import Said

_NOT_A_MESSAGE = (ValueError, TypeError, LookupError, AttributeError, RuntimeError)
"""What LangChain raises when it cannot read a message."""

_MEDIA = {"image", "audio", "video", "file", "text-plain"}


def text(message: BaseMessage) -> str:
    return message.content if isinstance(message.content, str) else str(message.text)


def thought(message: BaseMessage) -> str | None:
    """The reasoning in a message: "" if the provider withholds its text, None if there is none."""
    if isinstance(message.content, str) and not message.additional_kwargs:
        return None
    pieces = []
    blocks: Sequence[Mapping[str, Any]] = message.content_blocks
    for block in blocks:
        if block["type"] == "reasoning":
            pieces.append(block.get("reasoning") or "")
        elif block["type"] == "non_standard" and "thinking" in str(block["value"].get("type")):
            pieces.append(block["value"].get("thinking") or "")
    return "".join(pieces) if pieces else None


def transcript_message(message: BaseMessage) -> Said:
    """A message for the transcript. It has `blocks` only where text alone would lose something."""
    entry = Said(
        message_id=str(message.id),
        role="user" if message.type == "human" else "assistant",
        text=text(message),
    )
    if blocks := _shown_blocks(message):
        entry["blocks"] = jsonable(blocks)
    return entry


def _shown_blocks(message: BaseMessage) -> list[Mapping[str, Any]]:
    if not isinstance(message.content, list):
        return []
    every: Sequence[Mapping[str, Any]] = message.content_blocks
    blocks = [block for block in every if block["type"] in _MEDIA or block["type"] == "text"]
    is_more_than_text = any(block["type"] in _MEDIA or block.get("annotations") for block in blocks)
    return blocks if is_more_than_text else []


def has_readable_blocks(message: BaseMessage) -> bool:
    """LangChain looks into a message's blocks only when it is asked for them."""
    try:
        if message.type in ("human", "ai"):
            _shown_blocks(message)
    except _NOT_A_MESSAGE:
        return False
    return True


def entries(state: Any) -> list[Any]:
    """The items of a state's `messages`, in whatever form the graph keeps them."""
    held = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    return _flattened(held)


def _flattened(held: Any) -> list[Any]:
    if isinstance(held, Overwrite):
        return _flattened(held.value)
    if isinstance(held, dict) and SEVERAL_WRITES in held:
        return [item for write in held[SEVERAL_WRITES] for item in _flattened(write)]
    if isinstance(held, tuple) and not _is_role_and_text(held):
        return list(held)
    if isinstance(held, list):
        return held
    return [] if held is None else [held]


def overwrites(writes: Mapping[str, Any]) -> bool:
    """Whether a task's writes go past the reducer, and replace all of `messages`."""
    return isinstance(writes.get("messages"), Overwrite)


def message_id(entry: Any) -> str | None:
    found = entry.get("id") if isinstance(entry, dict) else getattr(entry, "id", None)
    return found if isinstance(found, str) else None


def _is_role_and_text(items: Sequence[Any]) -> bool:
    return len(items) == 2 and isinstance(items[0], str)


def returned(value: Any) -> list[Any]:
    """The messages in what a function of the functional API returned."""
    items = value if isinstance(value, list | tuple) else [value]
    return entries(value) or [item for item in items if isinstance(item, BaseMessage)]


def as_message(entry: Any) -> BaseMessage | None:
    if isinstance(entry, BaseMessage):
        return entry
    with suppress(*_NOT_A_MESSAGE):
        return convert_to_messages([entry])[0]
    return None


def messages_within(value: Any, *, listed: bool = False) -> Iterator[BaseMessage]:
    """Whatever a reducer could take for a message, at any depth of some JSON. Text is left out."""
    if isinstance(value, dict):
        may_be_one = ("role" in value or "type" in value) and ("content" in value or "lc" in value)
        inner = list(value.values())
    elif isinstance(value, list):
        # `["ai", "ml"]` is a role and a text only as one item of a list.
        may_be_one = listed and _is_role_and_text(value)
        inner = value
    else:
        return
    message = as_message(value) if may_be_one else None
    if message is not None:
        yield message
    for each in inner:
        if isinstance(each, dict | list):
            yield from messages_within(each, listed=isinstance(value, list))


def messages(state: Any) -> list[BaseMessage]:
    return [message for message in map(as_message, entries(state)) if message is not None]


def unanswered_calls(history: Sequence[BaseMessage]) -> list[ToolCall]:
    """The tool calls of the last assistant message that have no result yet."""
    answered = set()
    for message in reversed(history):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            return [call for call in message.tool_calls if call["id"] not in answered]
    return []
