"""Whether a page that only appends tokens still shows the truth.

Such a page cannot take text back. Suppose that it has drawn "Paris". If the graph then returns
"Paris [1]", under whichever id, the page is still right. If the graph returns "I can't say", or
drops the message, the page is wrong for good, and its stream must end.
"""

import orjson
import structlog

from runwire.tracing.tracer import tracer
from runwire_protocol import events

logger = structlog.get_logger()


class AppendedText:
    """The text that a page has drawn of each message. Give it a run's events from the first."""

    def __init__(self) -> None:
        self._tokens: dict[str, list[str]] = {}

    def survives(self, name: str, encoded: bytes) -> bool:
        """Take an event, and return whether the text that was drawn still holds after it."""
        if name == "token":
            token = orjson.loads(encoded)
            self._tokens.setdefault(token["message_id"], []).append(token["text"])
        elif name == "message":
            message = orjson.loads(encoded)
            return "".join(self._tokens.get(message["message_id"], ())).strip() in message["text"]
        elif name == "retract":
            retract = orjson.loads(encoded)
            drawn = self._tokens.pop(retract.get("message_id"), [])
            if "replaced_by" not in retract:
                return not "".join(drawn).strip()
            self._tokens.setdefault(retract["replaced_by"], []).extend(drawn)
        return True


def cannot_retract(run_id: str) -> bytes:
    """The data of the `error` that ends the page's stream. The run itself goes on."""
    trace_id = tracer().failed("cannot_retract")
    logger.info("stream_cannot_retract", run_id=run_id, trace_id=trace_id)
    message = "This answer has changed. Reload to see it."
    return orjson.dumps(
        events.Failure(code="worker_lost", message=message, retryable=True, trace_id=trace_id)
    )
