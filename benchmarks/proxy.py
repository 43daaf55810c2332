"""A TCP proxy on loopback that counts round trips."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

_HOST = "127.0.0.1"


@dataclass
class Proxy:
    port: int = 0
    round_trips: int = 0
    """How often a client has begun to send: first of all, or after it was sent something."""


@asynccontextmanager
async def counting_proxy(port: int) -> AsyncIterator[Proxy]:
    """Stand in front of a port. Its clients must have hung up by the end of the block."""
    proxy = Proxy()

    async def relay(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection(_HOST, port)
        last_sender = from_server

        async def copy(sender: asyncio.StreamReader, receiver: asyncio.StreamWriter) -> None:
            nonlocal last_sender
            with closing(receiver), suppress(ConnectionError):
                while (data := await sender.read(2**16)) and not receiver.is_closing():
                    if sender is from_client and last_sender is from_server:
                        proxy.round_trips += 1
                    last_sender = sender
                    receiver.write(data)
                    await receiver.drain()

        await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client))

    async with asyncio.TaskGroup() as relays:

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            relays.create_task(relay(reader, writer))

        async with await asyncio.start_server(accept, _HOST, 0) as server:
            proxy.port = server.sockets[0].getsockname()[1]
            yield proxy
