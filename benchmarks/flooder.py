"""The user who floods, in a process of their own, so that they don't delay the one who measures.

`python -m benchmarks.flooder URL TOKEN SHAPE` prints a line when it is ready, and one for each
request that was answered as it should be. It goes on until it is killed.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
import orjson
import uvloop

from benchmarks.flood_shapes import SHAPES, Sender
from benchmarks.workloads import WrongResult

CONNECTIONS = 4
_TOO_MUCH = ("rate_limited", "limit_exceeded")


def _encoded(members: tuple[bytes, ...], more: dict[str, Any]) -> bytes:
    return b"{%b}" % b",".join(filter(None, [orjson.dumps(more)[1:-1], *members]))


class _Connection:
    """Sends its next request as soon as the last is answered, without waiting for any run."""

    def __init__(
        self, http: aiohttp.ClientSession, socket: aiohttp.ClientWebSocketResponse[bool], url: str
    ) -> None:
        self._http = http
        self._socket = socket
        self._url = url
        self._made: Any = None
        self._unread: deque[dict[str, Any]] = deque()

    async def command(self, name: str, *members: bytes, **data: Any) -> Any:
        reply = await self._ask(name, _encoded(members, data))
        if reply["event"] != "ack":
            raise WrongResult(f"{name} was refused: {reply['data']}")
        return reply["data"]

    async def many(self, count: int, name: str, **data: Any) -> None:
        for _ in range(count):
            await self._socket.send_json({"id": 1, "command": name, "data": data})
        for _ in range(count):
            reply = await self._next("ack", "nack")
            if reply["data"].get("code") not in (None, *_TOO_MUCH):
                raise WrongResult(f"{name} was refused: {reply['data']}")

    async def refused(self, name: str, *members: bytes, **data: Any) -> None:
        reply = await self._ask(name, _encoded(members, data))
        if reply["data"].get("code") != "invalid":
            raise WrongResult(f"{name} was not refused as invalid: {reply['data']}")

    async def request(self, method: str, path: str, *members: bytes, **body: Any) -> None:
        payload = aiohttp.BytesPayload(_encoded(members, body), content_type="application/json")
        url = f"{self._url}/langgraph{path}"
        async with self._http.request(method, url, data=payload) as response:
            answer = await response.read()
        if not response.ok or b"event: error" in answer:
            raise WrongResult(f"{path} failed: {answer[-300:]!r}")

    async def approval(self) -> str:
        await self.command("start", graph="asker", message="Hi")
        return str((await self._next("interrupt"))["data"]["approval_id"])

    async def once(self, make: Callable[[Sender], Awaitable[Any]]) -> Any:
        if self._made is None:
            self._made = await make(self)
            await self._next("done")
        return self._made

    async def as_stranger(self, text: bytes) -> None:
        async with aiohttp.ClientSession() as http, http.ws_connect(f"{self._url}/ws") as socket:
            await socket.receive()
            await socket.send_frame(text, aiohttp.WSMsgType.TEXT)
            if "unauthenticated" not in await socket.receive_str():
                raise WrongResult("a stranger was not refused")

    async def _ask(self, name: str, data: bytes) -> dict[str, Any]:
        text = b'{"id":1,"command":"%b","data":%b}' % (name.encode(), data)
        while True:
            await self._socket.send_frame(text, aiohttp.WSMsgType.TEXT)
            reply = await self._next("ack", "nack")
            if reply["data"].get("code") not in _TOO_MUCH:
                return reply

    async def _next(self, *events: str) -> dict[str, Any]:
        while True:
            if not self._unread:
                self._unread += orjson.loads(await self._socket.receive_str())
            envelope = self._unread.popleft()
            if envelope["event"] == "error":
                raise WrongResult(f"a run failed: {envelope['data']}")
            if envelope["event"] in events:
                return envelope


async def flood(url: str, token: str, shape: str) -> None:
    async def send() -> None:
        async with http.ws_connect(f"{url}/ws", max_msg_size=0) as socket:
            connection = _Connection(http, socket, url)
            while True:
                await SHAPES[shape](connection)
                print("answered", flush=True)

    print("ready", flush=True)
    headers = {"Authorization": f"Bearer {token}"}
    async with aiohttp.ClientSession(headers=headers) as http, asyncio.TaskGroup() as group:
        for _ in range(CONNECTIONS):
            group.create_task(send())


if __name__ == "__main__":
    uvloop.run(flood(*sys.argv[1:]))
