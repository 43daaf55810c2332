"""Runs the client in a real Hermes process, and is its clock, its network and its disk."""

import asyncio
import json
import platform
from contextlib import suppress
from uuid import uuid4

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from tests.support.versions import LACKING
from tests.support.waiting import eventually

needs_x86 = pytest.mark.skipif(
    platform.system() == "Linux" and platform.machine() != "x86_64",
    reason=f"{LACKING}: Hermes is published for Linux only on x86-64",
)


class App:
    """One life of the app. `disk` is a dict that outlasts it. See `host.js` for the calls."""

    def __init__(self, disk):
        self.disk = disk
        self.shown = {}
        self.deaf = False
        """Whether frames from the server are lost."""
        self._sockets = {}
        self._tasks = []

    async def launch(self, hermes, bundle, url, token):
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            hermes, "-w", stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.STDOUT, limit=1 << 24
        )
        self._reading = asyncio.create_task(self._read())
        self._type(f"void (0, eval)({json.dumps(bundle.read_text())})")
        self.do(f"launch(...{json.dumps([url, token, uuid4().hex])})")

    def do(self, code):
        self._type(f"turn(() => {code})")

    async def shows(self, **wanted):
        def is_shown():
            if self._reading.done():
                self._reading.result()
            return all(self.shown.get(key) == value for key, value in wanted.items())

        try:
            await eventually(is_shown)
        except AssertionError as error:
            raise AssertionError(f"wanted {wanted}, and it shows {self.shown}") from error

    async def kill(self):
        with suppress(ProcessLookupError):
            self._process.kill()
        for task in (self._reading, *self._tasks):
            task.cancel()
        for socket in self._sockets.values():
            socket.transport.abort()
        await asyncio.wait([self._reading, *self._tasks])
        await self._process.communicate()

    def _type(self, line):
        self._process.stdin.write(f"{line}\n".encode())

    def _answer(self, call_id, value=None):
        self._type(f"answer({call_id}, {json.dumps(value)})")

    async def _read(self):
        async for raw in self._process.stdout:
            line = raw.decode().strip()
            if line.startswith("@"):
                await self._carry_out(*json.loads(line[1:]))
            else:
                assert not line.replace(">>", "").replace("undefined", "").strip(), line

    async def _carry_out(self, call_id, name, data):
        match name:
            case "show":
                self.shown = data
            case "wait":
                self._tasks.append(asyncio.create_task(self._wait(call_id, data)))
            case "connect":
                self._tasks.append(asyncio.create_task(self._connect(call_id, data)))
            case "send":
                with suppress(WebSocketException):
                    await self._sockets[data[0]].send(data[1])
            case "close":
                if data in self._sockets:
                    self._sockets[data].transport.abort()
            case "get":
                self._answer(call_id, self.disk.get(data))
            case "set":
                self.disk[data[0]] = data[1]
                self._answer(call_id)
            case "remove":
                self.disk.pop(data, None)
                self._answer(call_id)
            case _:
                raise AssertionError(data)

    async def _wait(self, call_id, milliseconds):
        await asyncio.sleep(milliseconds / 1000)
        self._answer(call_id)

    async def _connect(self, call_id, url):
        # Android and iOS both give the server's own address as the origin.
        origin = url.replace("ws", "http", 1).removesuffix("/ws")
        with suppress(OSError, WebSocketException):
            self._sockets[call_id] = await connect(url, origin=origin, ping_interval=None)
            async for frame in self._sockets[call_id]:
                if not self.deaf:
                    self._answer(call_id, ["message", frame])
        self._answer(call_id, ["close", None])
