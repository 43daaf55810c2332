"""`GET /ws`: commands in, frames out."""

import asyncio
import time
from contextlib import nullcontext
from typing import Any

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from runwire import values
from runwire.access.identity import User
from runwire.commands import credentials, dispatch
from runwire.commands.admission import Starting
from runwire.delivery.outbox import frame
from runwire.transports.connection import Connection
from runwire.transports.requests import GATEWAY, bearer_token
from runwire_protocol import Refusal, commands, results

routes = web.RouteTableDef()

# Room for any `auth`. Parsing megabytes of JSON holds the loop, which a stranger must not do.
_MAX_ANONYMOUS_BYTES = 64 * 1024

# Runs that are admitted together execute together, which costs each of them far less.
_TURN_SECONDS = 0.02

# What these do may reach the outbox before they return, and their `ack` must go first.
_CAUSES_EVENTS = Starting | commands.Cancel | commands.Resume | commands.UpdateState


@routes.get("/ws", allow_head=False)
async def _websocket(request: web.Request) -> web.WebSocketResponse:
    gateway = request.app[GATEWAY]
    settings, token = gateway.settings, bearer_token(request)
    user = await credentials.authenticate(gateway, token) if token or not gateway.auth else None
    socket = web.WebSocketResponse(
        compress=False,  # Deflate costs an idle socket 100 KiB, and every event its encoding again.
        max_msg_size=settings.max_command_bytes + 1,
        heartbeat=settings.stall_timeout,
    )
    with Connection(request, "websocket", settings.max_subscriptions) as connection:
        if user is not None:
            connection.admit(user)
        await socket.prepare(request)
        connection.say_hello()
        writer = asyncio.create_task(_write(socket, connection))
        try:
            await _read(socket, connection)
        finally:
            if connection.close_code is None:
                writer.cancel()
            await asyncio.wait([writer])
    return socket


async def _write(socket: web.WebSocketResponse, connection: Connection) -> None:
    try:
        await connection.pump(lambda lines: socket.send_frame(frame(lines), WSMsgType.TEXT))
    except Exception as error:
        dispatch.as_refusal(error)
    connection.close(WSCloseCode.INTERNAL_ERROR)
    connection.outbox.emptied.set()
    await socket.close(code=connection.close_code or WSCloseCode.OK)


async def _read(socket: web.WebSocketResponse, connection: Connection) -> None:
    """Do commands one at a time, in order. A client that sends too fast is held up by TCP."""
    outbox, spent = connection.outbox, 0.0
    async for message in socket:
        if message.type is WSMsgType.ERROR or connection.close_code is not None:
            return
        began = time.monotonic()
        accepted = await _answer(connection, message)
        spent += time.monotonic() - began
        # Most commands never suspend, and others must have their turn.
        if spent > _TURN_SECONDS or not accepted:
            spent = 0.0
            await asyncio.sleep(0)
        if outbox.full and connection.close_code is None:
            outbox.emptied.clear()
            await outbox.emptied.wait()


async def _answer(connection: Connection, message: WSMessage) -> bool:
    """Return whether the command was accepted."""
    gateway, outbox, command_id = connection.gateway, connection.outbox, None
    try:
        try:
            if message.type is not WSMsgType.TEXT:
                raise Refusal("invalid", "Send commands as text frames, not binary ones.")
            if connection.user is None and len(message.data) > _MAX_ANONYMOUS_BYTES:
                raise Refusal("unauthenticated", "Send `auth` first.")
            await gateway.quotas.pace(connection.user, connection, len(message.data))
            said = values.parse(message.data)
            command_id = dispatch.command_id(said)
        finally:
            gateway.quotas.spend(connection.user, connection)
        command = dispatch.read_command(
            values.within_depth(said, gateway.settings.max_command_depth)
        )
        with outbox.answering() if isinstance(command, _CAUSES_EVENTS) else nullcontext():
            outbox.say("ack", await _do(connection, command), id=command_id)
    except Exception as error:
        outbox.say("nack", dispatch.as_refusal(error).nack(), id=command_id)
        return False
    return True


async def _do(connection: Connection, command: commands.Command) -> Any:
    if isinstance(command, commands.Auth):
        return await _authenticate(connection, command.token)
    gateway, following, user = connection.gateway, connection.following, connection.user
    if user is None:
        raise Refusal("unauthenticated", "Send `auth` first.")
    match command:
        case commands.Subscribe():
            run = await gateway.readable_run(user, command.run_id)
            following.subscribe(user, run, command.after)
        case commands.Unsubscribe():
            following.unsubscribe(command.run_id)
        case commands.Watch():
            return results.Watching(watch_id=following.watch(user, command))
        case commands.Unwatch():
            following.unwatch(command.watch_id)
        case commands.Start() | commands.Retry() | commands.Fork() | commands.Replay():
            return await _start(connection, user, command)
        case _:
            return await dispatch.execute(gateway, user, command)
    return results.Empty()


async def _start(connection: Connection, user: User, command: Starting) -> Any:
    gateway, following = connection.gateway, connection.following
    following.require_room(command.run_id)
    started = await dispatch.execute(gateway, user, command)
    following.subscribe(user, await gateway.readable_run(user, started["run_id"]), after=0)
    return started


async def _authenticate(connection: Connection, token: str) -> results.Authenticated:
    user = await credentials.authenticate(connection.gateway, token)
    if connection.user is not None and connection.user.identity != user.identity:
        raise Refusal("forbidden", "A connection keeps its identity. Open another for this one.")
    connection.admit(user)
    expires_at = None if user.expires_at is None else values.timestamp(user.expires_at)
    return results.Authenticated(
        identity=user.identity, scopes=sorted(user.scopes), expires_at=expires_at
    )
