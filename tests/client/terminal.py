"""`runwire chat` as a real process, on a pseudo-terminal or on pipes."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress

import psutil

from tests.support.process import RUNWIRE
from tests.support.waiting import PATIENCE, eventually

CTRL_D = "\x04"

# As a shell would: make the terminal the process's own, so that Ctrl-C becomes a signal.
_LOGIN = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.login_tty(0)
os.execv(sys.argv[1], sys.argv[1:])
"""


class Chat:
    """A person at a terminal. `shown` is all that was written to it."""

    def __init__(self, url, *arguments):
        self._command = [sys.executable, "-c", _LOGIN, RUNWIRE, "chat", "--url", url, *arguments]
        self._written = bytearray()
        self._more = asyncio.Event()
        self._seen = 0

    async def __aenter__(self):
        self._keyboard, terminal = os.openpty()
        env = os.environ | {"TERM": "dumb", "COLUMNS": "500", "PYTHONWARNINGS": "error"}
        self._process = await asyncio.create_subprocess_exec(
            *self._command, stdin=terminal, stdout=terminal, stderr=terminal, env=env
        )
        self._terminal = terminal
        asyncio.get_running_loop().add_reader(self._keyboard, self._read)
        return self

    async def __aexit__(self, *_):
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()
        asyncio.get_running_loop().remove_reader(self._keyboard)
        os.close(self._keyboard)
        os.close(self._terminal)

    @property
    def shown(self):
        return self._written.decode(errors="replace").replace("\r\n", "\n")

    def press(self, keys):
        os.write(self._keyboard, keys.encode())

    async def press_ctrl_c(self):
        # Python's readline misses a signal that comes between its echo and its next wait.
        process = psutil.Process(self._process.pid)
        await eventually(lambda: process.status() == psutil.STATUS_SLEEPING, "the chat to wait")
        self.press("\x03")

    async def shows(self, *texts):
        """Return once each of `texts` has appeared, in order, after what was last awaited."""
        for text in texts:
            try:
                async with asyncio.timeout(PATIENCE):
                    while (found := self.shown.find(text, self._seen)) < 0:
                        self._more.clear()
                        await self._more.wait()
            except TimeoutError:
                raise AssertionError(f"{text!r} did not appear in:\n{self.shown}") from None
            self._seen = found + len(text)

    async def answer(self, prompt, line):
        await self.shows(prompt)
        self.press(f"{line}\r")

    async def say(self, message):
        await self.answer("> ", message)

    async def exited(self):
        return await asyncio.wait_for(self._process.wait(), PATIENCE)

    def _read(self):
        self._written += os.read(self._keyboard, 1 << 16)
        self._more.set()


async def piped(url, *arguments, lines=b"", env=None):
    """Run the command with `lines` as its input. Return its status, output and errors."""
    process = await asyncio.create_subprocess_exec(
        *(RUNWIRE, "chat", "--url", url, *arguments),
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env=os.environ | {"PYTHONWARNINGS": "error"} | (env or {}),
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(lines), PATIENCE)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return process.returncode, output.decode(), errors.decode()
