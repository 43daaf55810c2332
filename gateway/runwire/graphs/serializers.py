"""Which serializer a graph's checkpoints get.

Runwire replaces the checkpointer that a graph was compiled with, but that one's serializer may be
what protects it. A serializer has two layers, and each is taken from the first that has one:

    the cipher   the graph's, that of the project's checkpointer, `LANGGRAPH_AES_KEY`, none
    the format   `checkpointer.serde`, the graph's, that of the server's checkpointer

A format that would call whatever a checkpoint names is given `revival/` to read with.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.pregel import Pregel

from runwire.errors import StartupError, missing_extra
from runwire.graphs.langgraph_private import (
    allows_json_classes,
    msgpack_allowlist,
    with_ext_hook,
)
from runwire.graphs.revival.classes import Refused
from runwire.graphs.revival.unpacking import unpack_object
from runwire.store.keyring import KeyMissing

AES_KEY = "LANGGRAPH_AES_KEY"

_Saver = TypeVar("_Saver", bound=BaseCheckpointSaver[Any])


class _Msgpack(JsonPlusSerializer):
    """LangGraph's serializer, less the JSON format that it no longer writes."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind = data[0]
        if "+" in kind:  # As in `msgpack+aes`.
            raise KeyMissing
        if kind == "json" and not allows_json_classes(self):
            raise Refused("a stored value is JSON, which can name a method to call")
        return super().loads_typed(data)


class ProjectsFormat(_Msgpack):
    """The one that `checkpointer.serde` describes."""


@dataclass(frozen=True)
class _Succeeding:
    """A graph's own format, for threads that may have been begun in the server's."""

    own: SerializerProtocol
    earlier: SerializerProtocol

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self.own.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        try:
            return self.own.loads_typed(data)
        except Exception:
            if data[0] not in ("msgpack", "null", "bytes", "bytearray"):
                raise
            return self.earlier.loads_typed(data)


@dataclass(frozen=True)
class _Lenient:
    """Reads with the first of these that can. In place of anything else it gives a blank."""

    serializers: Sequence[SerializerProtocol]

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self.serializers[0].dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        for serde in self.serializers:
            with suppress(Exception):
                return serde.loads_typed(data)
        return empty_checkpoint()


def cipher_of(saver: object) -> CipherProtocol | None:
    serde = _serializer_of(saver)
    return serde.cipher if isinstance(serde, EncryptedSerializer) else None


def writes_as_langgraph(saver: BaseCheckpointSaver[Any]) -> bool:
    """Whether its format, under any cipher, is LangGraph's own."""
    return type(_format_of(saver.serde)).dumps_typed is JsonPlusSerializer.dumps_typed


def cipher_from_environment() -> CipherProtocol | None:
    """Raises StartupError."""
    if not os.environ.get(AES_KEY):
        return None
    try:
        return EncryptedSerializer.from_pycryptodome_aes().cipher
    except ImportError as error:
        raise missing_extra("encryption", error, needed_by=AES_KEY) from None
    except ValueError as error:
        raise StartupError(str(error)) from None


def protect(
    saver: BaseCheckpointSaver[Any],
    cipher: CipherProtocol | None,
    chosen: SerializerProtocol | None = None,
) -> None:
    """Give a checkpointer a safe format or the `chosen` one, and a cipher if it lacks one."""
    for each in _with_inner_savers(saver):
        serde = each.serde
        if cipher and not isinstance(serde, EncryptedSerializer):
            serde = EncryptedSerializer(cipher, serde)
        each.serde = _with_format(serde, chosen or made_safe(_format_of(serde)))


def protect_caches(graph: Pregel[Any, Any, Any, Any]) -> None:
    """A node's cache is the graph's own, but reads its entries as a checkpointer does."""
    for each in (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))):
        cache = getattr(each, "cache", None)
        if isinstance(cache, BaseCache):
            cache.serde = _with_format(cache.serde, made_safe(_format_of(cache.serde)))


def for_graph(saver: _Saver, compiled_with: object) -> _Saver:
    """The server's checkpointer, with what the graph's own has of a cipher and a format."""
    own = _serializer_of(compiled_with)
    if own is None or _is_ordinary(own):
        return saver

    def combined(servers: SerializerProtocol) -> SerializerProtocol:
        encrypting = own if isinstance(own, EncryptedSerializer) else servers
        return _with_format(encrypting, _better_format(_format_of(own), _format_of(servers)))

    return with_serializer(saver, combined)


def for_listing(saver: _Saver, others: Iterable[object] = ()) -> _Saver:
    """A copy that finds checkpoints whatever their key, and reads what it or the `others` can."""
    theirs = [serde for serde in map(_serializer_of, others) if serde is not None]
    return with_serializer(saver, lambda serde: _Lenient([serde, *theirs]))


def with_serializer(
    saver: _Saver, change: Callable[[SerializerProtocol], SerializerProtocol]
) -> _Saver:
    """A copy on the same connection, such as LangGraph makes to apply an allow-list."""
    changed = copy(saver)
    changed.serde = change(saver.serde)
    for name, inner in vars(saver).items():
        if isinstance(inner, BaseCheckpointSaver):
            setattr(changed, name, with_serializer(inner, change))
    return changed


def made_safe(format_: SerializerProtocol) -> SerializerProtocol:
    if type(format_) is JsonPlusSerializer:
        stock = format_
        format_ = _Msgpack()
        vars(format_).update(vars(stock))
    if isinstance(format_, JsonPlusSerializer) and msgpack_allowlist(format_) is True:
        return with_ext_hook(format_, unpack_object)
    return format_


def _better_format(own: SerializerProtocol, servers: SerializerProtocol) -> SerializerProtocol:
    if isinstance(servers, ProjectsFormat) or _is_ordinary(own):
        return servers
    if isinstance(own, JsonPlusSerializer):
        return made_safe(own)
    return _Succeeding(own, servers)


def _is_ordinary(serde: SerializerProtocol) -> bool:
    """Whether it merely came with its checkpointer, as that of Redis does."""
    if not isinstance(serde, JsonPlusSerializer):
        return False
    is_stock = type(serde).__module__.startswith("langgraph.") or type(serde) is _Msgpack
    has_allowlist = msgpack_allowlist(serde) is not True or allows_json_classes(serde)
    return is_stock and not (serde.pickle_fallback or has_allowlist)


def _serializer_of(saver: object) -> SerializerProtocol | None:
    """A checkpointer that only wraps another has a serializer too, which it never uses."""
    if not isinstance(saver, BaseCheckpointSaver):
        return None
    *_, innermost = _with_inner_savers(saver)
    return innermost.serde


def _with_inner_savers(saver: BaseCheckpointSaver[Any]) -> Iterator[BaseCheckpointSaver[Any]]:
    yield saver
    for inner in vars(saver).values():
        if isinstance(inner, BaseCheckpointSaver):
            yield from _with_inner_savers(inner)


def _format_of(serde: SerializerProtocol) -> SerializerProtocol:
    return serde.serde if isinstance(serde, EncryptedSerializer) else serde


def _with_format(serde: SerializerProtocol, format_: SerializerProtocol) -> SerializerProtocol:
    if not isinstance(serde, EncryptedSerializer):
        return format_
    changed = copy(serde)
    changed.serde = format_
    return changed
