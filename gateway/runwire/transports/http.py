"""Commands over plain HTTP."""

from typing import Any

from aiohttp import web

from runwire.access.identity import User
from runwire.commands import credentials, dispatch
from runwire.commands.handler_actions import authorized
from runwire.json_text import command_id_in
from runwire.tracing.tracer import tracer
from runwire.transports.callers import authenticate, caller
from runwire.transports.requests import SERVER, body_object, read_body, read_json, refused, reply
from runwire_protocol import commands
from runwire_protocol.schema import json_schema

routes = web.RouteTableDef()


@routes.post("/commands")
async def _command(request: web.Request) -> web.Response:
    server = request.app[SERVER]
    command_id = None
    try:
        # A stranger's body is not read; a known caller's is, so that any `nack` has its `id`.
        user = await authenticate(request)
        text = await read_body(request, user) or b"{}"
        command_id = command_id_in(text)
        server.quotas.spend(user, request.protocol)
        parsed = await read_json(server, user, request.protocol, text)
        command_id = dispatch.command_id(parsed)
        command = dispatch.read_command(parsed)
    except Exception as error:
        return _nack(command_id, error)
    with tracer().command(command.name, parsed.get("traceparent")):
        try:
            result = await _do(request, user, command)
        except Exception as error:
            return _nack(command_id, error)
    return reply({"event": "ack", "id": command_id, "data": result})


def _nack(command_id: str | int | None, error: Exception) -> web.Response:
    if isinstance(error, ConnectionError):
        raise error
    refusal = dispatch.as_refusal(error)
    return refused(refusal, {"event": "nack", "id": command_id, "data": refusal.nack()})


@routes.get("/runs/{run_id}")
async def _run(request: web.Request) -> web.Response:
    user = await caller(request)
    command = commands.GetRun.parse(dict(request.match_info))
    return reply(await _do(request, user, command))


@routes.get("/history")
async def _history(request: web.Request) -> web.Response:
    user = await caller(request)
    command = commands.GetHistory.parse(dict(request.query), strict=False)
    return reply(await _do(request, user, command))


@routes.post("/tickets")
async def _ticket(request: web.Request) -> web.Response:
    user = await caller(request)
    wanted = commands.TicketRequest.parse(await body_object(request, user))
    return reply(await credentials.issue_ticket(request.app[SERVER], user, wanted))


@routes.get("/schema.json")
async def _schema(request: web.Request) -> web.Response:
    return reply(json_schema())


async def _do(request: web.Request, user: User, command: commands.Command) -> Any:
    server = request.app[SERVER]
    user, command = await authorized(server, user, command)
    return await dispatch.execute(server, user, command)
