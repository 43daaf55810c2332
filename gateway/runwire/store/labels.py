"""An index of threads' metadata, so that a filter on it need not read every thread.

A label is the digest of one fact. `{"org": "acme", "members": ["ann"]}` has three: `org` is
`"acme"`, `members` is `["ann"]`, and `members` contains `"ann"`.
"""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from itertools import islice
from typing import Any

import orjson
from sqlalchemy import Connection, delete

from runwire.store.bulk import Insert, Row
from runwire.store.keyring import Keyring, keyring_of
from runwire.store.rows import Thread
from runwire.store.tables import thread_labels

MAX_LABELS = 1000
"""For one thread. No filter matches what its metadata says past these."""

ADD = Insert(thread_labels)


def equals(key: str, value: Any) -> str:
    return _label(key, "equals", value)


def contains(key: str, item: Any) -> str:
    return _label(key, "contains", item)


def labels_of(metadata: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(islice(_every_label(metadata), MAX_LABELS))


def count(metadata: Mapping[str, Any]) -> int:
    return len(metadata) + sum(len(each) for each in metadata.values() if isinstance(each, list))


def rows(keyring: Keyring, thread: Thread) -> list[Row]:
    return [
        {"label": keyring.keyed(thread.key_id, label), "thread_id": thread.id}
        for label in labels_of(thread.metadata)
    ]


def add(sql: Connection, thread: Thread) -> None:
    ADD(sql, rows(keyring_of(sql.dialect), thread))


def replace(sql: Connection, thread: Thread) -> None:
    sql.execute(delete(thread_labels).where(thread_labels.c.thread_id == thread.id))
    add(sql, thread)


def _every_label(metadata: Mapping[str, Any]) -> Iterator[str]:
    for key, value in metadata.items():
        yield equals(key, value)
    for key, value in metadata.items():
        if isinstance(value, list):
            yield from (contains(key, item) for item in value)


def _label(*fact: Any) -> str:
    """Labels are stored, so a change here needs a migration."""
    return sha256(orjson.dumps(fact, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
