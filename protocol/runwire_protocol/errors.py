"""Why a command is refused."""

from collections.abc import Mapping
from itertools import islice
from typing import Literal, NotRequired

from typing_extensions import TypedDict

ErrorCode = Literal[
    "invalid",
    "unknown_command",
    "unauthenticated",
    "forbidden",
    "not_found",
    "thread_busy",
    "conflict",
    "already_decided",
    "approval_expired",
    "invalid_answer",
    "rate_limited",
    "limit_exceeded",
    "internal",
    "unavailable",
]

HTTP_STATUS: Mapping[ErrorCode, int] = {
    "invalid": 400,
    "unknown_command": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "thread_busy": 409,
    "conflict": 409,
    "already_decided": 409,
    "approval_expired": 409,
    "invalid_answer": 422,
    "rate_limited": 429,
    "limit_exceeded": 429,
    "internal": 500,
    "unavailable": 503,
}

_RETRYABLE: frozenset[ErrorCode] = frozenset({"rate_limited", "unavailable"})
_MAX_MESSAGE_CHARS = 2000
_MAX_FIELDS = 100


class Nack(TypedDict):
    """A command was refused, and changed nothing."""

    code: ErrorCode
    message: str
    retryable: bool
    fields: NotRequired[dict[str, str]]


class Refusal(Exception):
    """A `nack` as an exception: the server raises it to refuse, the client when refused.

    `fields` maps each field at fault in an answer to what is wrong with it. Both it and the
    message are cut short, since they may quote what was sent.
    """

    def __init__(self, code: ErrorCode, message: str, fields: Mapping[str, str] | None = None):
        message = message[:_MAX_MESSAGE_CHARS]
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.fields = dict(islice((fields or {}).items(), _MAX_FIELDS))

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def retryable(self) -> bool:
        """Whether the same command may succeed if it is simply sent again later."""
        return self.code in _RETRYABLE

    def nack(self) -> Nack:
        nack = Nack(code=self.code, message=self.message, retryable=self.retryable)
        if self.fields:
            nack["fields"] = self.fields
        return nack
