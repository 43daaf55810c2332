"""A thread's own `ttl`. `runs/thinning/upkeep.py` acts on it."""

import time
from typing import Any

from sqlalchemy import Connection

from runwire.json_values import timestamp
from runwire.langgraph_api import models
from runwire.runs.transaction import Transaction
from runwire.store import idleness, lifetimes, threads
from runwire.store.lifetimes import OwnLifetime
from runwire.store.rows import Thread


def set_lifetime(transaction: Transaction, thread: Thread, ttl: models.Ttl) -> None:
    """Once this is committed, tell the server's upkeep."""
    lifetime = OwnLifetime(thread.id, ttl.seconds, ttl.strategy, transaction.now + ttl.seconds)
    lifetimes.save(transaction.sql, lifetime)


def describe_lifetime(sql: Connection, thread_id: str) -> dict[str, Any] | None:
    own = lifetimes.get(sql, thread_id)
    thread = threads.get(sql, thread_id)
    if own is None or thread is None:
        return None
    return {
        "strategy": own.strategy,
        "ttl_minutes": own.seconds / 60,
        "expires_at": timestamp(idleness.last_used(sql, thread, time.time()) + own.seconds),
    }
