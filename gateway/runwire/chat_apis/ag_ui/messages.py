"""A transcript, as AG-UI's messages."""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from runwire.chat_apis.attachments import File
from runwire.chat_apis.questions import Question
from runwire.chat_apis.turns import Call, Component, Item, Text, Turn
from runwire.graphs.page_calls import result_in

Message = dict[str, Any]


def messages_of(turns: Iterable[Turn]) -> list[Message]:
    return [message for turn in turns for item in turn.items() for message in of_item(item)]


def of_item(item: Item) -> Iterator[Message]:
    match item:
        case Text(role="user"):
            yield {"id": item.id, "role": "user", "content": _content(item)}
        case Text():
            if item.thought:
                yield {"id": reasoning_id(item.id), "role": "reasoning", "content": item.thought}
            if item.text:
                yield {"id": item.id, "role": "assistant", "content": item.text}
            for number, file in enumerate(item.files):
                yield from of_item(as_component(f"{item.id}:{number}", file))
        case Component():
            props = item.props
            yield {"id": item.id, "role": "activity", "activityType": item.name, "content": props}
        case Call():
            result = item.outcome if item.has_ended else None
            yield from _exchange(item.id, item.name, item.args, result, summary=item.summary)
        case Question() if item.is_page_call:
            call = item.approval["value"]
            result = None
            if decision := item.approval.get("decision"):
                result = result_in(decision.get("value"))
                result = {"status": "cancelled"} if result is None else result
            yield from _exchange(item.id, call["name"], call["args"], result, summary=call["name"])


def reasoning_id(message_id: str) -> str:
    return f"{message_id}:reasoning"


def as_component(file_id: str, file: File) -> Component:
    """An assistant's message can hold only text."""
    return Component(file_id, "file", _part(file))


def _exchange(call_id: str, name: str, args: Any, result: Any, summary: str) -> Iterator[Message]:
    function = {"name": name, "arguments": orjson.dumps(args).decode()}
    call = {"id": call_id, "type": "function", "function": function}
    calls = [{**call, "metadata": {"summary": summary}}]
    yield {"id": f"{call_id}:call", "role": "assistant", "toolCalls": calls}
    if result is not None:
        content = result if isinstance(result, str) else orjson.dumps(result).decode()
        yield {"id": f"{call_id}:result", "role": "tool", "toolCallId": call_id, "content": content}


def _content(said: Text) -> str | list[dict[str, Any]]:
    if not said.files:
        return said.text
    text = [{"type": "text", "text": said.text}] if said.text else []
    return [*text, *map(_part, said.files)]


def _part(file: File) -> dict[str, Any]:
    kind = file.media_type.partition("/")[0]
    return {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": {"type": "url", "value": file.url, "mimeType": file.media_type},
        "metadata": {"filename": file.filename} if file.filename else {},
    }
