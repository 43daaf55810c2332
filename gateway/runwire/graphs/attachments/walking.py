"""Replacing strings and dicts at any depth of a graph's value, which itself stays as it was."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

from langgraph.types import Send
from pydantic import BaseModel

_MAX_DEPTH = 220
"""Above that of any command."""
_SHORT_CHARS = 40
"""Fewer than any reference has, and more than a message's id."""
_ATOMS = frozenset({type(None), bool, int, float, bytes})


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """`change` gets each string and dict, and returns that very object unless it has another.

    It need not get a short string or an empty dict. Only what holds a change is copied.
    """
    enclosing: set[int] = set()

    def visit(value: Any) -> Any:
        if isinstance(value, str):
            return change(value)
        if id(value) in enclosing or len(enclosing) >= _MAX_DEPTH:
            return value
        enclosing.add(id(value))
        outer = change(value) if isinstance(value, dict) else value
        changes = {}
        for key, item in _items(outer):
            kind = type(item)  # Most of a message's fields are passed over here, with no call.
            if kind in _ATOMS or (kind is str and len(item) < _SHORT_CHARS):
                continue
            if (kind is dict or kind is list) and not item:
                continue
            if (new := visit(item)) is not item:
                changes[key] = new
        enclosing.remove(id(value))
        return _copy_with(outer, changes) if changes else outer

    return visit(value)


def _items(value: Any) -> Iterable[tuple[Any, Any]]:
    """As they are now, since a node in another thread may be adding to them."""
    if isinstance(value, dict):
        return [*value.items()]
    if BaseModel in type(value).__mro__:  # Its `isinstance` is slow.
        return [*vars(value).items(), *(value.__pydantic_extra__ or {}).items()]
    if isinstance(value, list | tuple | deque):
        return [*enumerate(value)]
    if isinstance(value, Send):
        return [("arg", value.arg)]
    if dataclasses.is_dataclass(type(value)):
        return [(each.name, getattr(value, each.name, None)) for each in dataclasses.fields(value)]
    return ()


def _copy_with(value: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(value, BaseModel):
        return value.model_copy(update=changes)
    if isinstance(value, tuple):
        items = (changes.get(at, item) for at, item in enumerate(value))
        return tuple.__new__(type(value), items)  # It may be a named one.
    other = copy(value)
    for key, item in changes.items():
        if isinstance(other, dict | list | deque):
            other[key] = item
        else:
            object.__setattr__(other, key, item)  # It may be frozen.
    return other
