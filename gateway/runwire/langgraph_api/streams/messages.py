"""The `messages` mode: as LangGraph logged it or rebuilt from tokens, and then corrected.

LangGraph streams each message id once, and never takes one back. If a node streams "Call 555" and
a later one changes that to "Call us", its stream still says "Call 555". Runwire's `message` and
`retract` events say what the graph kept, so they give the corrections.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runwire.graphs import messages


class Correction(NamedTuple):
    """A message as it now is, in LangGraph's form. Its type is `remove` if it is gone."""

    message: dict[str, Any]
    metadata: dict[str, Any]
    addition: str | None = None
    """The new end of its text, if that is all that changed since this leg streamed it."""


Found = tuple[str, Any, Sequence[str]]
"""A part's mode, data and namespace."""


@dataclass
class _Streamed:
    ns: Sequence[str]
    metadata: dict[str, Any]
    contents: list[Any] = field(default_factory=list)


class Messages:
    """Follows one leg. `logged` says whether the run has LangGraph's own `messages` events."""

    def __init__(self, *, logged: bool) -> None:
        self._logged = logged
        self._streamed: dict[str, _Streamed] = {}
        self._replacements: set[str] = set()
        self._supplied: set[str] = set()

    def is_news(self, raw: Any, ns: Sequence[str]) -> bool:
        """Take a logged part. It is no news if a public event has already supplied its message."""
        message, metadata = raw
        if not isinstance(message, dict) or message.get("type") not in ("ai", "AIMessageChunk"):
            return True
        if message["id"] in self._supplied:
            return False
        self._note(message, metadata, ns)
        return True

    def event(self, name: str, data: dict[str, Any], values: Any) -> Found | None:
        """The part for a public event. `values` is the state that its step began with."""
        match name:
            case "token" if not self._logged:
                return self._stream(data, chunk(data["message_id"], data["text"]))
            case "reasoning" if not self._logged and data.get("text"):
                thought = {"additional_kwargs": {"reasoning_content": data["text"]}}
                return self._stream(data, chunk(data["message_id"], "") | thought)
            case "message" if data["role"] == "assistant":
                return self._finish(data, values)
            case "retract" if "message_id" in data:
                return self._retract(data)
        return None

    def _finish(self, data: dict[str, Any], values: Any) -> Found | None:
        message_id = data["message_id"]
        text = data["text"]
        streamed = self._streamed.get(message_id)
        before = "".join(map(_text, streamed.contents)) if streamed else ""
        if before:
            changed = before != text
        else:
            changed = not streamed and _is_rewrite_of_earlier(data, values)
        if changed:
            return self._rewrite(data, before)
        if self._logged:
            # LangGraph does not stream a message that a node returns as a dict or a tuple.
            if streamed or message_id not in self._replacements:
                return None
            self._supplied.add(message_id)
        last = chunk(message_id, text.removeprefix(before)) | _ending(data)
        return self._stream(data, last | {"chunk_position": "last"})

    def _rewrite(self, data: dict[str, Any], before: str) -> Found:
        message_id = data["message_id"]
        text = data["text"]
        streamed = self._streamed.setdefault(message_id, _Streamed(*_origin(data)))
        streamed.contents = [text]
        whole = {"type": "ai", "id": message_id, "content": text, "tool_calls": []}
        addition = text.removeprefix(before) if before and text.startswith(before) else None
        correction = Correction(whole | _ending(data), streamed.metadata, addition)
        return "correction", correction, streamed.ns

    def _retract(self, data: dict[str, Any]) -> Found:
        message_id = data["message_id"]
        if "replaced_by" in data:
            self._replacements.add(data["replaced_by"])
        self._supplied.discard(message_id)
        # Clients filter on `langgraph_node`, so it is there even for an earlier leg's message.
        streamed = self._streamed.pop(message_id, None) or _Streamed((), {"langgraph_node": ""})
        return "correction", Correction(removal(message_id), streamed.metadata), streamed.ns

    def _stream(self, data: Mapping[str, Any], piece: dict[str, Any]) -> Found:
        ns, metadata = _origin(data)
        self._note(piece, metadata, ns)
        return "messages", [piece, metadata], ns

    def _note(self, message: dict[str, Any], metadata: dict[str, Any], ns: Sequence[str]) -> None:
        if message["id"] not in self._streamed:
            self._streamed[message["id"]] = _Streamed(ns, metadata)
        self._streamed[message["id"]].contents.append(message["content"])


def removal(message_id: str) -> dict[str, Any]:
    return {"type": "remove", "id": message_id, "content": ""}


def _is_rewrite_of_earlier(data: Mapping[str, Any], values: Any) -> bool:
    return any(
        entry.get("id") == data["message_id"] and _text(entry.get("content")) != data["text"]
        for entry in messages.entries(values)
        if isinstance(entry, dict)
    )


def _origin(data: Mapping[str, Any]) -> tuple[Sequence[str], dict[str, Any]]:
    return data.get("ns", ()), {"langgraph_node": data["node"]}


def chunk(message_id: str, text: str) -> dict[str, Any]:
    return {
        "type": "AIMessageChunk",
        "id": message_id,
        "content": text,
        "additional_kwargs": {},
        "response_metadata": {},
        "tool_calls": [],
        "tool_call_chunks": [],
    }


def _ending(data: Mapping[str, Any]) -> dict[str, Any]:
    """How a message ended, in LangChain's fields."""
    usage = dict(data.get("usage", {}))
    if "cached_tokens" in usage:
        usage["input_token_details"] = {"cache_read": usage.pop("cached_tokens")}
    if "reasoning_tokens" in usage:
        usage["output_token_details"] = {"reasoning": usage.pop("reasoning_tokens")}
    reason = {"finish_reason": data["finish_reason"]} if "finish_reason" in data else {}
    return {"usage_metadata": usage or None, "response_metadata": reason}


def _text(content: Any) -> str:
    match content:
        case str():
            return content
        case list():
            return "".join(map(_text, content))
        case {"type": "text", "text": str(text)}:
            return text
    return ""
