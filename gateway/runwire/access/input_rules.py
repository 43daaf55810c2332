"""What a caller may give a graph: its input, its context and its tags."""

from collections.abc import Collection, Mapping
from typing import Any

from runwire.access.identity import User
from runwire.access.permissions import (
    may_set_values,
    may_write,
    require_state_write,
    require_writing,
)
from runwire.policy import Policy
from runwire_protocol import Refusal

# LangGraph steers a run by these, and a graph learns the caller from them.
_RESERVED_KEYS = {"thread_id", "run_id", "graph_id", "assistant_id"}
_RESERVED_PREFIXES = ("__", "checkpoint_", "langgraph_")
# Other blocks, such as `tool_result`, would speak for a tool or for the model.
_HUMAN_BLOCKS = {
    "text",
    "text-plain",
    "image",
    "image_url",
    "audio",
    "input_audio",
    "video",
    "file",
}
# A provider's converter, or a graph's routing, may take these for another role or for a call.
# LangChain lifts a nested `additional_kwargs` by one level each time that it reads a message.
_SPEAKING_FIELDS = {
    "role",
    "type",
    "content",
    "tool_calls",
    "invalid_tool_calls",
    "tool_call_chunks",
    "tool_call_id",
    "function_call",
    "refusal",
    "additional_kwargs",
}
_LIBRARY_PREFIXES = ("__", "lc_")  # Such as `__openai_role__`, and `lc_source` on a summary.
# On a whole run, these would keep its tools and nodes out of the log that others read.
_HIDING_TAGS = {"nostream", "langsmith:nostream", "langsmith:hidden"}


def check_input(user: User, policy: Policy, given: object, open_keys: Collection[str]) -> None:
    """Unless they `may_write`, input is open keys and human messages, in the graph's own form."""
    if may_write(user, policy):
        return
    if not isinstance(given, Mapping):
        require_state_write(user, "Input that is not an object")
        return
    for key in given.keys() - {"messages", *open_keys}:
        require_writing(user, policy, f"The input key {key[:100]!r}")
    for message in given.get("messages", ()):
        check_human(user, policy, message)


def check_human(user: User, policy: Policy, message: Mapping[str, Any]) -> None:
    if message["type"] != "human":
        require_writing(user, policy, f"A message of the type {message['type']!r}")
    blocks = [] if isinstance(message["content"], str) else message["content"]
    for block in blocks:
        if isinstance(block, dict) and str(block.get("type")) not in _HUMAN_BLOCKS:
            require_writing(user, policy, "A content block that is not text or media")
    own = {k: v for k, v in message.items() if k not in ("type", "content", "additional_kwargs")}
    for key, value in [*own.items(), *message.get("additional_kwargs", {}).items()]:
        speaks = key in _SPEAKING_FIELDS or key.startswith(_LIBRARY_PREFIXES)
        if speaks and value not in (None, [], {}):
            require_writing(user, policy, f"A human message with {key[:100]!r}")


def may_choose_message_ids(user: User, policy: Policy) -> bool:
    """A message with the id of an earlier one replaces it, which is a change of state."""
    return may_write(user, policy)


def is_reserved(context_key: str) -> bool:
    return context_key in _RESERVED_KEYS or context_key.startswith(_RESERVED_PREFIXES)


def without_reserved(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not is_reserved(key)}


def check_context(user: User, context: Mapping[str, Any], policy: Policy) -> None:
    for key in context:
        if is_reserved(key):
            raise Refusal("forbidden", f"The context key {key[:100]!r} is the server's to set.")
        if key not in policy.context_keys and not may_set_values(user, policy):
            require_writing(user, policy, f"The context key {key[:100]!r}")


def check_tags(user: User, tags: Collection[str]) -> None:
    for tag in _HIDING_TAGS.intersection(tags):
        require_state_write(user, f"The tag {tag!r}")
