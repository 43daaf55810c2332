import asyncio

import pytest

from runwire.client import Client
from tests.client.terminal import Chat
from tests.support.waiting import PATIENCE


@pytest.fixture
def client_of(stack):
    """`await client_of(server, token=...)` gives a connected `Client`."""
    return lambda server, **options: stack.enter_async_context(Client(server.url, **options))


@pytest.fixture
def chat_with(stack):
    """`await chat_with(server, *arguments)` gives `runwire chat` on a terminal."""
    return lambda server, *arguments: stack.enter_async_context(Chat(server.url, *arguments))


class Link:
    """An `on_connection` that remembers."""

    def __init__(self):
        self.changes = []
        self._changed = asyncio.Event()

    def __call__(self, connected):
        self.changes.append(connected)
        self._changed.set()

    async def lost(self):
        async with asyncio.timeout(PATIENCE):
            while False not in self.changes:
                self._changed.clear()
                await self._changed.wait()


@pytest.fixture
def link():
    return Link()
