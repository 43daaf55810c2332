"""A client's JSON as Python values."""

from typing import Any

import orjson

from runwire_protocol import Refusal


def parse(body: bytes | str) -> Any:
    """Parse a client's JSON, or raise `invalid`."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise Refusal("invalid", f"This is not valid JSON: {error}.") from None


def within_depth(value: Any, max_depth: int) -> Any:
    """Return parsed JSON, or raise `invalid` if it is nested too deep."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return value
    raise Refusal("invalid", f"The JSON is nested more than {max_depth} deep.")
