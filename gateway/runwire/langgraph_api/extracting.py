"""A search's `extract`: picking values by their paths from what a caller is shown of a thread."""

import re
from collections.abc import Mapping
from typing import Any

PATH = r"^(values|metadata|config|interrupts)(\.[^.\[\]]+|\[-?[0-9]{1,9}\])*$"
"""As in `values.messages[-1].content`."""

_STEP = re.compile(r"([^.\[\]]+)|\[(-?[0-9]+)\]")


def needs_state(paths: Mapping[str, str]) -> bool:
    return any(path.startswith(("values", "interrupts")) for path in paths.values())


def extracted(thread: Mapping[str, Any], paths: Mapping[str, str]) -> dict[str, Any]:
    """None where a path leads nowhere."""
    return {name: _at(thread, path) for name, path in paths.items()}


def _at(value: Any, path: str) -> Any:
    for key, index in _STEP.findall(path):
        if key and isinstance(value, Mapping):
            value = value.get(key)
        elif index and isinstance(value, list) and -len(value) <= int(index) < len(value):
            value = value[int(index)]
        else:
            return None
    return value
