"""Putting a server together, and taking it down."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import structlog
from aiohttp import web
from langgraph_sdk import Auth

from runwire import langgraph_api
from runwire.access.identity import Authenticate
from runwire.access.project_auth import ProjectAuth
from runwire.access.quotas import Quotas
from runwire.chat_apis.ag_ui import routes as ag_ui
from runwire.chat_apis.ai_sdk import routes as ai_sdk
from runwire.commands.context import Server
from runwire.delivery.bus import Bus
from runwire.delivery.hub import Hub
from runwire.delivery.receipts import Receipts
from runwire.delivery.subscription import Source
from runwire.errors import StartupError
from runwire.graphs.checkpoints import open_storage
from runwire.graphs.checkpoints.moving.start_up import move_checkpoints
from runwire.graphs.encryption import open_keys, require_keys
from runwire.graphs.loading.catalog import Catalog
from runwire.graphs.loading.factories import GraphSource, source_of
from runwire.graphs.loading.manifest import WebhooksConfig
from runwire.graphs.storage import Storage
from runwire.hosting.routes import Routes
from runwire.hosting.sdk_clients import replace_sdk_functions
from runwire.hosting.serving import Hosting
from runwire.hosting.site import Site
from runwire.langgraph_api import callbacks
from runwire.langgraph_api.crons.runs import prepare_due as prepare_cron
from runwire.monitoring import logs
from runwire.monitoring.duties import running
from runwire.monitoring.metrics import Metrics
from runwire.monitoring.readiness import Readiness
from runwire.monitoring.watchdog import Watchdog
from runwire.runs import handover
from runwire.runs.journal import Journal
from runwire.runs.leases import Leases
from runwire.runs.maintenance import Maintenance
from runwire.runs.scheduler import Scheduler
from runwire.runs.starter import Starter
from runwire.runs.thinning.upkeep import ThreadUpkeep
from runwire.runs.thread_expiry import ThreadExpiry, lifetime_of
from runwire.schedules.timer import Timer
from runwire.search.indexer import Indexer
from runwire.settings import Settings
from runwire.store.addresses import shown
from runwire.store.database import Unavailable
from runwire.thread_pool import ThreadPool
from runwire.tracing.start_up import start_tracing
from runwire.tracing.tracer import tracer
from runwire.transports import (
    chat,
    console,
    descriptions,
    health,
    http,
    sse_multiplexed,
    sse_single_run,
    uploads,
    websocket,
)
from runwire.transports.connection import CONNECTIONS, Connections
from runwire.transports.line_limit import HANDLER_ARGS
from runwire.transports.requests import SERVER, errors
from runwire.transports.traced import traced
from runwire.webhooks.queue import Queue
from runwire.webhooks.receivers import Receivers
from runwire.webhooks.sender import Sender
from runwire.webhooks.sightings import Sightings
from runwire_protocol import Refusal, commands

log = structlog.get_logger()

_SCHEDULER = web.AppKey("scheduler", Scheduler)


def create_app(
    graphs: Mapping[str, object],
    *,
    auth: Authenticate | Auth | None,
    settings: Settings | None = None,
    storage: Storage | None = None,
) -> web.Application:
    """Return an aiohttp application that serves these graphs. It also works as a sub-application.

    A graph may be compiled, a builder, an `@entrypoint` or a factory. `auth` turns a bearer token
    into a `User`, or is a `langgraph_sdk.Auth` with its handlers; with None, only this machine may
    connect, and its one caller has every scope.
    `storage` is how the command passes on the `store` and `checkpointer` of a `langgraph.json`.
    Start-up raises `StartupError` for what the operator must put right.
    """
    replace_sdk_functions()
    return build_app(graphs, auth, settings or Settings(), storage or Storage(), site=None)


def build_app(
    graphs: Mapping[str, object],
    auth: Authenticate | Auth | None,
    settings: Settings,
    storage: Storage,
    site: Site | None,
) -> web.Application:
    """`create_app`, with what a project's `langgraph.json` adds."""
    sources = _sources(graphs)
    receivers = Receivers.of(
        settings,
        (site and site.webhooks) or WebhooksConfig(),
        disabled=site is not None and site.http.disable_webhooks,
    )
    callers = ProjectAuth(auth) if isinstance(auth, Auth) else auth
    app = web.Application(middlewares=[errors], handler_args=HANDLER_ARGS)
    app[CONNECTIONS] = Connections()
    api = langgraph_api.routes
    if site:
        api = langgraph_api.mounted(api, site.http)
    own = [
        route
        for each in (websocket, sse_multiplexed, sse_single_run, chat, http, uploads, ag_ui, ai_sdk)
        for route in each.routes
    ]
    pages = [*console.routes, *descriptions.routes]
    routes = Routes(health.routes, traced(own), pages, traced(api), langgraph_api.token_of)
    hosting = Hosting(app, site, routes, settings)
    hosting.install(authenticated=auth is not None)

    async def lifetime(_: web.Application) -> AsyncIterator[None]:
        async with _outage_as_startup_error(), AsyncExitStack() as stack:
            stack.push_async_callback(lambda: tracer().flush())
            opening = _open_server(sources, callers, settings, receivers, storage)
            server, scheduler = await stack.enter_async_context(opening)
            app[SERVER] = server
            app[_SCHEDULER] = scheduler
            server.configurable_headers = site.http.configurable_headers if site else None
            # Factories and nodes may use what the project's lifespan sets up.
            started = await stack.enter_async_context(hosting.running())
            await server.catalog.inspect()
            start_tracing()
            await require_keys(server.database, server.catalog)
            await move_checkpoints(server.database, server.persistence)
            await stack.enter_async_context(running(server.indexer.run(), server.readiness))
            timer = Timer(server, prepare_cron, callbacks.keep_bodies)
            await stack.enter_async_context(running(timer.run(), server.readiness))
            await stack.enter_async_context(running(server.upkeep.run(), server.readiness))
            if receivers.names:
                await stack.enter_async_context(running(_sender(server).run(), server.readiness))
            if settings.role != "web":
                await stack.enter_async_context(running(scheduler.run(), server.readiness))
            log.info(
                "storage_opened",
                database=shown(settings.database),
                checkpointer=server.persistence.place,
            )
            started.set()
            yield

    app.cleanup_ctx.append(lifetime)
    app.on_shutdown.append(drain)
    return app


@asynccontextmanager
async def _outage_as_startup_error() -> AsyncIterator[None]:
    try:
        yield
    except Unavailable as error:
        raise StartupError(error.message) from None


async def drain(app: web.Application) -> None:
    """Refuse new work, let steps finish, hand their legs over, and send clients elsewhere.

    Shutdown does this too, but aiohttp has stopped reading sockets by then. Call it first, and
    clients can still cancel and answer while steps finish.
    """
    server = app.get(SERVER)
    if server is not None and not server.draining:
        server.draining = True
        await app[_SCHEDULER].drain()
        await app[CONNECTIONS].close()


def _sources(graphs: Mapping[str, object]) -> dict[str, GraphSource]:
    if not graphs:
        raise StartupError("There is no graph to serve.")
    for name in graphs:
        try:
            commands.ListThreads.parse({"graph": name})
        except Refusal as refusal:
            raise StartupError(f"No client could name {name!r}. {refusal.message}") from None
    return {name: source_of(graph, f"the graph {name!r}") for name, graph in graphs.items()}


def _sender(server: Server) -> Sender:
    describe = partial(callbacks.describe, server)
    return Sender(
        server.database,
        server.webhooks,
        server.sightings,
        describe,
        server.settings,
        server.metrics,
    )


@asynccontextmanager
async def _open_server(
    sources: Mapping[str, GraphSource],
    auth: Authenticate | ProjectAuth | None,
    settings: Settings,
    receivers: Receivers,
    storage: Storage,
) -> AsyncIterator[tuple[Server, Scheduler]]:
    logs.default()
    # Sync nodes run in the default executor, whose usual handful of threads would queue them.
    threads = ThreadPool(4 * settings.max_legs + 32)
    asyncio.get_running_loop().set_default_executor(threads)
    async with AsyncExitStack() as stack:
        database, persistence = await stack.enter_async_context(
            open_storage(settings, storage, [source.own_store for source in sources.values()])
        )
        if settings.role != "all" and not database.shared:
            raise StartupError(f"--role {settings.role} needs a postgresql:// --database.")
        catalog = Catalog.of(sources, settings, persistence)
        await open_keys(database, catalog)  # Those of factories follow, once they can be called.
        metrics = Metrics()
        readiness = Readiness()
        checks = {"database": database.check, "threads": threads.check, **persistence.checks}
        for part, check in checks.items():
            readiness.watch(part, check)
        hub = Hub()
        bus = Bus(database, hub, settings.poll_interval)
        webhooks = Queue(receivers, settings.webhook_wait)
        journal = Journal(database, hub, bus, metrics, webhooks if receivers.names else None)
        quotas = Quotas(settings)
        journal.on_large_commit = quotas.charge_stall
        scheduler = Scheduler(catalog, journal, settings, metrics, quotas, fair=auth is not None)
        starter = Starter(database, journal, scheduler)
        leases = Leases(database, journal, scheduler, settings.lease)
        maintenance = Maintenance(database, persistence, journal, scheduler, leases, settings)
        await maintenance.settle()
        if auth is not None:
            await handover.mention(database)
        watchdog = Watchdog(metrics.loop_lag.observe)
        background = [watchdog.run(), bus.run(), journal.run(), maintenance.run(), leases.run()]
        receipts = Receipts(database)
        background += [starter.run(), receipts.run(), readiness.run()]
        if lifetime := lifetime_of(settings, storage.thread_ttl):
            background.append(ThreadExpiry(database, persistence, journal, lifetime).run())
        if settings.role != "web":
            hub.add_worker(scheduler)
        for coroutine in background:
            await stack.enter_async_context(running(coroutine, readiness))
        indexer = Indexer(database)
        hub.on_change = indexer.wake
        source = Source(hub, database, metrics)
        server = Server(
            settings,
            auth,
            catalog,
            database,
            persistence,
            journal,
            starter,
            source,
            quotas,
            metrics,
            receipts,
            readiness,
            indexer,
            webhooks,
            Sightings(webhooks, settings.webhook_wait),
            upkeep=ThreadUpkeep(
                database, persistence, catalog, journal, indexer, settings.poll_interval
            ),
        )
        yield server, scheduler
