"""From the JSON that a server gives of a state, back to the objects that the graph works with."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from langchain_core.messages import messages_from_dict
from langgraph.channels import BaseChannel
from pydantic import TypeAdapter

from runwire.json_values import exact

_OF_A_MESSAGE = {"type", "content", "additional_kwargs", "response_metadata"}


def typed(channel: BaseChannel[Any, Any, Any], given: Any) -> Any:
    """A value as its channel is annotated, if that loses nothing. Its messages always revive."""
    value = with_messages(given)
    # A type may have no schema, and a validator of the project's may raise anything.
    with suppress(Exception):
        if value == given:
            adapter = _adapter(channel.ValueType)
            made = adapter.validate_python(given)
            if given in (exact(made), adapter.dump_python(made, mode="json", warnings=False)):
                return made
    return value


def with_messages(given: Any) -> Any:
    if isinstance(given, list):
        return [with_messages(item) for item in given]
    if not isinstance(given, dict):
        return given
    if given.keys() >= _OF_A_MESSAGE:
        with suppress(ValueError, TypeError):
            return messages_from_dict([{"type": given["type"], "data": given}])[0]
    return {key: with_messages(value) for key, value in given.items()}


@lru_cache(256)
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)
