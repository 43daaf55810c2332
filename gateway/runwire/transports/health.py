"""What a load balancer and Prometheus ask. Every role serves these."""

from contextlib import suppress

from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import Connection

from runwire.access import permissions
from runwire.commands.context import Server
from runwire.store import approvals, legs, runs
from runwire.store.database import Unavailable
from runwire.transports.callers import caller
from runwire.transports.requests import SERVER, reply
from runwire_protocol import ENDED, TRANSITIONS, Refusal

routes = web.RouteTableDef()


@routes.get("/health")
async def _health(request: web.Request) -> web.Response:
    if breakdown := request.app[SERVER].readiness.breakdown:
        raise Refusal("unavailable", breakdown)
    return reply({"status": "ok"})


@routes.get("/ready")
async def _ready(request: web.Request) -> web.Response:
    await require_ready(request.app[SERVER])
    return reply({"status": "ok"})


async def require_ready(server: Server) -> None:
    if server.draining:
        raise Refusal("unavailable", "This server is shutting down.")
    troubles = await server.readiness.troubles()
    if troubles:
        raise Refusal("unavailable", " ".join(troubles))


@routes.get("/metrics")
async def _metrics(request: web.Request) -> web.Response:
    server = request.app[SERVER]
    permissions.require_metrics(await caller(request))
    metrics = server.metrics

    def count(sql: Connection) -> None:
        by_status = runs.count_by_status(sql)
        for status in TRANSITIONS.keys() - ENDED:
            metrics.runs.labels(status).set(by_status.get(status, 0))
        metrics.queue_depth.set(legs.count_queued(sql))
        metrics.open_approvals.set(approvals.count_open(sql))

    with suppress(Unavailable):  # That is when the server's own figures matter most.
        await server.database.read(count)
    headers = {hdrs.CONTENT_TYPE: CONTENT_TYPE_LATEST}
    return web.Response(body=generate_latest(metrics.registry), headers=headers)
