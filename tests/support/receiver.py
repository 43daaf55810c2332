"""A back end on loopback that takes webhooks."""

import asyncio
import json
from base64 import b64encode
from dataclasses import dataclass

from aiohttp import web
from standardwebhooks import Webhook

from benchmarks.ports import free_port
from tests.support.waiting import PATIENCE, Gate

SECRET = "whsec_" + b64encode(b"a key that only these tests use!").decode()


@dataclass
class Delivery:
    path: str
    headers: dict
    raw: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def verified(self):
        """The body, if the official library accepts its signature."""
        return Webhook(SECRET).verify(self.raw, self.headers)


class Receiver:
    """Its `replies` are used up first: a status, a response, a `Gate` to wait at, or a handler.

    After those it always does as `otherwise` says.
    """

    def __init__(self, *replies, otherwise=204):
        self.replies = list(replies)
        self.otherwise = otherwise
        self.deliveries = []
        self.port = free_port()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/hook"
        self.settings = {"webhook_url": self.url, "webhook_secret": SECRET}
        self._arrived = asyncio.Condition()

    async def __aenter__(self):
        app = web.Application(client_max_size=0)
        app.router.add_route("*", "/{path:.*}", self._take)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def got(self, count):
        """Wait until that many requests have come, and return the last of them."""
        await self._until(lambda: len(self.deliveries) >= count)
        return self.deliveries[count - 1]

    async def told(self, kind, **data):
        """Wait for a signed webhook of this type with these data, and return all its data."""

        def find():
            bodies = (each.verified for each in self.deliveries)
            of_kind = (body["data"] for body in bodies if body["type"] == kind)
            return next((each for each in of_kind if data.items() <= each.items()), None)

        return await self._until(find)

    async def _until(self, probe):
        try:
            async with asyncio.timeout(PATIENCE), self._arrived:
                return await self._arrived.wait_for(probe)
        except TimeoutError:
            raise AssertionError(f"gave up waiting, after {self.deliveries}") from None

    async def _take(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.deliveries.append(Delivery(request.raw_path, headers, await request.read()))
        reply = self.replies.pop(0) if self.replies else self.otherwise
        async with self._arrived:
            self._arrived.notify_all()
        if isinstance(reply, Gate):
            await reply.wait()
            reply = 204
        if isinstance(reply, int):
            return web.Response(status=reply)
        return reply if isinstance(reply, web.Response) else await reply(request)
