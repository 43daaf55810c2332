"""Reads a `text/event-stream` response as an EventSource does."""

import re
from dataclasses import dataclass

from tests.support.contract import strict_json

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
