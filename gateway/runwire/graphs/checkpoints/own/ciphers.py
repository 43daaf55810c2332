"""What a graph's cipher does for its checkpoints.

Each row is encrypted with the key that the graph's cipher opened at start-up, so the leaves need
not be. But a factory may give a run another cipher, such as a tenant's. That one encrypts each
leaf, and the leaf is still stored once, because its digest is of what it holds.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

_PROBE = b"Is this the same key?"


@dataclass(frozen=True)
class WritingClear:
    """It reads what is encrypted too, such as a moved value that could not be decrypted."""

    serde: EncryptedSerializer

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self.serde.serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self.serde.loads_typed(data)


def have_one_key(first: CipherProtocol, second: CipherProtocol) -> bool:
    with suppress(Exception):  # Ciphers have no common way to say that a value is not theirs.
        return first is second or first.decrypt(*second.encrypt(_PROBE)) == _PROBE
    return False
