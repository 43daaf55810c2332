"""How much one field of a command may hold.

The server counts a whole command's bytes, values and depth before it parses them. The limits here
are for fields that cost more than their size: each message becomes an object, and metadata is
copied into every checkpoint and callback. The schema states each one.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import MaxLen
from pydantic import AfterValidator, BeforeValidator, GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, to_json

MAX_ITEMS = 1000
"""Of a list of names or options, and of an object's keys, unless it is the graph's own data."""
MAX_KEY_CHARS = 1000
MAX_TOKEN_CHARS = 64 * 1024
MAX_MESSAGES = 5000
MAX_MESSAGE_PARTS = 10_000
"""The content blocks and tool calls of all those messages together."""
MAX_METADATA_BYTES = 64 * 1024
MAX_METADATA_VALUES = 2000
MAX_QUERY_CHARS = 64 * 1024
MAX_TITLE_CHARS = 200
MAX_SEARCH_CHARS = 200
MAX_DELAY_SECONDS = 366 * 24 * 3600
MAX_RECORD_BYTES = 1 << 20
"""Of a cron's request, or of one version of an assistant, beside its metadata."""
MAX_FILENAME_CHARS = 255
MAX_UPLOADS_PER_THREAD = 1000
MAX_UPLOADS_PER_IDENTITY = 10_000


@dataclass(frozen=True)
class Stated:
    """Puts a limit in the schema that JSON Schema has no keyword for."""

    keyword: str
    limit: int | str

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return {**handler(schema), self.keyword: self.limit}


def require_few_keys(given: object) -> object:
    """pydantic would count an object's keys only after it had checked each of them."""
    if isinstance(given, dict):
        if len(given) > MAX_ITEMS:
            raise ValueError(f"may have at most {MAX_ITEMS:,} keys")
        if any(len(str(key)) > MAX_KEY_CHARS for key in given):
            raise ValueError(f"a key may have at most {MAX_KEY_CHARS:,} characters")
    return given


def require_few_messages(state: Any) -> Any:
    messages = state.get("messages") if isinstance(state, dict) else None
    if not isinstance(messages, list):
        return state
    if len(messages) > MAX_MESSAGES:
        raise ValueError(f"`messages` may have at most {MAX_MESSAGES:,} items")
    parts = (
        message.get(key)
        for message in messages
        if isinstance(message, dict)
        for key in ("content", "tool_calls", "invalid_tool_calls")
    )
    if sum(len(each) for each in parts if isinstance(each, list)) > MAX_MESSAGE_PARTS:
        raise ValueError(
            f"`messages` may have at most {MAX_MESSAGE_PARTS:,} content blocks and tool calls"
        )
    return state


def require_small(metadata: dict[str, Any]) -> dict[str, Any]:
    values: list[Any] = [metadata]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > MAX_METADATA_VALUES:
            raise ValueError(f"may hold at most {MAX_METADATA_VALUES:,} values")
    if len(to_json(metadata)) > MAX_METADATA_BYTES:
        raise ValueError(f"may be at most {MAX_METADATA_BYTES:,} bytes of JSON")
    return metadata


FEW_ITEMS = MaxLen(MAX_ITEMS)  # Not a `Field`, which Pydantic 2.11 changes wherever it is used.
FILLS_COMMAND = Stated("x-limitedBy", "max_command_bytes, max_command_values, max_command_depth")
"""Marks what may be as large as a command can be."""
_FEW_MESSAGES = Stated("x-maxMessages", MAX_MESSAGES)

Json = Annotated[Any, FILLS_COMMAND]
Object = Annotated[dict[str, Any], FILLS_COMMAND]
Input = Annotated[Json, AfterValidator(require_few_messages), _FEW_MESSAGES]
Values = Annotated[Object, AfterValidator(require_few_messages), _FEW_MESSAGES]
"""Some keys of a graph's state."""
Context = Annotated[Object, BeforeValidator(require_few_keys), Stated("maxProperties", MAX_ITEMS)]
Metadata = Annotated[
    dict[str, Any],
    BeforeValidator(require_few_keys),
    AfterValidator(require_small),
    Stated("maxProperties", MAX_ITEMS),
    Stated("x-maxBytes", MAX_METADATA_BYTES),
    Stated("x-maxValues", MAX_METADATA_VALUES),
]
"""Also a search's filter."""
