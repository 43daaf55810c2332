"""The modes `tools` and `custom`, rebuilt from public events for a run that did not log them."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from runwire.graphs import messages
from runwire.json_values import exact

_Found = Iterator[tuple[str, Any]]


class Rebuilder:
    """`logged` are the raw modes that the run has, and which are therefore not rebuilt."""

    def __init__(self, logged: Collection[str]) -> None:
        self._tools = "tools" not in logged
        self._running: dict[str, set[str]] = {}
        """For each call's id, the results of earlier calls that the model gave that id."""

    def event(self, name: str, data: dict[str, Any], values: Any) -> _Found:
        """The modes and data for one event. `values` is the state that its step began with."""
        match name:
            case "tool" if self._tools and data["status"] == "running":
                yield self._started(data, values)
            case "progress":
                yield "custom", _as_written(data)
            case "ui":
                about = {key: data[key] for key in ("message_id", "merge") if key in data}
                pushed = {"id": data["ui_id"], "name": data["name"], "props": data["props"]}
                yield "custom", {"type": "ui", **pushed, "metadata": about}
            case "retract" if "ui_id" in data:
                yield "custom", {"type": "remove-ui", "id": data["ui_id"]}
            case "node":
                yield name, data

    def results(self, values: Any) -> _Found:
        """A tool's result is in no public event, so its call ends when the state has one."""
        for call_id, earlier in list(self._running.items()):
            results = _results_of(call_id, values)
            if results and results[-1].get("id") not in earlier:
                del self._running[call_id]
                message = results[-1]
                ended = {"event": "tool-finished", "output": message}
                if message.get("status") == "error":
                    ended = {"event": "tool-error", "message": str(message.get("content"))}
                yield "tools", {**ended, "tool_call_id": call_id}

    def _started(self, card: Mapping[str, Any], values: Any) -> tuple[str, Any]:
        call_id = card.get("tool_call_id", card["call_id"])
        self._running[call_id] = {result.get("id") for result in _results_of(call_id, values)}
        started = {"event": "tool-started", "tool_call_id": call_id, "tool_name": card["name"]}
        for call in messages.unanswered_calls(messages.messages(values)):
            if call["id"] == call_id:
                started["input"] = exact(call["args"])
        return "tools", started


def _results_of(call_id: str, values: Any) -> list[Any]:
    entries = (entry for entry in messages.entries(values) if isinstance(entry, dict))
    return [entry for entry in entries if entry.get("tool_call_id") == call_id]


def _as_written(progress: dict[str, Any]) -> Any:
    """The log wraps what is not an object. `{"value": 5}` is more likely to be the graph's own."""
    written = {key: value for key, value in progress.items() if key not in ("ns", "from_task_id")}
    wrapped = written.keys() == {"value"} and isinstance(written["value"], str | list)
    return written["value"] if wrapped else written
