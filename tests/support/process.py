"""`runwire serve` as a real process."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import aiohttp

from benchmarks.ports import free_port
from tests.support.forking import Fork
from tests.support.waiting import PATIENCE, eventually

ROOT = Path(__file__).parents[2]
RUNWIRE = str(Path(sys.executable).with_name("runwire"))


class ServerProcess:
    """It can import `tests.*`, so a target may be `name=tests.some.module:graph`."""

    def __init__(self, arguments, cwd, log_path, env=None, port=None, forked=False):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.ws_url = f"ws://127.0.0.1:{self.port}/ws"
        self._arguments = ["serve", *map(str, arguments), "--port", str(self.port)]
        self._cwd = cwd
        self._env = {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1", **(env or {})}
        self._log_path = log_path
        self._forked = forked
        self._process = None

    @property
    def pid(self):
        return self._process.pid

    @property
    def log(self):
        """Standard output and error, of every start so far."""
        return self._log_path.read_text(encoding="utf-8")

    async def launch(self):
        """Start the process without waiting for it to listen."""
        env = os.environ | self._env
        self._log_path.touch()
        if self._forked:
            self._process = Fork(self._arguments, self._cwd, env, self._log_path)
            return
        with self._log_path.open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                RUNWIRE,
                *self._arguments,
                cwd=self._cwd,
                env=env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    async def start(self):
        """Start, or start again on the same port, and wait until it answers."""
        await self.launch()
        await self.healthy()

    async def healthy(self):
        async def answers():
            assert self._process.returncode is None, f"the server exited:\n{self.log}"
            try:
                async with aiohttp.request("GET", f"{self.url}/health") as response:
                    return response.ok
            except aiohttp.ClientConnectionError:
                return False

        await eventually(answers, "the server to answer")

    async def logged(self, text):
        await eventually(lambda: text in self.log, f"{text!r} in the log")

    async def exited(self):
        """Wait for the process to end, and return its status."""
        return await asyncio.wait_for(self._process.wait(), PATIENCE)

    def signal(self, number):
        if self._process and self._process.returncode is None:
            self._process.send_signal(number)

    async def stop(self):
        self.signal(signal.SIGTERM)
        return await self.exited()

    async def kill(self):
        self.signal(signal.SIGKILL)
        return await self.exited()
