"""A TCP proxy on loopback that fails as networks do."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from tests.support.waiting import PATIENCE


@dataclass(eq=False)
class _Link:
    writers: list
    silent: bool = False

    def cut(self):
        for writer in self.writers:
            writer.transport.abort()


class Proxy:
    """Faults hit the connections that are open. New ones work, unless `refusing` is set."""

    def __init__(self, target_port):
        self.target_port = target_port
        self.refusing = False
        self.connections = 0
        self._allowance = None
        self._links = {}
        self._accepted = asyncio.Condition()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.ws_url = f"ws://127.0.0.1:{self.port}/ws"
        return self

    async def __aexit__(self, *_):
        self.refusing = True
        self._listener.close()
        self.cut()
        await asyncio.gather(*self._links.values())
        await self._listener.wait_closed()

    def cut(self):
        """Drop every connection, so that both ends notice."""
        for link in self._links:
            link.cut()

    def cut_after(self, size):
        """Let `size` more bytes through to clients, then cut, even in the middle of a frame."""
        self._allowance = size

    def black_hole(self):
        """Swallow whatever either end sends, its closing included, so that neither is told."""
        for link in self._links:
            link.silent = True

    async def accepted(self, count):
        """Return once that many connections have come in all."""
        async with asyncio.timeout(PATIENCE), self._accepted:
            await self._accepted.wait_for(lambda: self.connections >= count)

    async def _relay(self, from_client, to_client):
        link = _Link([to_client])
        self._links[link] = asyncio.current_task()
        async with self._accepted:
            self.connections += 1
            self._accepted.notify_all()
        try:
            with suppress(OSError):
                if not self.refusing:
                    target = ("127.0.0.1", self.target_port)
                    from_server, to_server = await asyncio.open_connection(*target)
                    link.writers.append(to_server)
                    await asyncio.gather(
                        self._pump(link, from_client, to_server, metered=False),
                        self._pump(link, from_server, to_client, metered=True),
                    )
        finally:
            link.cut()
            del self._links[link]

    async def _pump(self, link, reader, writer, *, metered):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                if link.silent:
                    continue
                if metered and self._allowance is not None:
                    data = data[: self._allowance]
                    self._allowance -= len(data)
                writer.write(data)
                await writer.drain()
                if metered and self._allowance == 0:
                    self._allowance = None
                    self.cut()
        if not link.silent:
            writer.close()
