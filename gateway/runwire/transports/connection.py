"""What a WebSocket and an SSE stream have in common."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import Any, Self

from aiohttp import web

from runwire.access.identity import User
from runwire.commands.dispatch import as_refusal
from runwire.commands.subscribe import Following
from runwire.delivery.outbox import Outbox
from runwire.json_values import timestamp
from runwire.store.webhooks import Over, Sighting
from runwire.transports.requests import SERVER
from runwire.webhooks.sightings import sightings_in
from runwire_protocol import PROTOCOL_VERSION, Refusal, results

# Close codes, named for what the client should do.
RECONNECT = 1012
AUTHENTICATE = 4401

_REAUTH_SECONDS = 60
_CLOSE_SECONDS = 2


class Connections(set["Connection"]):
    """Those that are open on this server."""

    def __init__(self) -> None:
        self.closing = asyncio.Event()
        self._emptied = asyncio.Event()

    def leave(self, connection: "Connection") -> None:
        self.discard(connection)
        if not self:
            self._emptied.set()

    async def close(self) -> None:
        """Send every client to another server."""
        self.closing.set()
        if self:
            self._emptied.clear()
            for connection in list(self):
                connection.close(RECONNECT)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._emptied.wait(), _CLOSE_SECONDS + 1)


CONNECTIONS = web.AppKey("connections", Connections)


class Connection:
    """Use as a context manager, and give `pump` the one way to write to the peer."""

    def __init__(
        self, request: web.Request, kind: str, max_subscriptions: int, heartbeat: float = math.inf
    ) -> None:
        self.server = request.app[SERVER]
        settings = self.server.settings
        self.outbox = Outbox(settings.max_unsent_bytes, min(heartbeat, settings.heartbeat))
        self.following = Following(self.server, self.outbox, max_subscriptions)
        self.user: User | None = None
        self.provisional = False
        """Whether `user` is only whom the project took the handshake for, before any command."""
        self.close_code: int | None = None
        self._checking: asyncio.Task[None] | None = None
        self._transport = request.transport
        self._connections = request.app[CONNECTIONS]
        self._gauge = self.server.metrics.connections.labels(kind)
        self._held = ExitStack()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._written = 0
        self.tells_of_watching = self.server.webhooks.receivers.back_end is not None
        self._over: Over = "websocket" if kind == "websocket" else "http"

    def __enter__(self) -> Self:
        self._gauge.inc()
        self._connections.add(self)
        self._check_stall(-1, 0)
        self._after("expiry", self.server.settings.auth_timeout, self.close, AUTHENTICATE)
        if self._connections.closing.is_set():
            self.close(RECONNECT)
        return self

    def __exit__(self, *_: object) -> None:
        self.following.close()
        self.outbox.close()
        for timer in self._timers.values():
            timer.cancel()
        if self._checking is not None:
            self._checking.cancel()
        self._held.close()
        self._connections.leave(self)
        self._gauge.dec()

    def admit(self, user: User) -> None:
        """Act for a user until their credential expires. May raise `limit_exceeded`."""
        if self.user is None:
            self._held.enter_context(self.server.quotas.connection(user))
        self.user = user
        for name in self._timers.keys() & {"expiry", "reauth"}:
            self._timers.pop(name).cancel()
        if user.expires_at is not None:
            left = user.expires_at - time.time()
            reauth = {"expires_at": timestamp(user.expires_at)}
            # A short-lived token gets half its life, or a client would refresh without pause.
            warning = max(left - _REAUTH_SECONDS, left / 2)
            self._after("reauth", warning, self.outbox.say, "reauth", reauth)
            self._after("expiry", left, self.close, AUTHENTICATE)

    async def readmit(self, user: User) -> None:
        """`admit`, for a fresh credential. A connection keeps its identity once it has used it."""
        if self.user is not None and self.user.identity != user.identity:
            if not self.provisional:
                raise Refusal(
                    "forbidden", "A connection keeps its identity. Open another for this one."
                )
            self._held.close()
            self.user = None
        await self.following.recheck(user)
        self.admit(user)

    def keep_checking(self, identify: Callable[[], Awaitable[User]]) -> None:
        """Where the credential has no expiry, as an API key has none, ask about it again."""
        if self._checking is not None:
            self._checking.cancel()
        never_expires = self.user is not None and self.user.expires_at is None
        if self.server.auth is not None and never_expires:
            self._checking = asyncio.create_task(self._check(identify))

    async def _check(self, identify: Callable[[], Awaitable[User]]) -> None:
        try:
            while True:
                await asyncio.sleep(self.server.settings.reauthenticate_after)
                await self.readmit(await identify())
        except Exception as error:
            is_temporary = as_refusal(error).code in ("unavailable", "internal", "rate_limited")
            self.close(RECONNECT if is_temporary else AUTHENTICATE)

    def say_hello(self) -> None:
        settings = self.server.settings
        limits: Any = {name: getattr(settings, name) for name in results.Limits.__annotations__}
        hello = results.Hello(
            protocol=PROTOCOL_VERSION,
            heartbeat=settings.heartbeat,
            limits=limits,
            authenticated=self.user is not None,
        )
        if self.user is not None:
            hello["identity"] = self.user.identity
            hello["scopes"] = sorted(self.user.scopes)
        if self.server.handlers is not None:
            hello["sharing"] = True
        if self.provisional:
            hello["provisional"] = True
        self.outbox.say("hello", hello)

    def close(self, code: int) -> None:
        """Send what is queued and end. A peer that will not take it is cut off."""
        if self.close_code is None:
            self.close_code = code
            self.following.close()
            self.outbox.close()
            self._after("close", _CLOSE_SECONDS, self._abort)

    async def pump(
        self,
        write: Callable[[bytes], Awaitable[None]],
        confirm: Callable[[list[Sighting]], Awaitable[None]] | None = None,
    ) -> None:
        """Hand encoded envelopes to `write` until the outbox is closed or the peer is gone.

        `confirm` finds out whether the peer got those of which a webhook tells. Else TCP is asked.
        """
        confirm = confirm or self._confirm_by_tcp
        with suppress(ConnectionError):
            while lines := await self.outbox.take():
                self._written += len(lines)
                with self.server.receipts.sending(self.user, lines):
                    await write(lines)
                if sightings := self._sightings_in(lines):
                    await confirm(sightings)

    def _sightings_in(self, lines: bytes) -> list[Sighting]:
        if self.user is None or not self.tells_of_watching:
            return []
        return sightings_in(lines, self.user.identity, self._over)

    async def _confirm_by_tcp(self, sightings: list[Sighting]) -> None:
        self.server.sightings.note_once_acknowledged(sightings, self._transport)

    def write_now(self, data: bytes) -> bool:
        """Write to the peer directly, unless it has yet to take something earlier.

        `data` must hold no approval card: only `pump` records who was sent those.
        """
        transport = self._transport
        if transport is None or transport.get_write_buffer_size() or transport.is_closing():
            return False
        self._written += len(data)
        transport.write(data)
        return True

    def _after(self, name: str, seconds: float, call: Callable[..., None], *args: object) -> None:
        self._timers[name] = asyncio.get_running_loop().call_later(seconds, call, *args)

    def _check_stall(self, read_before: int, checks_failed: int) -> None:
        """Watch on a timer how much the peer has taken, which costs a send nothing."""
        unsent = self._transport.get_write_buffer_size() if self._transport else 0
        read = self._written - unsent
        is_stalled = unsent > 0 and read <= read_before
        checks_failed = checks_failed + 1 if is_stalled else 0
        if checks_failed < 4:
            quarter = self.server.settings.stall_timeout / 4
            self._after("stall", quarter, self._check_stall, read, checks_failed)
        else:
            self._abort()

    def _abort(self) -> None:
        """A stalled peer blocks a send and a close alike. Only this frees them."""
        if self._transport is not None:
            self._transport.abort()
