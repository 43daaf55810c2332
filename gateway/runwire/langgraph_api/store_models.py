"""What the clients send to the store. The fields have the names that `on.store` handlers know."""

import re
from typing import Annotated, Any, Literal

import orjson
from pydantic import AfterValidator, BeforeValidator, Field

from runwire.langgraph_api.models import Body
from runwire_protocol.commands import Name, Names, PageSize
from runwire_protocol.limits import MAX_QUERY_CHARS, Metadata, Object, Stated

_OPERATORS = {"$eq", "$ne", "$gt", "$gte", "$lt", "$lte"}
_MAX_FILTER_KEYS = 100
"""Each is a condition or several, and SQLite takes a thousand."""
_FILTER_KEY = re.compile(r"[\w.-]+")


def _without_period(label: str) -> str:
    if "." in label:
        raise ValueError("a label cannot hold a period")
    return label


def _as_tuple(given: object) -> object:
    return tuple(given) if isinstance(given, list) else given


def _split(given: object) -> object:
    return tuple(given.split(".")) if isinstance(given, str) else _as_tuple(given)


def _storable(value: Any) -> Any:
    """PostgreSQL's JSON has no NUL, so no database takes one."""
    if b"\\u0000" in orjson.dumps(value).replace(b"\\\\", b"__"):
        raise ValueError("text cannot hold the character NUL")
    return value


def _applicable(given: Object) -> Object:
    if len(given) > _MAX_FILTER_KEYS:
        raise ValueError(f"may have at most {_MAX_FILTER_KEYS} keys")
    for key, value in given.items():
        if not _FILTER_KEY.fullmatch(key):
            raise ValueError("a key holds only letters, digits, `_`, `-` and `.`")
        names = value if isinstance(value, dict) else ()
        if any(name.startswith("$") and name not in _OPERATORS for name in names):
            raise ValueError(f"the operators are {', '.join(sorted(_OPERATORS))}")
    return given


_Label = Annotated[Name, AfterValidator(_without_period)]
_Path = Annotated[tuple[_Label, ...], Field(max_length=100), BeforeValidator(_as_tuple)]
_Namespace = Annotated[_Path, Field(min_length=1)]
_Text = Annotated[str, Field(max_length=MAX_QUERY_CHARS), AfterValidator(_storable)]
_Key = Annotated[str, Field(min_length=1, max_length=500), AfterValidator(_storable)]
_Offset = Annotated[int, Field(ge=0, le=2**31)]


class Operation(Body):
    """Each has a `namespace`, which a handler may check or rewrite."""


class Put(Operation):
    namespace: _Namespace
    key: _Key
    value: Annotated[Object, AfterValidator(_storable)]
    index: Literal[False] | Names | None = None
    ttl: Annotated[float, Field(gt=0, le=10**8)] | None = None
    """In minutes."""


class Get(Operation):
    namespace: Annotated[_Namespace, BeforeValidator(_split)]
    key: _Key
    refresh_ttl: bool | None = None


class Delete(Operation):
    namespace: _Namespace
    key: _Key


class Search(Operation):
    namespace: _Path = Field((), alias="namespace_prefix")
    filter: (
        Annotated[
            Metadata,
            AfterValidator(_storable),
            AfterValidator(_applicable),
            Stated("maxProperties", _MAX_FILTER_KEYS),
        ]
        | None
    ) = None
    query: _Text | None = None
    limit: PageSize = 10
    offset: _Offset = 0
    refresh_ttl: bool | None = None


class ListNamespaces(Operation):
    namespace: _Path | None = Field(None, alias="prefix")
    suffix: _Path | None = None
    max_depth: Annotated[int, Field(ge=1, le=100)] | None = None
    limit: PageSize = 100
    offset: _Offset = 0
