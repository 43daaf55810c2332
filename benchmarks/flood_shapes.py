"""The costliest requests that were found, each as large as the default limits allow."""

import base64
import random
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, Protocol

import orjson

from runwire.settings import Settings
from runwire_protocol import limits

_BYTES = Settings.model_fields["max_command_bytes"].default - 2000
_VALUES = Settings.model_fields["max_command_values"].default - 100
_PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


class Sender(Protocol):
    async def command(self, name: str, *members: bytes, **data: Any) -> Any:
        """Send a command on a socket, with these encoded members in its data too."""

    async def many(self, count: int, name: str, **data: Any) -> None:
        """Send a command many times over before any is answered."""

    async def refused(self, name: str, *members: bytes, **data: Any) -> None: ...

    async def request(self, method: str, path: str, *members: bytes, **body: Any) -> None: ...

    async def approval(self) -> str:
        """The id of a new one, which takes a table."""

    async def once(self, make: Callable[["Sender"], Awaitable[Any]]) -> Any:
        """The result of this sender's first call of `make`, once its run has ended."""

    async def as_stranger(self, text: bytes) -> None: ...


Shape = Callable[[Sender], Awaitable[Any]]


def _member(name: str, make: Callable[[], Any]) -> Callable[[], bytes]:
    return cache(lambda: orjson.dumps({name: make()})[1:-1])


def _text(size: int) -> str:
    """Escapes are slow to read and write, and an emoji makes each character take four bytes."""
    return "😀" + 'a"\\\n' * (size // 7 - 1)


def _photo() -> list[dict[str, str]]:
    data = base64.b64encode(random.Random(1).randbytes(_BYTES * 3 // 4)).decode()
    return [{"type": "image", "base64": data, "mime_type": "image/jpeg"}]


def _history() -> list[dict[str, Any]]:
    """The most messages, with the most blocks and tool calls, and text in the rest of the bytes."""
    text = [{"type": "text", "text": _text(_BYTES // limits.MAX_MESSAGES - 250)}]
    arguments = orjson.dumps({"rows": [[[number]] for number in range(4)]}).decode()
    messages: list[dict[str, Any]] = []
    for turn in range(limits.MAX_MESSAGES // 2):
        call = {"id": f"c{turn}", "function": {"name": "find", "arguments": arguments}}
        messages.append({"id": f"a{turn}", "role": "ai", "content": text, "tool_calls": [call]})
        messages.append({"id": f"h{turn}", "role": "user", "content": [*text, _PICTURE]})
    return messages


def _nest(values: int) -> list[Any]:
    """Every value is an object, 90 deep, around an integer that JavaScript would round."""
    chain: Any = 2**60
    for _ in range(89):
        chain = {"k" * 30: chain}
    return [chain] * (values // 90)


def _table() -> list[dict[str, Any]]:
    return [{"name": f"row {n}", "amount": n / 7} for n in range(_VALUES // 3)]


def _metadata() -> dict[str, str]:
    size = limits.MAX_METADATA_BYTES // limits.MAX_ITEMS - 14
    return {f"key{number}": "x" * size for number in range(limits.MAX_ITEMS - 10)}


_PHOTO = _member("message", _photo)
_TEXT = _member("message", lambda: _text(_BYTES))
_HISTORY = _member("input", lambda: {"messages": _history()})
_NEST = _member("input", lambda: {"messages": ["Hi"], "data": _nest(_VALUES)})
_NEST_IN_MESSAGE = _member(
    "message",
    lambda: [
        {
            "type": "image",
            "base64": "AAAA",
            "mime_type": "image/png",
            "extras": {"a": _nest(_VALUES)},
        }
    ],
)
_TABLE = _member("input", lambda: {"messages": ["Hi"], "table": _table()})
_METADATA = _member("metadata", _metadata)
_CONTEXT = _member("context", lambda: {f"c{n}": _text(8000) for n in range(limits.MAX_ITEMS)})
_EDIT = _member("values", lambda: {"messages": _history()})
_ITEM = _member("value", lambda: {"data": _nest(_VALUES)})
_ANSWER = cache(lambda: orjson.dumps(_table()))
_EMPTIES = _member("metadata", lambda: {"a": [{}] * (_BYTES // 3)})
_ESCAPES = _member("metadata", lambda: {"a": "\\" * (_BYTES // 2 - _VALUES), "b": [0] * _VALUES})
_KEYS = cache(lambda: orjson.dumps({f"{n:035}": 0 for n in range(_VALUES)})[1:-1])


async def _brief_turn(sender: Sender) -> Any:
    return await sender.command("start", graph="reader", message="Hi")


async def _photo_turn(sender: Sender) -> Any:
    return await sender.command("start", _PHOTO(), graph="reader")


async def _edit(sender: Sender) -> None:
    thread_id = (await sender.once(_brief_turn))["thread_id"]
    await sender.command("update_state", _EDIT(), thread_id=thread_id)


async def _answer(sender: Sender) -> None:
    approval_id = (await sender.approval()).encode()
    await sender.command("resume", b'"answers":{"%b":%b}' % (approval_id, _ANSWER()))


async def _read_again(sender: Sender) -> None:
    await sender.command("get_state", thread_id=(await sender.once(_photo_turn))["thread_id"])


async def _refusals(sender: Sender) -> None:
    for members in (_EMPTIES(), _ESCAPES(), _KEYS()):
        await sender.refused("start", members, graph="reader", message="Hi")


def _start(*members: Callable[[], bytes], **data: Any) -> Shape:
    return lambda sender: sender.command(
        "start", *(each() for each in members), graph="reader", **data
    )


SHAPES: dict[str, Shape] = {
    "photo": _photo_turn,
    "escapes": _start(_TEXT),
    "history": _start(_HISTORY),
    "nesting": _start(_NEST),
    "nesting in a message": _start(_NEST_IN_MESSAGE),
    "table": _start(_TABLE),
    "context and metadata": _start(_CONTEXT, _METADATA, message="Hi"),
    "state edit": _edit,
    "answer": _answer,
    "LangGraph run": lambda sender: sender.request(
        "POST", "/runs/stream", _HISTORY(), assistant_id="reader", stream_mode=["values"]
    ),
    "store item": lambda sender: sender.request(
        "PUT", "/store/items", _ITEM(), namespace=["a"], key="k"
    ),
    "reading a photo back": _read_again,
    "small starts": lambda sender: sender.many(100, "start", graph="reader", message="Hi"),
    "refused": _refusals,
    "stranger": lambda sender: sender.as_stranger(b"{%b}" % _EMPTIES()),
}
