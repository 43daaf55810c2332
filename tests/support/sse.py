"""Reads a `text/event-stream` response as an EventSource does."""

import asyncio
import re
from dataclasses import dataclass

from tests.support.contract import strict_json
from tests.support.waiting import PATIENCE

ACCEPT = {"Accept": "text/event-stream"}


@dataclass(frozen=True)
class SseMessage:
    """`id` is the last one seen so far: what a browser would send as `Last-Event-ID`."""

    event: str
    id: str | None
    text: str

    @property
    def data(self):
        return strict_json(self.text)


async def sse_messages(response):
    """Yield each message until the server ends the stream."""
    assert response.status == 200, f"{response.status}: {await response.text()}"
    assert response.content_type == "text/event-stream"
    event, last_id, data = "message", None, []
    while raw := await response.content.readline(max_line_length=1 << 28):
        # A lone CR ends a line too, so text that smuggles one in must show up as a fault.
        for line in re.split(r"\r\n|\r|\n", raw.decode())[:-1]:
            name, _, value = line.partition(":")
            value = value.removeprefix(" ")
            if not line:
                if data:
                    yield SseMessage(event, last_id, "\n".join(data))
                event, data = "message", []
            elif name == "event":
                event = value
            elif name == "id":
                last_id = value
            elif name == "data":
                data.append(value)


class EventStream:
    """One open stream, for a test that reads it step by step. `seen` is all that was read."""

    def __init__(self, response):
        self.response = response
        self.seen = []
        self._messages = sse_messages(response)

    async def until(self, wanted):
        """Read on to the first message that has this event name, or passes this test."""
        async with asyncio.timeout(PATIENCE):
            async for message in self._messages:
                self.seen.append(message)
                if wanted(message) if callable(wanted) else message.event == wanted:
                    return message
        raise AssertionError(f"the stream ended before {wanted}: {self.seen[-5:]}")

    async def rest(self):
        """Read until the server ends the stream, and return all that it said."""
        async with asyncio.timeout(PATIENCE):
            self.seen += [message async for message in self._messages]
        return self.seen

    async def aclose(self):
        await self._messages.aclose()
        self.response.close()
