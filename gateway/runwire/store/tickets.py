"""Queries on tickets. Only a digest is stored, so a copy of the database opens no stream."""

from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from runwire.store.tables import tickets


def add(sql: Connection, ticket: str, claims: dict[str, Any], expires_at: float) -> None:
    values = {"digest": _digest(ticket), "claims": claims, "expires_at": expires_at}
    sql.execute(insert(tickets), values)


def get(sql: Connection, ticket: str, now: float) -> tuple[dict[str, Any], float] | None:
    """A live ticket's claims and expiry."""
    query = select(tickets.c.claims, tickets.c.expires_at)
    query = query.where(tickets.c.digest == _digest(ticket), tickets.c.expires_at > now)
    row = sql.execute(query).first()
    return (row.claims, row.expires_at) if row else None


def expire(sql: Connection, now: float) -> None:
    sql.execute(delete(tickets).where(tickets.c.expires_at <= now))


def _digest(ticket: str) -> str:
    return sha256(ticket.encode(errors="replace")).hexdigest()
