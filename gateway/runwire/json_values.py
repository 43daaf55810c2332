"""Python values as strict JSON.

JavaScript rounds an integer beyond 2^53, so Runwire's wire has it as a string. LangGraph's clients
expect the integer. Both are served from the log, where its first digit is written as an escape:
`"\\u0031234…"` is an ordinary string to any parser, and `from_log` knows it for an integer.
"""

import base64
import dataclasses
import json
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from copy import deepcopy
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import partial, reduce
from hashlib import sha256
from operator import getitem
from pathlib import PurePath
from typing import Any
from uuid import UUID

import orjson
from pydantic import BaseModel
from pydantic.dataclasses import is_pydantic_dataclass

from runwire.json_integers import INTEGERS_OF_64_BITS
from runwire.json_models import HasSecrets, langchain_fields, serialised

_MAX_DEPTH = 220  # orjson stops at 255, and an envelope or a snapshot adds a few levels.
_MAX_SAFE_INTEGER = 2**53
_SURROGATE = re.compile("[\ud800-\udfff]")
# orjson never escapes a digit, and doubles a backslash, so no text can pass for this.
_LOGGED_INTEGER = re.compile(rb'"(-?)\\u003([0-9]+)"')
_MANY_DIGITS = re.compile(rb'"-?[0-9]{16,20}"')
_ONLY_PLAIN = orjson.OPT_STRICT_INTEGER | orjson.OPT_PASSTHROUGH_DATACLASS
_EXACT_TYPES = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_MANY_VALUES = 200

ABRIDGE: ContextVar[Callable[[Any], Any] | None] = ContextVar("abridge", default=None)
"""Takes out of a value what must never be written: the bytes of the uploads that a graph has."""


def jsonable(value: object) -> Any:
    """Return `value` as plain JSON data that any client can parse. This never raises."""
    return _plain(value, _as_text)


def exact(value: object) -> Any:
    """As `jsonable`, but an integer that a checkpoint can hold stays an integer."""
    return _plain(value, _as_integer)


def for_log(value: object) -> bytes:
    """Encode an event's data. Parsed as usual, it is `jsonable(value)`."""
    if abridge := ABRIDGE.get():
        value = abridge(value)
    try:
        return orjson.dumps(value, option=_ONLY_PLAIN)
    except orjson.JSONEncodeError:  # A large integer or a lone surrogate, most likely.
        return orjson.dumps(_plain(value, _as_escaped))


def from_log(encoded: bytes) -> Any:
    """Parse what `for_log` wrote, with its integers as `exact` has them."""
    return orjson.loads(_LOGGED_INTEGER.sub(rb"\1\2", encoded))


def _as_text(large: int) -> str:
    return str(Decimal(large))  # Decimal has no limit on digits, where `str` refuses beyond 4,300.


def _as_integer(large: int) -> int | str:
    return large if large in INTEGERS_OF_64_BITS else _as_text(large)


def _as_escaped(large: int) -> orjson.Fragment | str:
    if large not in INTEGERS_OF_64_BITS:
        return _as_text(large)
    sign = "-" if large < 0 else ""
    return orjson.Fragment(f'"{sign}\\u003{abs(large)}"')


def _plain(value: object, large: Callable[[int], object]) -> Any:
    """`_convert` takes microseconds for each value, and orjson for each kilobyte of text."""
    if abridge := ABRIDGE.get():
        value = abridge(value)
    if _has_many_values(value):
        with suppress(orjson.JSONEncodeError):
            return _through_orjson(value, large)
    return _convert(value, set(), large)


def _has_many_values(whole: object) -> bool:
    values = [whole]
    for value in values:
        if type(value) is dict:
            values += value.values()
        elif type(value) is list:
            values += value
        elif isinstance(value, BaseModel):
            values += vars(value).values()
        if len(values) > _MANY_VALUES:
            return True
    return False


def _through_orjson(value: object, large: Callable[[int], object]) -> Any:
    """Raises for all but plain data and LangChain's messages."""
    padding = range(255 - _MAX_DEPTH)  # So that orjson stops where `_convert` would.
    for _ in padding:
        value = [value]
    dump = partial(orjson.dumps, value, default=langchain_fields)

    def integer(digits: str) -> object:
        number = int(digits)
        return number if abs(number) <= _MAX_SAFE_INTEGER else large(number)

    try:
        plain = orjson.loads(dump(option=_EXACT_TYPES | orjson.OPT_STRICT_INTEGER))
    except orjson.JSONEncodeError:
        plain = json.loads(dump(option=_EXACT_TYPES), parse_int=integer)
    for _ in padding:
        [plain] = plain
    return plain


def _convert(value: object, enclosing: set[int], large: Callable[[int], object]) -> Any:
    match value:
        case None | bool():
            return value
        case Enum():
            return _convert(value.value, enclosing, large)
        case str():
            return well_formed(value)
        case int():
            return int(value) if abs(value) <= _MAX_SAFE_INTEGER else large(int(value))
        case float():
            return float(value) if math.isfinite(value) else None
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case Decimal() | UUID() | PurePath():
            return well_formed(str(value))
        case date() | time():
            return value.isoformat()
    contains_itself = id(value) in enclosing
    if contains_itself or len(enclosing) >= _MAX_DEPTH:
        return type(value).__name__
    enclosing.add(id(value))
    try:
        if isinstance(value, list | tuple | set | frozenset | deque):
            return [_convert(item, enclosing, large) for item in value]
        fields = value if type(value) is dict else _fields(value)
        if fields is None:
            # Integers stay exact until they have passed through pydantic.
            own = serialised(value, lambda unknown: _convert(unknown, enclosing, _as_integer))
            return _convert(own, enclosing, large)
        return {_key(k): _convert(item, enclosing, large) for k, item in fields.items()}
    except Exception:  # A type that nobody knows, or one whose own code fails.
        return type(value).__name__
    finally:
        enclosing.remove(id(value))


def _fields(value: object) -> Mapping[Any, Any] | None:
    """None if it is for pydantic to write."""
    if isinstance(value, HasSecrets):
        return value.without_secrets()
    if isinstance(value, BaseModel) or is_pydantic_dataclass(type(value)):
        return None
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _key(key: object) -> str:
    plain = jsonable(key)
    return plain if isinstance(plain, str) else orjson.dumps(plain).decode()


def large_integers(value: object) -> list[list[str | int]]:
    """The path to each integer that `jsonable` writes as a string and `exact` does not."""

    def paths(plain: Any) -> Iterator[list[str | int]]:
        if isinstance(plain, dict | list):
            children = plain.items() if isinstance(plain, dict) else enumerate(plain)
            for step, item in children:
                yield from ([step, *path] for path in paths(item))
        elif isinstance(plain, int) and abs(plain) > _MAX_SAFE_INTEGER:
            yield []

    return list(paths(exact(value)))


def may_have_large_integers(plain: object) -> bool:
    """Of what `jsonable` gave. It is far quicker than `large_integers`."""
    return _MANY_DIGITS.search(orjson.dumps(plain)) is not None


def with_integers(plain: Any, paths: Iterable[Sequence[str | int]]) -> Any:
    """Undo `jsonable` at the paths that `large_integers` gave."""
    holder = [deepcopy(plain)]
    for path in paths:
        *steps, last = (0, *path)
        parent: Any = reduce(getitem, steps, holder)
        parent[last] = int(parent[last])
    return holder[0]


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def timestamp(seconds: float) -> str:
    """Write a time as RFC 3339 in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def digest(value: object) -> str:
    """A fingerprint of JSON data, whatever the order of its keys."""
    return sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
