"""Taking a stored value apart without reviving it, since its classes may be gone or changed.

LangGraph's msgpack has lists and dicts on the outside, and each object as an extension type. Only
the outside is unpacked, which is all that `Parts` needs to store each message once:

    {"messages": [_Packed(5, b"…"), _Packed(5, b"…")]}

What is in another format, or under a cipher that is not at hand, stays `Serialized` as a whole.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.types import Send

from runwire.graphs.checkpoints.moving.stock_reading import Serialized
from runwire.graphs.langgraph_private import DeltaSnapshot

_SEND = [Send.__module__, Send.__name__]
_SEND_BEGINS = ormsgpack.packb([*_SEND, None])[:-1]


class _Packed:
    def __init__(self, code: int, data: bytes) -> None:
        self.code = code
        self.data = data


@dataclass(frozen=True)
class OuterLayer:
    """A serializer that gives back the bytes that the graph's own wrote, less their cipher."""

    cipher: CipherProtocol | None
    is_langgraphs: bool
    """Whether `msgpack` means to the graph's serializer what it does to LangGraph's."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, _, cipher_name = data[0].partition("+")
        if kind == "msgpack" and self.is_langgraphs and (self.cipher or not cipher_name):
            # Ciphers have no common way to say that a value is not theirs.
            with suppress(Exception):
                clear = data[1]
                if self.cipher and cipher_name:
                    clear = self.cipher.decrypt(cipher_name, clear)
                value = _unpack(clear)
                if _pack(value) == clear:
                    return value
        return Serialized(*data)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return obj if isinstance(obj, Serialized) else ("msgpack", _pack(obj))


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_from_extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _pack(value: object) -> bytes:
    return ormsgpack.packb(value, default=_to_extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _from_extension(code: int, data: bytes) -> object:
    """A snapshot and a `Send` are opened, because either may hold the whole conversation."""
    if code == jsonplus.EXT_DELTA_SNAPSHOT:
        return DeltaSnapshot(_unpack(data))
    if code == jsonplus.EXT_CONSTRUCTOR_POS_ARGS and data.startswith(_SEND_BEGINS):
        node, argument, *timeout = _unpack(data)[2]
        if not timeout:
            return Send(node, argument)
    return _Packed(code, data)


def _to_extension(value: Any) -> ormsgpack.Ext:
    if type(value) is _Packed:
        return ormsgpack.Ext(value.code, value.data)
    if type(value) is Send:
        arguments = [*_SEND, [value.node, value.arg]]
        return ormsgpack.Ext(jsonplus.EXT_CONSTRUCTOR_POS_ARGS, _pack(arguments))
    return ormsgpack.Ext(jsonplus.EXT_DELTA_SNAPSHOT, _pack(value.value))
