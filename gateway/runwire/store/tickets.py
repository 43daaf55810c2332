"""Queries on tickets. Only a digest is stored, so a copy of the database opens no stream.

A server that encrypts anything encrypts a ticket's claims with the ticket itself. Any server can
then read them for its bearer, whichever keys it holds.
"""

from hashlib import sha256
from typing import Any

import orjson
from sqlalchemy import Connection, delete, insert, select

from runwire.store.keyring import Key, is_encrypted, keyring_of
from runwire.store.tables import tickets


def add(sql: Connection, ticket: str, claims: dict[str, Any], expires_at: float) -> None:
    stored = orjson.dumps(claims)
    if keyring_of(sql.dialect).keys:
        stored = Key(ticket.encode()).encrypt(stored)
    values = {"digest": _digest(ticket), "claims": stored, "expires_at": expires_at}
    sql.execute(insert(tickets), values)


def get(sql: Connection, ticket: str, now: float) -> tuple[dict[str, Any], float] | None:
    """A live ticket's claims and expiry."""
    query = select(tickets.c.claims, tickets.c.expires_at)
    query = query.where(tickets.c.digest == _digest(ticket), tickets.c.expires_at > now)
    row = sql.execute(query).first()
    if row is None:
        return None
    claims = Key(ticket.encode()).decrypt(row.claims) if is_encrypted(row.claims) else row.claims
    return orjson.loads(claims), row.expires_at


def expire(sql: Connection, now: float) -> None:
    sql.execute(delete(tickets).where(tickets.c.expires_at <= now))


def _digest(ticket: str) -> str:
    return sha256(ticket.encode(errors="replace")).hexdigest()
