"""Reading a thread's head, its unfinished runs and its state."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import StateSnapshot
from sqlalchemy import Connection

from runwire.access.identity import User
from runwire.access.input_rules import without_reserved
from runwire.access.visibility import View
from runwire.commands.context import Server
from runwire.commands.start_point import StartPoint, read_head
from runwire.commands.update_state import open_approvals_of
from runwire.delivery.waiting import until
from runwire.graphs.checkpoints.headers import Header
from runwire.graphs.checkpoints.ownership import foreign_ids
from runwire.graphs.loading.run_config import thread_config
from runwire.graphs.state.thread_state import ThreadState, thread_state
from runwire.langgraph_api.state_json import empty_state, state_of
from runwire.store import runs
from runwire.store.rows import Approval, Run
from runwire_protocol import ENDED, RunStatus

_STOP_ARRIVES_SECONDS = 0.3
_SETTLES_SECONDS = 10


@dataclass(frozen=True)
class ThreadReader:
    """A thread's head, with its unfinished runs and their open approvals."""

    head: StartPoint
    queue: Sequence[Run]
    open_approvals: Sequence[Approval]
    view: View
    _run_metadata: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    async def read(
        cls, server: Server, user: User, thread_id: str, naming: str | None = None
    ) -> "ThreadReader":
        def read(sql: Connection) -> "ThreadReader":
            # The queue is read first: a run that ends meanwhile is then busy, and not lost.
            queue = runs.queue(sql, thread_id)
            open_approvals = open_approvals_of(sql, queue)
            head = read_head(sql, user, thread_id, naming)
            exposure = server.catalog.exposure(head.thread.graph or "")
            return cls(head, queue, open_approvals, View(user, head.thread.owner, exposure))

        return await server.database.read(read)

    @classmethod
    async def settled(
        cls, server: Server, user: User, thread_id: str, naming: str | None
    ) -> "ThreadReader":
        """Read a thread once a Stop has taken effect.

        `useStream` sends its cancel and reads the state at the same moment, and keeps what it
        reads. Were that from before the repair, the partial answer would vanish from the screen.
        """
        reader = await cls.read(server, user, thread_id, naming)
        if not reader.busy:
            return reader
        stopped: set[RunStatus] = {"cancelling", "waiting", *ENDED}
        now = await reader.until(server, stopped, _STOP_ARRIVES_SECONDS)
        if now and now.status == "cancelling":
            await reader.until(server, ENDED)
        return await cls.read(server, user, thread_id, naming)

    @property
    def busy(self) -> bool:
        return bool(self.queue) and self.queue[0].status != "waiting"

    async def until(
        self, server: Server, statuses: Collection[RunStatus], most: float = _SETTLES_SECONDS
    ) -> Run | None:
        """The first unfinished run once it has one of these statuses, or None if that is slow."""
        with suppress(TimeoutError):
            async with asyncio.timeout(most):
                return await until(server.source, self.queue[0].id, statuses)
        return None

    async def own(self, server: Server, states: Sequence[StateSnapshot]) -> list[StateSnapshot]:
        """A subgraph's states, which have no index, less any that another application wrote."""
        if server.persistence.own:
            return [*states]
        by_id = {state.config["configurable"]["checkpoint_id"]: state for state in states}
        headers = [Header(id_, state.metadata or {}) for id_, state in by_id.items()]
        foreign = await foreign_ids(server.database, self.head.thread.id, headers)
        return [state for id_, state in by_id.items() if id_ not in foreign]

    async def with_metadata(self, server: Server, state: dict[str, Any]) -> dict[str, Any]:
        """A state with its thread's and its run's metadata, which checkpoints do not repeat."""
        thread = self.head.thread
        run_id = state["metadata"].get("run_id")

        def read(sql: Connection) -> dict[str, Any]:
            run = runs.get(sql, run_id)
            if run is None or run.deleted or run.thread_id != thread.id:
                return {}
            return thread_config(run.graph, thread.id, runs.request(sql, run))["metadata"]

        if run_id and run_id not in self._run_metadata:
            self._run_metadata.clear()  # A run's checkpoints are mostly read one after another.
            self._run_metadata[run_id] = await server.database.read(read)
        if not state["metadata"] or thread.graph is None:
            return state
        ids = thread_config(thread.graph, thread.id, None)["metadata"]
        theirs = without_reserved(thread.metadata) | ids | self._run_metadata.get(run_id, {})
        return {**state, "metadata": theirs | state["metadata"]}

    def opened(self, server: Server) -> AbstractAsyncContextManager[ThreadState]:
        head = self.head
        served = server.catalog.get(head.thread.graph)
        return thread_state(served, head.thread.id, head.checkpoint_id, head.request)

    async def state(self, server: Server, *, subgraphs: bool = False) -> dict[str, Any]:
        described = empty_state(self.head.thread.id)
        if self.head.checkpoint_id is not None:
            async with self.opened(server) as state:
                described = state_of(
                    await state.read(subgraphs=subgraphs), self.view, self.open_approvals
                )
        if any(not run.aside for run in self.queue) and not described["next"]:
            # A client that has just loaded looks at `next` to see if there is a run to follow.
            due = [task["name"] for task in described["tasks"] if task["result"] is None]
            described["next"] = due or ["__start__"]
        return described
