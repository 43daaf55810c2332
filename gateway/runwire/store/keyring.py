"""The keys with which this server encrypts what it stores of a conversation.

A graph's cipher may take a millisecond for each call, and every token is stored. So that cipher
encrypts only a random key (`keys.py`), and the key encrypts the rows.

A thread, a run and an approval each have a `key_id`, with which all that is written of them is
encrypted. A value says by itself whether it is, so what was stored in the clear still opens:

    {"text":"Hi"}                                   in the clear: no JSON begins with 0x01
    0x01, the key's id, a nonce, the ciphertext     encrypted
"""

import hmac
import secrets
from collections.abc import Iterable
from hashlib import sha256
from weakref import WeakKeyDictionary

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from sqlalchemy import ColumnElement, Dialect, Table, literal, or_

from runwire_protocol import Refusal

_MARK = b"\x01"
_ID_BYTES = 8
_NONCE_AT = len(_MARK) + _ID_BYTES
_CIPHERTEXT_AT = _NONCE_AT + 16


class KeyMissing(Refusal):
    def __init__(self) -> None:
        super().__init__("internal", "This thread is encrypted with a key that the server lacks.")


class Key:
    """AES-SIV, because GCM's short nonces are safe for fewer values than a busy log holds."""

    def __init__(self, secret: bytes) -> None:
        self.id = hmac.digest(secret, b"id", "sha256")[:_ID_BYTES].hex()
        self._header = _MARK + bytes.fromhex(self.id)
        self._cipher = AESSIV(hmac.digest(secret, b"values", "sha512"))
        self._for_digests = hmac.digest(secret, b"digests", "sha256")

    def encrypt(self, clear: bytes) -> bytes:
        nonce = secrets.token_bytes(_CIPHERTEXT_AT - _NONCE_AT)
        return self._header + nonce + self._cipher.encrypt(clear, [nonce])

    def decrypt(self, stored: bytes) -> bytes:
        try:
            return self._cipher.decrypt(stored[_CIPHERTEXT_AT:], [stored[_NONCE_AT:_CIPHERTEXT_AT]])
        except InvalidTag:
            raise ValueError("an encrypted value in the database is damaged") from None

    def keyed(self, digest: str) -> str:
        """A digest against which nobody without the key can test a guess."""
        return hmac.new(self._for_digests, digest.encode(), sha256).hexdigest()[:32]


def is_encrypted(stored: bytes) -> bool:
    return stored.startswith(_MARK)


def opened_by(key_ids: Iterable[str], table: Table) -> ColumnElement[bool]:
    """Selects the rows that need no other key than these."""
    return or_(table.c.key_id.is_(None), *(table.c.key_id == literal(each) for each in key_ids))


class Keyring:
    """A `key_id` of None stands for the clear. One that is not held raises `KeyMissing`."""

    def __init__(self) -> None:
        self.keys: dict[str, Key] = {}
        self.ids_by_graph: dict[str | None, str] = {}
        """The key for new rows. A thread that has no graph yet borrows that of the first."""

    def add(self, graph: str, key: Key) -> None:
        self.keys = {**self.keys, key.id: key}  # A query in another thread may be iterating.
        self.ids_by_graph = {None: key.id, **self.ids_by_graph, graph: key.id}

    def holds(self, key_id: str | None) -> bool:
        return key_id is None or key_id in self.keys

    def require(self, key_id: str | None) -> None:
        if not self.holds(key_id):
            raise KeyMissing

    def opens(self, table: Table) -> ColumnElement[bool]:
        return opened_by(self.keys, table)

    def encrypt(self, key_id: str | None, clear: bytes) -> bytes:
        return clear if key_id is None else self._key(key_id).encrypt(clear)

    def decrypt(self, stored: bytes) -> bytes:
        if not is_encrypted(stored):
            return stored
        return self._key(stored[len(_MARK) : _NONCE_AT].hex()).decrypt(stored)

    def keyed(self, key_id: str | None, digest: str) -> str:
        return digest if key_id is None else self._key(key_id).keyed(digest)

    def forms_of(self, digest: str) -> list[str]:
        """Each form in which a row that this server can open may have that digest."""
        return [digest, *(key.keyed(digest) for key in self.keys.values())]

    def _key(self, key_id: str) -> Key:
        self.require(key_id)
        return self.keys[key_id]


_KEYRINGS: WeakKeyDictionary[Dialect, Keyring] = WeakKeyDictionary()


def keyring_of(dialect: Dialect) -> Keyring:
    """An open database's keyring. Its dialect is all that a column's type is told of it."""
    return _KEYRINGS.get(dialect) or _KEYRINGS.setdefault(dialect, Keyring())


def share_keyring(dialect: Dialect, keyring: Keyring) -> None:
    """For a second engine on the same database."""
    _KEYRINGS[dialect] = keyring
