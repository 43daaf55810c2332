"""How a search's filter matches."""

from collections.abc import Mapping, Sequence
from typing import Any


def contains(whole: Any, part: Any) -> bool:
    """Whether a value passes a search's filter, which may leave out keys at any depth."""
    if isinstance(part, Mapping):
        return isinstance(whole, Mapping) and all(
            key in whole and contains(whole[key], value) for key, value in part.items()
        )
    return bool(whole == part)


def selected(described: dict[str, Any], keys: Sequence[str] | None) -> dict[str, Any]:
    """The fields that a search's `select` asks for, which by default are all."""
    return {key: described[key] for key in keys or described if key in described}
