"""The floor of a fan-out: aiohttp alone, which encodes each token once and sends it to all."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import orjson
import uvloop
from aiohttp import WSMsgType, web

from benchmarks.ports import free_port
from benchmarks.processes import PYTHON, serving
from benchmarks.servers import Servers, reach

_watchers: list[web.WebSocketResponse] = []


@asynccontextmanager
async def broadcaster() -> AsyncIterator[Servers]:
    """It takes `subscribe`, and `broadcast` with a `run_id`, `tokens` and `pause_ms`."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with TemporaryDirectory(prefix="runwire-benchmark-") as folder:
        async with (
            serving([PYTHON, "-m", __name__, str(port)], Path(folder), f"{url}/ready") as process,
            reach([url], [process], []) as servers,
        ):
            yield servers


async def _broadcast(run_id: str, tokens: int, pause_ms: int) -> None:
    async def send(event: str, seq: int, data: dict[str, Any]) -> None:
        frame = orjson.dumps([{"event": event, "run_id": run_id, "seq": seq, "data": data}])
        for watcher in _watchers:
            await watcher.send_frame(frame, WSMsgType.TEXT)

    message = {"message_id": str(uuid4()), "node": "answer"}
    for number in range(tokens):
        await asyncio.sleep(pause_ms / 1000)
        await send("token", number + 1, {**message, "text": f"{number} "})
    await send("done", tokens + 1, {})


async def _socket(request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(compress=False)
    await socket.prepare(request)
    async for message in socket:
        said = orjson.loads(message.data)
        await socket.send_json([{"event": "ack", "id": said["id"], "data": {}}])
        if said["command"] == "subscribe":
            _watchers.append(socket)
        else:
            await _broadcast(**said["data"])
    return socket


async def _ready(request: web.Request) -> web.Response:
    return web.Response()


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.get("/ws", _socket), web.get("/ready", _ready)])
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=loop)
