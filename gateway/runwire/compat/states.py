"""A thread's state and history."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection

from runwire.access.identity import User
from runwire.access.visibility import View
from runwire.commands.gateway import Gateway
from runwire.commands.heads import Head, read_head
from runwire.commands.updates import update_state
from runwire.compat import bodies
from runwire.compat.assistants import contains
from runwire.compat.routing import Call, Routes
from runwire.compat.shapes import checkpoint_of, empty_state, state_of
from runwire.delivery.waiting import until
from runwire.graphs.state import ThreadState, thread_state
from runwire.store import approvals, checkpoints, runs
from runwire.store.rows import Approval, Run
from runwire_protocol import ENDED, Refusal, commands

routes = Routes()

_STOP_ARRIVES_SECONDS = 0.3
_SETTLES_SECONDS = 10


@dataclass(frozen=True)
class Standing:
    """A thread's head, with its unfinished runs and their open approvals."""

    head: Head
    queue: Sequence[Run]
    open: Sequence[Approval]
    view: View

    @classmethod
    async def read(
        cls, gateway: Gateway, user: User, thread_id: str, naming: str | None = None
    ) -> "Standing":
        def read(sql: Connection) -> Standing:
            # The queue is read first: a run that ends meanwhile is then busy, and not lost.
            queue = runs.queue(sql, thread_id)
            asked = [a for run in queue for a in approvals.of_run(sql, run) if not a.decision]
            head = read_head(sql, user, thread_id, naming)
            exposure = gateway.catalog.exposure(head.thread.graph or "")
            return cls(head, queue, asked, View(user, head.thread.owner, exposure))

        return await gateway.database.read(read)

    @property
    def busy(self) -> bool:
        return bool(self.queue) and self.queue[0].status != "waiting"

    def opened(self, gateway: Gateway) -> AbstractAsyncContextManager[ThreadState]:
        head = self.head
        served = gateway.catalog.get(head.thread.graph)
        return thread_state(served, head.thread.id, head.checkpoint_id, head.request)

    async def state(self, gateway: Gateway, *, subgraphs: bool = False) -> dict[str, Any]:
        described = empty_state(self.head.thread.id)
        if self.head.checkpoint_id is not None:
            async with self.opened(gateway) as state:
                described = state_of(await state.read(subgraphs=subgraphs), self.view, self.open)
        if self.queue and not described["next"]:
            # By this alone a client that has just loaded knows that there is a run to follow.
            due = [task["name"] for task in described["tasks"] if task["result"] is None]
            described["next"] = due or ["__start__"]
        return described


@routes.on("GET", "/threads/{thread_id}/state", "/threads/{thread_id}/state/{checkpoint_id}")
async def _get(call: Call) -> dict[str, Any]:
    return await _read(call, call.path.checkpoint_id, "", call.query(bodies.StateRead).subgraphs)


@routes.on("POST", "/threads/{thread_id}/state/checkpoint")
async def _get_at(call: Call) -> dict[str, Any]:
    body = await call.body(bodies.StateRead)
    where = body.checkpoint
    return await _read(call, where.checkpoint_id, where.checkpoint_ns, body.subgraphs)


async def _read(call: Call, checkpoint_id: str | None, ns: str, subgraphs: bool) -> dict[str, Any]:
    standing = await _settled(call, None if ns else checkpoint_id)
    if not ns and checkpoint_id in (None, standing.head.checkpoint_id):
        return await standing.state(call.gateway, subgraphs=subgraphs)
    async with standing.opened(call.gateway) as state:
        if ns:
            past = next(iter(await state.history_within(ns, at=checkpoint_id)), None)
        else:
            past = await state.read_past(str(checkpoint_id), subgraphs=subgraphs)
    if past is None:
        raise Refusal("not_found", "There is no such checkpoint in this thread.")
    return state_of(past, standing.view, await _asked(call, standing))


@routes.on("POST", "/threads/{thread_id}/history")
async def _history(call: Call) -> list[dict[str, Any]]:
    body = await call.body(bodies.History)
    at, ns = body.checkpoint.checkpoint_id, body.checkpoint.checkpoint_ns
    standing = await _settled(call, None if ns else at or body.before.checkpoint_id)
    found: list[dict[str, Any]] = []
    if standing.head.checkpoint_id is not None:
        async with aclosing(_states(call, standing, body)) as states:
            async for state in states:
                if contains(state["metadata"], body.metadata):
                    found.append(state)
                if len(found) == body.limit:
                    break
    return found


async def _states(
    call: Call, standing: Standing, body: bodies.History
) -> AsyncGenerator[dict[str, Any], None]:
    """Newest first. Clients take the first for the head, so what a rollback left is passed over."""
    head, asked = str(standing.head.checkpoint_id), await _asked(call, standing)
    at, before = body.checkpoint.checkpoint_id, body.before.checkpoint_id
    async with standing.opened(call.gateway) as state:
        if ns := body.checkpoint.checkpoint_ns:
            for each in await state.history_within(ns, at=at, before=before, limit=body.limit):
                yield state_of(each, standing.view, asked)
            return
        page = partial(checkpoints.page, thread_id=call.thread_id, ascending=False, limit=100)
        ids = [at or head] if at or not before else []
        while True:
            for checkpoint_id in ids:
                if checkpoint_id == head:
                    yield await standing.state(call.gateway)
                elif past := await state.read_past(checkpoint_id):
                    yield state_of(past, standing.view, asked)
            beyond = ids[-1] if ids else before
            refs = [] if at else await call.gateway.database.read(partial(page, beyond=beyond))
            if not (ids := [ref.id for ref in refs]):
                return


@routes.on("POST", "/threads/{thread_id}/state")
async def _write(call: Call) -> dict[str, Any]:
    body = await call.body(bodies.StateWrite)
    before = await Standing.read(call.gateway, call.user, call.thread_id)
    ns = body.checkpoint.checkpoint_ns
    command = {
        "thread_id": call.thread_id,
        "values": body.values,
        "as_node": body.as_node,
        "checkpoint_id": None if ns else body.checkpoint.checkpoint_id or body.checkpoint_id,
        "ns": ns.split("|") if ns else [],
    }
    made = await update_state(call.gateway, call.user, commands.UpdateState.parse(command))
    where = {"thread_id": call.thread_id, "checkpoint_ns": ns, **made}
    if before.open:
        # A run that asks the same again does so at once, and the client's next call is its answer.
        async with before.opened(call.gateway) as state:
            edited = None if ns else await state.read_past(made["checkpoint_id"])
        if edited is None or set(edited.next) & set(before.open[0].card["next"]):
            await _wait(call.gateway, before.queue[0], {"waiting", *ENDED}, _SETTLES_SECONDS)
    return {"checkpoint": checkpoint_of({"configurable": where}), "configurable": where, **made}


async def _settled(call: Call, naming: str | None) -> Standing:
    """Read a thread once a Stop has taken effect.

    `useStream` sends its cancel and reads the state at the same moment, and keeps what it reads.
    Were that from before the repair, the partial answer would vanish from the screen.
    """
    standing = await Standing.read(call.gateway, call.user, call.thread_id, naming)
    if not standing.busy:
        return standing
    run, stopped = standing.queue[0], {"cancelling", "waiting", *ENDED}
    now = await _wait(call.gateway, run, stopped, _STOP_ARRIVES_SECONDS)
    if now and now.status == "cancelling":
        await _wait(call.gateway, run, ENDED, _SETTLES_SECONDS)
    return await Standing.read(call.gateway, call.user, call.thread_id, naming)


async def _wait(gateway: Gateway, run: Run, statuses: Collection[Any], most: float) -> Run | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(most):
            return await until(gateway.source, run.id, statuses)
    return None


async def _asked(call: Call, standing: Standing) -> list[Approval]:
    thread = standing.head.thread
    return await call.gateway.database.read(
        partial(approvals.of_thread, thread_id=thread.id, since=thread.created_at)
    )
