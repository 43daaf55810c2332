"""What a command has to work with."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property

from runwire.access import permissions
from runwire.access.identity import Authenticate, User
from runwire.access.project_auth import ProjectAuth
from runwire.access.quotas import Quotas
from runwire.access.visibility import View
from runwire.delivery.receipts import Receipts
from runwire.delivery.subscription import Source
from runwire.graphs.checkpoints import Persistence, ownership
from runwire.graphs.loading.catalog import Catalog, Served
from runwire.graphs.loading.manifest import HeaderPatterns
from runwire.monitoring.metrics import Metrics
from runwire.monitoring.readiness import Readiness
from runwire.runs.journal import Journal
from runwire.runs.starter import Starter
from runwire.runs.thinning.upkeep import ThreadUpkeep
from runwire.search.indexer import Indexer
from runwire.settings import Settings
from runwire.store.database import Database
from runwire.store.rows import Approval, Run, Thread
from runwire.store.run_reader import RunReader
from runwire.webhooks.queue import Queue
from runwire.webhooks.sightings import Sightings
from runwire_protocol import Refusal


@dataclass
class Server:
    """One Runwire process."""

    settings: Settings
    auth: Authenticate | ProjectAuth | None
    catalog: Catalog
    database: Database
    persistence: Persistence
    journal: Journal
    starter: Starter
    source: Source
    quotas: Quotas
    metrics: Metrics
    receipts: Receipts
    readiness: Readiness
    indexer: Indexer
    webhooks: Queue
    sightings: Sightings
    upkeep: ThreadUpkeep
    draining: bool = False
    rescheduled: asyncio.Event = field(default_factory=asyncio.Event)
    """Set it once a delayed run or a cron is stored, so that the timer looks again."""
    configurable_headers: HeaderPatterns | None = None

    @cached_property
    def runs(self) -> RunReader:
        return RunReader(self.database)

    @property
    def handlers(self) -> ProjectAuth | None:
        """The project's own auth handlers, if it has them."""
        return self.auth if isinstance(self.auth, ProjectAuth) else None

    def graph_of(self, thread: Thread, named: str | None) -> Served:
        """The graph for a new run: the one named, the thread's own, or the default."""
        served = self.catalog.get(named or thread.graph)
        if thread.graph not in (None, served.name):
            raise Refusal("conflict", f"This thread belongs to the graph {thread.graph!r}.")
        return served

    async def require_usable_id(self, thread_id: str | None) -> None:
        """Before a thread is made or written to. An id that the server will choose is new."""
        if thread_id is not None and not self.persistence.own:
            await ownership.require_ours(self.database, self.persistence, thread_id)

    def view(self, user: User, of: Run | Approval) -> View:
        return View(user, of.owner, self.catalog.exposure(of.graph))

    async def readable_run(self, user: User, run_id: str) -> Run:
        return permissions.readable(user, await self.runs.get(run_id), "run")
