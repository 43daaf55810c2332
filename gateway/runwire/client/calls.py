"""Commands that await their reply, and which of them may be sent again. No I/O."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from runwire_protocol import Refusal
from runwire_protocol.errors import Nack

# Every other command reads, or names a run or an approval, so the server knows it for a repeat.
# These would apply their change twice, or delete a thread that has been started anew.
UNSAFE_TO_REPEAT = frozenset({"update_state", "delete_thread"})

OnAck = Callable[[Any], None]
Traceparent = Callable[[], str | None]

_ids = itertools.count(1)


class OutcomeUnknown(ConnectionError):
    """The socket was lost after a command that is not safe to send again. It may have applied."""


@dataclass
class Call:
    """One command, on its way. `reply` gets the result or the reason why there is none."""

    id: int
    name: str
    encoded: bytes
    on_ack: OnAck | None
    reply: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    sent: bool = False

    @classmethod
    def of(
        cls,
        name: str,
        data: Mapping[str, Any],
        on_ack: OnAck | None = None,
        traceparent: str | None = None,
    ) -> "Call":
        """Encode a command under a new id, or raise `invalid`."""
        call_id = next(_ids)
        trace = {"traceparent": traceparent} if traceparent else {}
        try:
            encoded = orjson.dumps({"id": call_id, "command": name, "data": data, **trace})
        except orjson.JSONEncodeError as error:
            raise Refusal("invalid", f"{name} cannot be sent as JSON: {error}") from None
        return cls(call_id, name, encoded, on_ack)

    def again(self) -> "Call":
        """Return the same command, not yet sent."""
        return Call(self.id, self.name, self.encoded, self.on_ack)

    def acknowledge(self, result: Any) -> None:
        if self.on_ack:
            self.on_ack(result)
        self.reply.set_result(result)

    def refuse_size(self, limit: str) -> None:
        message = f"{self.name} takes {len(self.encoded):,} bytes, more than {limit}"
        self.reply.set_exception(Refusal("invalid", message))


def give_up_on_unrepeatable(calls: list[Call], *, too_large: bool) -> None:
    """Fail the unanswered calls of a lost socket that must not go to the next one."""
    sent = sorted((call for call in calls if call.sent), key=lambda call: len(call.encoded))
    if too_large and sent:
        # Only a proxy with a limit of its own gets here, and it doesn't say which one it meant.
        sent.pop().refuse_size("the connection carries")
    for call in sent:
        if call.name in UNSAFE_TO_REPEAT:
            lost = f"the socket was lost before {call.name} was acknowledged"
            call.reply.set_exception(OutcomeUnknown(f"{lost}: it may have taken effect"))


def as_refusal(nack: Nack) -> Refusal:
    """Return a `nack` as the exception to raise."""
    return Refusal(nack["code"], nack["message"], nack.get("fields"))
