"""Storing each piece of a graph's state once, however many checkpoints hold it.

A checkpoint has the whole state, so a long conversation would be stored over and over. Here a value
becomes a tree of nodes. A node that is not tiny is stored by itself, as a part, and its parent has
only its digest. Two turns of a chat, with 16 messages to a slice:

    joined [ a1, list [ m17, m18 ] ]               a1 is the part list [ m1 … m16 ]
    joined [ a1, list [ m17, m18, m19, m20 ] ]     only m19 and m20 are new

A digest depends on nothing but content. So branches, subgraphs and pending writes share their
parts, and a message that is edited in place is simply a new one.

The graph's serializer writes the leaves. To spare it 2,000 messages at each step, a slice is first
given a fingerprint, which costs a tenth as much and shows whether it is one that is known.
"""

import marshal
import pickle
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from hashlib import sha256
from typing import Any

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.types import Overwrite, Send

from runwire.graphs.checkpoints.own.recent import Revived
from runwire.graphs.langgraph_private import DeltaSnapshot
from runwire.store.bulk import Row
from runwire.store.keyring import Keyring
from runwire.store.states import as_refs

Node = str | list[Any]
"""The digest of a part, or one of the kinds below and what that kind holds."""

# These numbers are stored.
_LEAF = 0  # The serializer's type and bytes.
_LIST = 1  # A node for each item.
_JOINED = 2  # A node for each slice.
_DICT = 3  # The node of a list of its keys and values.
_SEND = 4  # The node of the argument, and the target's name.
_OVERWRITE = 5  # The node of the value.
_SNAPSHOT = 6  # The same, for a `DeltaChannel`.

_SLICE = 16
_TINY_BYTES = 160
"""Less than any message object. A smaller part would cost more as a row than it could save."""
# Plain data is left as one leaf up to these sizes. Split further, a table would take a row a cell.
_SMALL_BYTES = 400
_ITEM_BYTES = 64 * 1024
_LONG_SLICE_BYTES = 1 << 20
_MAX_DEPTH = 8
_DIGEST_CHARS = 22


class Parts:
    """Splits and joins the values of one thread. It remembers which parts the database has."""

    def __init__(
        self,
        thread_id: str,
        serde: SerializerProtocol,
        keyring: Keyring,
        key_id: str | None,
        cipher: CipherProtocol | None = None,
    ) -> None:
        """`cipher` encrypts each leaf: see `ciphers.py`."""
        self._new: list[Row] = []
        self.thread_id = thread_id
        self._serde = serde
        self._keyring = keyring
        self._key_id = key_id
        self._cipher = cipher
        self._stored: set[str] = set()
        self._slices: dict[bytes, Node] = {}
        """By fingerprint."""
        self.newly_revived: dict[str, Revived] | None = None
        """If set, `join` adds the slices of messages that it revives."""

    def using(self, serde: SerializerProtocol) -> "Parts":
        """With the same memory. LangGraph may give each subgraph its own list of classes."""
        other = copy(self)
        other._serde = serde
        return other

    def take_new(self) -> list[Row]:
        """The caller must store these, no later than the nodes that name them."""
        taken = [*self._new]
        del self._new[: len(taken)]  # A thread may be adding more.
        return taken

    def split(self, value: Any, depth: int = 0) -> Node:
        kind = type(value)
        if depth > _MAX_DEPTH or (kind in (list, dict) and _is_small(value)):
            return self._leaf(value)
        if kind is list:
            return self._list(value, depth + 1)
        if kind is dict and all(type(key) is str for key in value):
            return [_DICT, self._pairs(value, depth + 1)]
        if kind is Send and getattr(value, "timeout", None) is None:
            return [_SEND, self.split(value.arg, depth + 1), value.node]
        if kind is Overwrite:
            return [_OVERWRITE, self.split(value.value, depth + 1)]
        if kind is DeltaSnapshot:
            return [_SNAPSHOT, self.split(value.value, depth + 1)]
        return self._leaf(value)

    def join(
        self, node: Node, parts: Mapping[str, bytes | Revived], *, in_slice: bool = False
    ) -> Any:
        """`parts` has all that the node names, as they are stored or else revived."""
        if isinstance(node, str):
            body = parts[node]
            self._stored.add(node)
            if isinstance(body, Revived):
                self._slices[body.fingerprint] = node
                return body.messages()
            node = self.decoded(body)
        kind = node[0]
        if kind == _LEAF:
            return self._serde.loads_typed((node[1], node[2]))
        if kind == _LIST:
            return [self.join(each, parts, in_slice=in_slice) for each in node[1:]]
        if kind == _JOINED:
            return self._join_slices(node[1:], parts, in_slice)
        inner = self.join(node[1], parts, in_slice=in_slice)
        if kind == _SEND:
            return Send(node[2], inner)
        if kind == _DICT:
            return dict(inner)
        return Overwrite(inner) if kind == _OVERWRITE else DeltaSnapshot(inner)

    def row(self, content: Any, nodes: Sequence[Node]) -> dict[str, Any]:
        """The columns that all three tables have, for content that holds these nodes."""
        return self._row(ormsgpack.packb(content, option=ormsgpack.OPT_NON_STR_KEYS), nodes)

    def decoded(self, body: bytes) -> Any:
        return ormsgpack.unpackb(self._keyring.decrypt(body), option=ormsgpack.OPT_NON_STR_KEYS)

    def revived(self, serialized: tuple[str, bytes]) -> Any:
        return self._serde.loads_typed((serialized[0], serialized[1]))

    def inline(self, value: Any) -> list[Any]:
        """A leaf that names no part."""
        return [_LEAF, *self._serde.dumps_typed(value)]

    def _row(self, packed: bytes, nodes: Sequence[Node]) -> dict[str, Any]:
        return {
            "thread_id": self.thread_id,
            "refs": as_refs({*digests_in(nodes)}),
            "body": self._keyring.encrypt(self._key_id, packed),
        }

    def _leaf(self, value: Any) -> Node:
        return self._part_unless_tiny(self.inline(value))

    def _pairs(self, value: dict[str, Any], depth: int) -> Node:
        """One with few keys may be a state, whose values other checkpoints hold too."""
        if len(value) > _SLICE:
            return self._list([[*pair] for pair in value.items()], depth)
        pairs = ([_LIST, self._leaf(key), self.split(each, depth)] for key, each in value.items())
        return self._part_unless_tiny([_LIST, *pairs])

    def _item(self, item: Any, depth: int) -> Node:
        is_whole = type(item) in (list, dict) and _is_plain(item, _ITEM_BYTES)
        return self._leaf(item) if is_whole else self.split(item, depth)

    def _list(self, items: list[Any], depth: int) -> Node:
        if len(items) <= _SLICE:
            return self._part_unless_tiny([_LIST, *(self._item(each, depth) for each in items)])
        length = _SLICE
        while length * _SLICE < len(items):
            length *= _SLICE
        *full, last = (items[at : at + length] for at in range(0, len(items), length))
        nodes = [self._full_slice(each, depth) for each in full]
        return self._part_unless_tiny([_JOINED, *nodes, self._slice(last, depth)])

    def _full_slice(self, items: list[Any], depth: int) -> Node:
        fingerprint = _fingerprint(items)
        if fingerprint is None:
            return self._slice(items, depth)
        if fingerprint not in self._slices:
            self._slices[fingerprint] = self._slice(items, depth)
        return self._slices[fingerprint]

    def _slice(self, items: list[Any], depth: int) -> Node:
        is_long = len(items) == _SLICE**2
        is_whole = _is_plain(items, _LONG_SLICE_BYTES) if is_long else _is_small(items)
        return self._leaf(items) if is_whole else self._list(items, depth)

    def _join_slices(
        self, slices: Sequence[Node], parts: Mapping[str, bytes | Revived], in_slice: bool
    ) -> list[Any]:
        """Only the largest slices get a fingerprint: those within them seldom need one."""
        *full, last = slices
        joined = []
        for node in full:
            items = self.join(node, parts, in_slice=True)
            is_known = isinstance(node, str) and isinstance(parts[node], Revived)
            if not (in_slice or is_known):
                self._remember(node, items)
            joined += items
        return [*joined, *self.join(last, parts, in_slice=in_slice)]

    def _remember(self, node: Node, items: list[Any]) -> None:
        if fingerprint := _fingerprint(items):
            self._slices[fingerprint] = node
            if self.newly_revived is not None and isinstance(node, str) and _are_messages(items):
                with suppress(Exception):  # A subclass may be one that cannot be pickled.
                    self.newly_revived[node] = Revived(fingerprint, pickle.dumps(items))

    def _part_unless_tiny(self, node: list[Any]) -> Node:
        packed = ormsgpack.packb(node)
        cipher = self._cipher if node[0] == _LEAF else None
        if len(packed) <= _TINY_BYTES and not cipher:
            return node
        digest = urlsafe_b64encode(sha256(packed).digest()).decode()
        digest = self._keyring.keyed(self._key_id, digest)[:_DIGEST_CHARS]
        if digest not in self._stored:
            if cipher:
                name, encrypted = cipher.encrypt(node[2])
                packed = ormsgpack.packb([_LEAF, f"{node[1]}+{name}", encrypted])
            self._new.append({**self._row(packed, [node]), "digest": digest})
            self._stored.add(digest)
        return digest


def digests_in(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, str):
            yield node
        elif node[0] in (_LIST, _JOINED):
            yield from digests_in(node[1:])
        elif node[0] != _LEAF:
            yield from digests_in(node[1:2])


def _is_small(value: Any) -> bool:
    return len(value) <= _SLICE and _is_plain(value, _SMALL_BYTES)


def _is_plain(value: Any, most_bytes: int) -> bool:
    try:
        return len(marshal.dumps(value, 2)) <= most_bytes
    except ValueError:  # It holds objects.
        return False


def _are_messages(items: list[Any]) -> bool:
    return all(BaseMessage in kind.__mro__ for kind in set(map(type, items)))


def _fingerprint(items: list[Any]) -> bytes | None:
    """`marshal` is the quicker, but gives arrays of different types the same bytes."""
    with suppress(Exception):
        if _are_messages(items):
            fields = [(id(type(each)), each.__dict__, each.__pydantic_extra__) for each in items]
            return sha256(marshal.dumps(fields, 2)).digest()
        return sha256(pickle.dumps(items)).digest()
    return None
