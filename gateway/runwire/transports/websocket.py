"""`GET /ws`: commands in, frames out."""

from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from uuid import uuid4

from aiohttp import WSMsgType, web
from websockets.frames import Frame, Opcode

from runwire.access.identity import ProjectUser, User
from runwire.commands import dispatch
from runwire.commands.claims import claim_of
from runwire.commands.create_run import Starting
from runwire.commands.handler_actions import authorized
from runwire.commands.order import Place
from runwire.delivery.outbox import LARGE_BYTES, frame, unlogged, warning_of
from runwire.delivery.receipts import may_hold_cards
from runwire.json_values import timestamp
from runwire.transports.callers import authenticate, bearer_token
from runwire.transports.command_loop import CommandId, Socket, Work
from runwire.transports.connection import RECONNECT, Connection
from runwire.transports.requests import SERVER
from runwire.webhooks.sightings import has_sightings
from runwire_protocol import Refusal, commands, results

routes = web.RouteTableDef()

_OPENS_A_FEED = Starting | commands.Subscribe | commands.Watch


@routes.get("/ws", allow_head=False)
async def _websocket(request: web.Request) -> web.WebSocketResponse:
    settings = request.app[SERVER].settings
    user = await _handshake_user(request)
    with Connection(request, "websocket", settings.max_subscriptions) as connection:
        if user is not None:
            connection.admit(user)
            connection.provisional = isinstance(user, ProjectUser) and not bearer_token(request)
            connection.keep_checking(partial(authenticate, request))
        connection.say_hello()
        socket = _Socket(connection, request)
        connection.outbox.send_now = socket.send_now
        return await socket.serve(request)


async def _handshake_user(request: web.Request) -> User | None:
    """None leaves it to `auth`. A project's `authenticate` may find a cookie, or admit a guest."""
    if bearer_token(request):
        return await authenticate(request)
    with suppress(Exception):  # A handler that expects a header may fail without one, in any way.
        return await authenticate(request)
    return None


class _Socket(Socket):
    def __init__(self, connection: Connection, request: web.Request) -> None:
        super().__init__(connection)
        self._request = request

    async def accept(self, command_id: CommandId, parsed: Any) -> Work | None:
        command = dispatch.read_command(parsed)
        connection = self.connection
        if isinstance(command, commands.Auth):
            connection.outbox.say("ack", await self._authenticate(command.token), id=command_id)
            return None
        user = connection.user
        if user is None:
            raise Refusal("unauthenticated", "Send `auth` first.")
        connection.provisional = False
        if isinstance(command, Starting) and command.run_id is None:
            # Its events can be kept behind its `ack` only if they can be told from others.
            command = command.model_copy(update={"run_id": str(uuid4())})
        claim = await claim_of(connection.server, self.unanswered.order, command)
        return Work(command.name, claim, partial(self._answer_as, user, command_id, command))

    async def _answer_as(
        self, sender: User, command_id: CommandId, command: commands.Command, place: Place
    ) -> None:
        connection = self.connection
        user, command = await authorized(connection.server, sender, command)
        with connection.outbox.ack_first(place.ids if place.claim.changes else ()):
            ack = unlogged("ack", await self._do(user, command), id=command_id)
            if not place.claim.changes:
                await connection.server.quotas.pace_reply(user, len(ack))
            connection.outbox.put(ack)
        if isinstance(command, _OPENS_A_FEED):
            try:
                await connection.following.recheck_if_replaced(sender)
            except Exception as error:
                dispatch.as_refusal(error)  # Which logs it.
                connection.close(RECONNECT)

    async def _do(self, user: User, command: commands.Command) -> Any:
        server = self.connection.server
        following = self.connection.following
        match command:
            case commands.Subscribe():
                run = await server.readable_run(user, command.run_id)
                following.subscribe(user, run, command.after)
            case commands.Unsubscribe():
                following.unsubscribe(command.run_id)
            case commands.Watch():
                return results.Watching(watch_id=following.watch(user, command))
            case commands.Unwatch():
                following.unwatch(command.watch_id)
            case commands.Start() | commands.Retry() | commands.Fork() | commands.Replay():
                return await self._start(user, command)
            case _:
                return await dispatch.execute(server, user, command)
        return results.Empty()

    async def _start(self, user: User, command: Starting) -> Any:
        server = self.connection.server
        following = self.connection.following
        assert command.run_id is not None
        with following.reserving(command.run_id):
            started = await dispatch.execute(server, user, command)
            self.unanswered.order.learn_thread(command.run_id, started["thread_id"])
            young = server.source.hub.young.get(command.run_id)
            run = young.run if young else await server.readable_run(user, command.run_id)
            following.subscribe(user, run, after=0).follows_its_start = True
        return started

    async def _authenticate(self, token: str) -> results.Authenticated:
        identify = partial(authenticate, self._request, token)
        user = await identify()
        await self.connection.readmit(user)
        self.connection.provisional = False
        self.connection.keep_checking(identify)
        expires_at = None if user.expires_at is None else timestamp(user.expires_at)
        return results.Authenticated(
            identity=user.identity, scopes=sorted(user.scopes), expires_at=expires_at
        )

    def refuse(self, command_id: CommandId, refusal: Refusal) -> None:
        self.connection.outbox.say("nack", refusal.nack(), id=command_id)

    async def send(self, lines: bytes) -> None:
        if warning := warning_of(lines):
            await self.response.send_frame(warning, WSMsgType.TEXT)
        await self.response.send_frame(frame(lines), WSMsgType.TEXT)

    def send_now(self, lines: bytes) -> bool:
        if self.connection.tells_of_watching and has_sightings(lines):
            return False
        data = _on_the_wire(lines)
        return data is not None and not self.response.closed and self.connection.write_now(data)


@lru_cache(1)  # A run's watchers are sent the same lines, one after another.
def _on_the_wire(lines: bytes) -> bytes | None:
    """None leaves them to the writer, which waits for room and records who was sent a card."""
    if len(lines) > LARGE_BYTES or may_hold_cards(lines):
        return None
    return Frame(Opcode.TEXT, frame(lines)).serialize(mask=False)
