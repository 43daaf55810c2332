"""The AsyncAPI and OpenAPI documents. Each is built when it is first asked for, off the loop."""

import asyncio

from aiohttp import web

from runwire.transports.requests import SERVER, reply
from runwire_protocol.descriptions.asyncapi import asyncapi
from runwire_protocol.descriptions.openapi import openapi

routes = web.RouteTableDef()


@routes.get("/asyncapi.json")
async def _asyncapi(request: web.Request) -> web.Response:
    auth = request.app[SERVER].auth is not None
    prefix = request.path.removesuffix("/asyncapi.json")
    return reply(await asyncio.to_thread(asyncapi, auth=auth, prefix=prefix))


@routes.get("/openapi.json")
async def _openapi(request: web.Request) -> web.Response:
    auth = request.app[SERVER].auth is not None
    return reply(await asyncio.to_thread(openapi, auth=auth))
