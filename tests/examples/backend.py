"""A Runwire process with auth on, as a test of an example steers it."""

import time

import jwt

from tests.recovery.hold_points import HoldPoints

SECRET = "the secret that signs the tokens of these tests"
ANY_THREAD = "any"
"""The points are kept under this, since a page makes up its own thread's id."""


class Backend:
    """`token` has no scopes. The points are those of `agent.py`, and outlive a kill."""

    def __init__(self, process, folder):
        self.process = process
        self.url = process.url
        self.token = jwt.encode({"sub": "ada", "exp": time.time() + 3600}, SECRET)
        self._points = HoldPoints(folder)

    def hold(self, point):
        self._points.hold(ANY_THREAD, point)

    def release(self, point):
        self._points.release(ANY_THREAD, point)

    async def reached(self, point, times=1):
        await self._points.reached(ANY_THREAD, point, times)

    def count(self, point):
        """How often it was passed. For `refunded`, that is the tool's executions."""
        return self._points.count(ANY_THREAD, point)

    async def kill(self):
        await self.process.kill()

    async def start(self):
        """Start again, on the same port and database."""
        await self.process.start()
