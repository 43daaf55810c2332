"""Parsing a client's JSON within the limits on a whole command."""

from dataclasses import dataclass
from typing import Any

import orjson

from runwire.json_integers import TOO_LARGE, first_rounded
from runwire.json_text import Outline, largest_field, outline_of
from runwire.long_work import give_way
from runwire_protocol import Refusal
from runwire_protocol.limits import MAX_MESSAGES


@dataclass
class Size:
    """What decides the cost of a command. Parsing fills it in, also when it then refuses."""

    bytes: int
    values: int = 0
    messages: int = 0


def counted(text: bytes, size: Size, max_values: int) -> Outline:
    """Raise `invalid` if it has too many values."""
    outline = outline_of(text, max_values)
    size.values = min(outline.values, max_values)
    if outline.values > max_values:
        raise _too_many(largest_field(text[: outline.bytes_read]) or "The JSON", max_values)
    return outline


async def parse(text: bytes, size: Size, max_values: int, max_depth: int) -> Any:
    """Raise `invalid` for what is not JSON, is past a limit, or would be rounded."""
    await give_way()
    outline = counted(text, size, max_values)
    await give_way()
    size.messages = 0
    try:
        parsed = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise Refusal("invalid", f"This is not valid JSON: {error}.") from None
    objects = await _objects(parsed, max_depth)
    await give_way()
    for each in objects:
        if type(each.get("messages")) is list:
            size.messages = min(size.messages + len(each["messages"]), MAX_MESSAGES)
        # LangChain parses the `arguments` of a tool call, which OpenAI writes as text.
        arguments = each.get("arguments")
        if type(arguments) is str and len(arguments) > 2:
            await give_way()
            size.values += outline_of(arguments.encode(), max_values).values
            if size.values > max_values:
                raise _too_many("arguments", max_values)
    await give_way()
    path = first_rounded(text, outline)
    if path is not None:
        raise Refusal("invalid", f"{path[:200] or 'The body'}: {TOO_LARGE}")
    return parsed


def _too_many(field: str, limit: int) -> Refusal:
    return Refusal("invalid", f"{field}: a command may hold at most {limit:,} values in all.")


async def _objects(value: Any, max_depth: int) -> list[dict[str, Any]]:
    """All that are not empty. Raises `invalid` if anything is nested too deep."""
    objects: list[dict[str, Any]] = []
    containers = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        await give_way()
        objects += [each for each in containers if each and type(each) is dict]
        containers = [
            child
            for parent in containers
            if parent
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not containers:
            return objects
    raise Refusal("invalid", f"The JSON is nested more than {max_depth} deep.")
