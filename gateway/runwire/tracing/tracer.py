"""What the rest of the server calls. Until `start_up.py` installs another tracer, it does nothing.

Pass ids, and names from the server's or the graph's code. Never pass what a person or a model said.
"""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from langchain_core.callbacks import BaseCallbackHandler

from runwire.graphs.execution.runner import ClaimedLeg


class Tracer:
    """There is one for the process, as there is one OpenTelemetry provider."""

    is_on = False

    def continuing(self, headers: Mapping[str, str]) -> AbstractContextManager[object]:
        """Spans that begin in the block join the trace that a request's headers name."""
        return nullcontext()

    def request(self, method: str, route: str) -> AbstractContextManager[object]:
        """The span of an HTTP request. Call `replied` before the block ends."""
        return nullcontext()

    def command(self, name: str, traceparent: object = None) -> AbstractContextManager[object]:
        """The span of a command. `traceparent` is as it was sent, and is ignored unless valid."""
        return nullcontext()

    def leg(self, claimed: ClaimedLeg) -> AbstractContextManager[Sequence[BaseCallbackHandler]]:
        """The span of a leg, in its run's trace. It gives the handlers that trace the graph."""
        return nullcontext(())

    def carrier(self) -> dict[str, str]:
        """The current span as W3C headers, to store with work that any server may take up."""
        return {}

    def note(self, **facts: str) -> None:
        """Give the current span these attributes."""

    def replied(self, status: int) -> None:
        """Give the current span an HTTP status."""

    def failed(self, kind: str) -> str:
        """Mark the current span as failed. Return the `trace_id` for the log and the client."""
        return secrets.token_hex(16)

    async def flush(self) -> None:
        """Send the spans that have ended, unless the collector is slow to take them."""


_installed = Tracer()


def tracer() -> Tracer:
    return _installed


def install(chosen: Tracer) -> None:
    global _installed
    _installed = chosen
