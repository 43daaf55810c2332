"""From events to a snapshot. The server and every client compute it the same way.

The files in `protocol/vectors/` hold this function to its word, in every language.
"""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from runwire_protocol.lifecycle import ENDED, ENDINGS
from runwire_protocol.snapshot import Snapshot

_Object = dict[str, Any]

_LISTS = {
    "messages": "message_id",
    "tools": "call_id",
    "ui": "ui_id",
    "approvals": "approval_id",
    "nodes": "task_id",
}
_ORIGIN = {"message_id", "node", "task_id", "ns"}


def fold(envelopes: Iterable[Mapping[str, Any]], snapshot: Snapshot | None = None) -> Snapshot:
    """Return `snapshot` with the events applied, changing neither.

    Without a snapshot, the events must begin with `created`.
    """
    folding = Fold(snapshot)
    for envelope in envelopes:
        folding.apply(envelope)
    return folding.snapshot()


class Fold:
    """A fold in progress, for events that arrive one at a time.

    Applying an event takes constant time, unless it renames a message. Items are replaced, never
    changed in place, so a snapshot that was handed out stays as it was.
    """

    def __init__(self, snapshot: Snapshot | None = None) -> None:
        self._run: _Object = dict(snapshot or {"seq": 0})
        self._lists: dict[str, dict[str, _Object]] = {
            name: {item[key]: item for item in self._run.pop(name, ())}
            for name, key in _LISTS.items()
        }
        # Pieces wait here to be joined once: appending each to a long text would be quadratic.
        self._tokens: dict[str, list[str]] = {}
        self._thoughts: dict[str, list[str]] = {}

    @property
    def seq(self) -> int:
        """The `seq` of the last event applied."""
        return cast(int, self._run["seq"])

    def apply(self, envelope: Mapping[str, Any]) -> bool:
        """Apply one logged event. Return False if it was dropped as a repeat or as too late."""
        if envelope["seq"] <= self._run["seq"] or self._run.get("status") in ENDED:
            return False
        self._run["seq"] = envelope["seq"]
        event = envelope["event"]
        data = envelope["data"]
        match event:
            case "token":
                self._open(data)
                self._tokens.setdefault(data["message_id"], []).append(data["text"])
            case "reasoning":
                self._think(data)
            case "message":
                self._finish(data)
            case "tool":
                self._advance("tools", data)
            case "node":
                self._mark(data)
            case "interrupt":
                self._put("approvals", data)
            case "ui":
                self._draw(data)
            case "retract":
                self._retract(data)
            case "progress":
                self._report(data)
            case "state":
                self._run["state"] = {**self._run.get("state", {}), **data}
            case "decision":
                if approval := self._lists["approvals"].get(data["approval_id"]):
                    self._put("approvals", {**approval, "decision": data})
                self._stamp(data)
            case "created":
                self._run.update(run_id=envelope["run_id"], status="queued", created_at=data["at"])
                self._stamp(data, "thread_id", "graph", "metadata")
                if "message" in data:
                    self._put("messages", data["message"])
            case "status":
                self._stamp(data, "status", "parent_run_id")
            case "done":
                self._run["status"] = ENDINGS[event]
                self._stamp(data, "answer", "output", "usage")
            case "error" | "cancelled":
                ending = {key: value for key, value in data.items() if key != "usage"}
                self._run.update({"status": ENDINGS[event], event: ending})
                self._stamp(data, "usage")
        return True

    def snapshot(self) -> Snapshot:
        """Return the run as it now stands. Raise `ValueError` before `created`."""
        if "run_id" not in self._run:
            raise ValueError("a fold begins with a snapshot or a `created` event")
        messages = self._lists["messages"]
        for message_id, pieces in self._tokens.items():
            message = messages[message_id]
            messages[message_id] = {**message, "text": "".join([message["text"], *pieces])}
        for message_id, pieces in self._thoughts.items():
            thought = messages[message_id]["reasoning"]
            thought = {**thought, "text": "".join([thought.get("text", ""), *pieces])}
            messages[message_id] = {**messages[message_id], "reasoning": thought}
        self._tokens.clear()
        self._thoughts.clear()
        lists = {name: list(items.values()) for name, items in self._lists.items()}
        return cast(Snapshot, {**self._run, **lists})

    def _stamp(self, data: _Object, *keys: str) -> None:
        self._run.update({key: data[key] for key in keys if key in data})
        if "at" in data:
            self._run["updated_at"] = data["at"]

    def _put(self, name: str, item: _Object) -> _Object:
        items = self._lists[name]
        key = item[_LISTS[name]]
        items[key] = {**item, "seq": items[key]["seq"] if key in items else self.seq}
        return items[key]

    def _advance(self, name: str, data: _Object) -> None:
        item = dict(data)
        if "at" in item:
            earlier = self._lists[name].get(item[_LISTS[name]], {})
            stage = {"status": item["status"], "seq": self.seq, "at": item.pop("at")}
            item["stages"] = [*earlier.get("stages", ()), stage]
        self._put(name, item)

    def _open(self, data: _Object) -> _Object:
        if message := self._lists["messages"].get(data["message_id"]):
            return message
        origin = {key: value for key, value in data.items() if key in _ORIGIN}
        return self._put("messages", {**origin, "role": "assistant", "text": "", "streaming": True})

    def _think(self, data: _Object) -> None:
        message = self._open(data)
        thought = {**message.get("reasoning", {}), "stage": data["stage"]}
        self._put("messages", {**message, "reasoning": thought})
        if "text" in data:
            self._thoughts.setdefault(data["message_id"], []).append(data["text"])

    def _finish(self, data: _Object) -> None:
        self._tokens.pop(data["message_id"], None)
        earlier = self._lists["messages"].get(data["message_id"], {})
        kept = {"reasoning": earlier["reasoning"]} if "reasoning" in earlier else {}
        self._put("messages", {**data, **kept})

    def _mark(self, data: _Object) -> None:
        earlier = self._lists["nodes"].get(data["task_id"], {})
        kept = {"progress": earlier["progress"]} if "progress" in earlier else {}
        self._advance("nodes", {**data, **kept})

    def _report(self, data: _Object) -> None:
        progress = self._run["progress"] = {k: v for k, v in data.items() if k != "from_task_id"}
        if node := self._lists["nodes"].get(str(data.get("from_task_id"))):
            self._put("nodes", {**node, "progress": progress})

    def _draw(self, data: _Object) -> None:
        item = {key: value for key, value in data.items() if key != "merge"}
        if data.get("merge") and (earlier := self._lists["ui"].get(data["ui_id"])):
            item = {**earlier, **item, "props": {**earlier["props"], **item["props"]}}
        self._put("ui", item)

    def _retract(self, data: _Object) -> None:
        if "message_id" in data and "replaced_by" in data:
            self._rename(data["message_id"], data["replaced_by"])
        for name in ("messages", "tools", "ui"):
            self._lists[name].pop(data.get(_LISTS[name], ""), None)
        self._tokens.pop(data.get("message_id", ""), None)
        self._thoughts.pop(data.get("message_id", ""), None)

    def _rename(self, old: str, new: str) -> None:
        def renamed(item: _Object) -> _Object:
            return {**item, "message_id": new} if item.get("message_id") == old else item

        self._lists["ui"] = {key: renamed(item) for key, item in self._lists["ui"].items()}
        if new in self._lists["messages"]:
            return
        messages = map(renamed, self._lists["messages"].values())
        self._lists["messages"] = {message["message_id"]: message for message in messages}
        for pieces in (self._tokens, self._thoughts):
            if old in pieces:
                pieces[new] = pieces.pop(old)
