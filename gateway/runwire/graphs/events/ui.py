"""What a node gives its stream writer: components to draw, and progress."""

from collections.abc import Mapping, Sequence
from typing import Any

from runwire.graphs.events.tasks import Emit, Ns, path
from runwire.json_values import exact
from runwire_protocol import Snapshot


class Components:
    def __init__(self, emit: Emit, earlier: Snapshot | None) -> None:
        self._emit = emit
        self._earlier: dict[str, Mapping[str, Any]] = {
            item["ui_id"]: item for item in (earlier["ui"] if earlier else ())
        }

    def take(self, given: object, ns: Ns, running: Sequence[str], writer: str | None) -> None:
        """`running` are the tasks that might have written this, and `writer` the one, if known."""
        data = exact(given)
        origin = {**path(ns), "from_task_id": writer} if writer else path(ns)
        match data:
            case {"type": "ui", "id": str(), "name": str(), "props": dict()}:
                self._draw(data, ns, running)
            case {"type": "remove-ui", "id": str(ui_id)}:
                self._emit("retract", {"ui_id": ui_id})
            case dict():
                self._emit("progress", data | origin)
            case _:
                self._emit("progress", {"value": data, **origin})

    def retract_task(self, task_id: str) -> None:
        for ui_id, item in list(self._earlier.items()):
            if item.get("task_id") == task_id:
                del self._earlier[ui_id]
                self._emit("retract", {"ui_id": ui_id})

    def _draw(self, pushed: dict[str, Any], ns: Ns, running: Sequence[str]) -> None:
        ui = {"ui_id": pushed["id"], "name": pushed["name"], "props": pushed["props"], **path(ns)}
        about = pushed.get("metadata") or {}
        ui |= {key: about[key] for key in ("message_id", "merge") if about.get(key)}
        if len(running) == 1:
            ui["task_id"] = running[0]
        # Where several tasks might have, one that runs again is known by pushing the same again.
        for ui_id, item in self._earlier.items():
            if "task_id" not in item and (item["name"], item["props"]) == (ui["name"], ui["props"]):
                if ui_id != ui["ui_id"]:
                    self._emit("retract", {"ui_id": ui_id})
                del self._earlier[ui_id]
                break
        self._emit("ui", ui)
