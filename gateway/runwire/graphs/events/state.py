"""The keys of a graph's state that its policy shows to every caller."""

from collections.abc import Mapping, Set
from typing import Any

from runwire.graphs.events.tasks import Emit
from runwire.json_values import exact


class OpenState:
    """A leg sends them all at first, and then those that a step has changed."""

    def __init__(self, emit: Emit, keys: Set[str]) -> None:
        self._emit = emit
        self._keys = sorted(keys)
        self._sent: dict[str, Any] = {}

    def checkpointed(self, values: Mapping[str, Any]) -> None:
        now = {key: exact(values[key]) for key in self._keys if key in values}
        for key, value in changed_keys(now, self._sent).items():
            self._sent[key] = value
            self._emit("state", {key: value})  # Alone, so that one too large takes no other along.


def changed_keys(state: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if before.get(key, ...) != value}
