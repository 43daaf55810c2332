"""Objects as pydantic writes them, with their serializers, aliases and computed fields.

A model may mask a card number or leave out a password, so its own word on its JSON is final. But
where it says nothing, pydantic's defaults differ from the wire's in three ways. For example:

    class State(BaseModel):
        messages: list[BaseMessage]    an `AIMessage` would lose its tool calls
        image: bytes                   would be read as UTF-8, and not written as base64
        user: Any                      a `User` would show its claims

Those are handed back as they were, for `json_values.py` to write.
"""

import base64
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, cast

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter

_Fallback = Callable[[object], Any]


class HasSecrets(ABC):
    """An object of which only a part may be written as JSON."""

    @abstractmethod
    def without_secrets(self) -> Mapping[str, Any]: ...


def serialised(value: object, fallback: _Fallback) -> Any:
    """Raises if pydantic does not know the type, or if a serializer fails.

    `fallback` writes what `value` holds and pydantic does not know.
    """
    if isinstance(value, BaseModel) and _is_langchains(type(value)):
        return langchain_fields(value)
    try:
        dumped = _dump(value, fallback)
    except ValueError as error:
        if "utf-8" not in str(error).lower():  # Its class differs between versions.
            raise
        dumped = _dump(_with_base64(value), fallback)
    return _restored(value, dumped)


def langchain_fields(value: object) -> dict[str, Any]:
    """Those of a message, a document or the like. Raises `TypeError` for any other object."""
    kind: type = type(value)
    excluded = _excluded(kind)
    model = cast(BaseModel, value)
    fields = {k: v for k, v in vars(model).items() if k not in excluded and k[0] != "_"}
    return fields | (model.__pydantic_extra__ or {})


@lru_cache(1024)
def _excluded(kind: type) -> set[str]:
    if not issubclass(kind, BaseModel) or issubclass(kind, HasSecrets) or not _is_langchains(kind):
        raise TypeError
    return {name for name, field in kind.model_fields.items() if field.exclude}


def _dump(value: object, fallback: _Fallback) -> Any:
    # A warning would put the value that it is about in the server's log.
    options: Any = {"mode": "json", "by_alias": True, "warnings": False, "fallback": fallback}
    if isinstance(value, BaseModel):
        return value.model_dump(**options)
    kind: type = type(value)
    adapter = _adapter(kind)
    if adapter is None:
        raise TypeError
    return adapter.dump_python(value, **options)


@lru_cache(1024)
def _adapter(kind: type) -> TypeAdapter[Any] | None:
    try:
        return TypeAdapter(kind)
    except PydanticUserError:
        return None


@lru_cache(1024)
def _is_langchains(kind: type[BaseModel]) -> bool:
    """Whether it is a message, a document or the like, and has added no serializer of its own."""
    added = kind.__pydantic_decorators__
    if added.field_serializers or added.model_serializers or added.computed_fields:
        return False
    theirs = [base for base in kind.__mro__ if base.__module__.startswith("langchain_core.")]
    their_fields = {name for base in theirs for name in getattr(base, "model_fields", ())}
    return bool(theirs) and their_fields >= kind.model_fields.keys()


def _with_base64(value: Any) -> Any:
    """A copy that pydantic can write, in which bytes that are not text are base64 already."""
    match value:
        case bytes() if _as_text(value) is None:
            return base64.b64encode(value)
        case list() | tuple():
            items = [_with_base64(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        case dict():
            return {key: _with_base64(item) for key, item in value.items()}
        case BaseModel():
            return value.model_copy(update={name: _with_base64(item) for name, item in value})
    return value


def _as_text(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def _restored(value: Any, dumped: Any) -> Any:
    """`dumped`, with the parts of `value` put back that the wire writes in its own way."""
    match value, dumped:
        case HasSecrets(), dict():
            return value
        case bytes(), str() if dumped == _as_text(value):
            return value
        case RootModel(), _:
            return _restored(value.root, dumped)
        case BaseModel(), dict() if _is_cut_to_base_class(value, dumped):
            return value
        case list() | tuple(), list() if len(value) == len(dumped):
            return [_restored(*pair) for pair in zip(value, dumped, strict=True)]
        case _, dict():
            parts = _parts(value)
            return {key: _restored(parts.get(key), item) for key, item in dumped.items()}
    return dumped


def _is_cut_to_base_class(value: BaseModel, dumped: dict[str, Any]) -> bool:
    """Whether one of LangChain's was written unchanged, but as the class that a field declares."""
    kind = type(value)
    if not _is_langchains(kind):
        return False
    declared = [getattr(base, "model_fields", {}).keys() for base in kind.__mro__[1:]]
    is_unchanged = all(getattr(value, name, None) == item for name, item in dumped.items())
    return bool(dumped) and dumped.keys() in declared and is_unchanged


def _parts(value: Any) -> Mapping[Any, Any]:
    """What an object holds, by the keys under which pydantic writes it."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        aliases = {k: v.serialization_alias for k, v in type(value).model_fields.items()}
        return {aliases.get(name) or name: item for name, item in value}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}
