"""From a token or a ticket to a user."""

import secrets
import time
from dataclasses import dataclass
from functools import partial
from typing import cast

from runwire.access.callers import as_caller, as_user
from runwire.access.identity import LOCAL, User, signed_in
from runwire.access.project_auth import ProjectAuth
from runwire.commands.context import Server
from runwire.json_values import timestamp
from runwire.store import tickets
from runwire.store.rows import Caller
from runwire_protocol import Refusal, replies
from runwire_protocol.commands import TicketRequest

_TICKET_SECONDS = 3600


@dataclass(frozen=True)
class Ticket:
    """A credential for a URL. It only reads, or starts the one run that it names."""

    user: User
    run_id: str | None


async def authenticate(server: Server, token: str | None) -> User:
    if server.auth is None:
        return LOCAL
    assert not isinstance(server.auth, ProjectAuth), "It reads the whole request."
    if token is None:
        raise Refusal("unauthenticated", "Send a token, as `Authorization: Bearer <token>`.")
    user = await server.auth(token)
    if user is not None and not isinstance(user, User):
        raise TypeError(f"An auth function returns a runwire.User or None, not {type(user)}.")
    if user is None or _has_expired(user):
        raise Refusal("unauthenticated", "This token is not valid, or has expired.")
    return signed_in(user)


def _has_expired(user: User) -> bool:
    return user.expires_at is not None and user.expires_at <= time.time()


async def issue_ticket(server: Server, user: User, wanted: TicketRequest) -> replies.Ticket:
    ticket = secrets.token_urlsafe(32)
    expires_at = min(time.time() + _TICKET_SECONDS, user.expires_at or float("inf"))
    claims = {**as_caller(user), "run_id": wanted.run_id, "upload_id": wanted.upload_id}
    await server.database.write(
        partial(tickets.add, ticket=ticket, claims=claims, expires_at=expires_at)
    )
    return {"ticket": ticket, "expires_at": timestamp(expires_at)}


async def redeem_ticket(server: Server, ticket: str, upload_id: str | None) -> Ticket:
    """`upload_id` is the upload that the request is for, if it is for one."""
    found = await server.database.read(partial(tickets.get, ticket=ticket, now=time.time()))
    is_from_before_auth = found and server.auth and found[0]["identity"] == LOCAL.identity
    if found is None or is_from_before_auth:
        raise Refusal("unauthenticated", "This ticket is not valid, or has expired.")
    claims, expires_at = found
    if claims.get("upload_id") not in (None, upload_id):
        raise Refusal("unauthenticated", "This ticket opens only the upload that it was made for.")
    return Ticket(as_user(cast(Caller, claims), expires_at), claims["run_id"])
