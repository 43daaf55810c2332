"""Opening the database's keys with the graphs' ciphers.

Each cipher has one stored key, which it has encrypted itself. The first start makes that key, and a
later one finds it by trying each. So graphs with the same cipher share a key, and a wrong cipher
shows at start-up: it does not open the key that its graph's threads have.
"""

import asyncio
import secrets
from collections.abc import Sequence
from functools import partial

import structlog
from langgraph.checkpoint.serde.base import CipherProtocol

from runwire.errors import StartupError
from runwire.graphs.loading.catalog import Catalog
from runwire.graphs.serializers import AES_KEY, cipher_of
from runwire.store import keys
from runwire.store.database import Database
from runwire.store.keyring import Key, keyring_of
from runwire.store.rows import StoredKey

log = structlog.get_logger()


async def open_keys(database: Database, catalog: Catalog) -> dict[str, str]:
    """Give the database the key of each graph whose cipher is known by now.

    Return what is wrong with each graph that cannot read its own threads. Raises StartupError.
    """
    keyring = await database.read(lambda sql: keyring_of(sql.dialect))
    in_use = await database.read(keys.in_use)
    faults = {}
    for name, served in catalog.graphs.items():
        cipher = cipher_of(served.persistence.saver)
        if name in in_use:
            key = await _find_key(in_use[name], cipher) if cipher else None
        else:
            key = await _find_or_make_key(database, name, cipher) if cipher else None
        if key:
            keyring.add(name, key)
        elif name in in_use:
            faults[name] = (
                f"The threads of the graph {name!r} are encrypted, and it now has "
                f"{'another' if cipher else 'no'} key. Give it the {AES_KEY} or the "
                "EncryptedSerializer that they were stored with."
            )
    return faults


async def require_keys(database: Database, catalog: Catalog) -> None:
    """Stop serving each graph that lacks its key. Raises StartupError if that would leave none."""
    faults = await open_keys(database, catalog)
    if faults.keys() == catalog.graphs.keys():
        raise StartupError(next(iter(faults.values())))
    for name, fault in faults.items():
        log.error("graph_lacks_its_key", graph=name, detail=fault)
        catalog.withdraw(name, fault)
    encrypted = [name for name, each in catalog.graphs.items() if cipher_of(each.persistence.saver)]
    if encrypted:
        log.info("threads_are_encrypted", graphs=encrypted)


async def _find_or_make_key(database: Database, graph: str, cipher: CipherProtocol) -> Key:
    while True:
        stored = await database.read(keys.every)
        key = await _find_key(stored, cipher)
        if key:
            return key
        new = await asyncio.to_thread(_new_key, len(stored) + 1, graph, cipher)
        await database.write(partial(keys.add, key=new))


async def _find_key(among: Sequence[StoredKey], cipher: CipherProtocol) -> Key | None:
    for stored in among:
        try:
            # A cipher may call a key service.
            key = Key(await asyncio.to_thread(cipher.decrypt, stored.cipher, stored.secret))
        except Exception as error:  # Ciphers have no common way to say that a key is not theirs.
            log.debug("key_not_opened", key_id=stored.id, cause=type(error).__name__)
            continue
        if key.id == stored.id:
            return key
    return None


def _new_key(number: int, graph: str, cipher: CipherProtocol) -> StoredKey:
    secret = secrets.token_hex(32).encode()
    try:
        name, encrypted = cipher.encrypt(secret)
        if cipher.decrypt(name, encrypted) != secret:
            raise ValueError("it does not decrypt what it has encrypted")
    except Exception as error:
        raise StartupError(f"The cipher of the graph {graph!r} fails: {error!r}") from error
    return StoredKey(number, Key(secret).id, name, encrypted)
