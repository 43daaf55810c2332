"""Turning a cron's time into a run, once, however many servers try and whenever they are killed.

Say that a cron is due at 9:00, and two servers read it. Each prepares the run as a request from the
cron's user would. The transaction that stores the run also moves the cron on to its next time, if
it still stands at 9:00. So the second server's is rolled back, and a kill leaves both or neither.

The next time is counted from now. Hence times that were missed are made up for by one run.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from uuid import uuid4

import structlog

from runwire.access import permissions
from runwire.access.callers import as_user
from runwire.access.identity import User
from runwire.commands.authorization import as_admitted
from runwire.commands.context import Server
from runwire.commands.create_run import REQUEST_HEADERS, Plan, create_run
from runwire.commands.dispatch import as_refusal
from runwire.commands.start import open_thread
from runwire.runs.timetable import due_after
from runwire.runs.transaction import Transaction
from runwire.store import crons
from runwire.store.database import Unavailable
from runwire.store.rows import Cron, Request, Thread
from runwire.store.webhooks import Callback
from runwire.tracing.tracer import tracer
from runwire_protocol import Refusal, commands

log = structlog.get_logger()

_PREPARING_SECONDS = 10
"""A project's auth handler that hangs must not hold up everyone's schedules."""
_PUNCTUAL_SECONDS = 60
"""A run that is no later than this was not missed, and so may begin just past its `end_time`."""


@dataclass(frozen=True)
class Prepared:
    """A cron's next run, which has passed every check that needs no lock."""

    user: User
    """With what a project's handlers have allowed them."""
    start: commands.Start
    request: Request
    callback: Callback | None


Prepare = Callable[[Server, User, Cron], Awaitable[Prepared]]


async def fire(server: Server, prepare: Prepare, cron_id: str) -> bool:
    """Start a due cron's run, or skip this time if that is refused. False means: try again."""
    now = time.time()
    with suppress(Unavailable):
        cron = await server.database.read(partial(crons.get, cron_id=cron_id))
        if cron is None or cron.due_at is None or cron.due_at > now:
            return True
        with tracer().command("cron"):
            return await _start_or_skip(server, prepare, cron, now)
    return False


async def _start_or_skip(server: Server, prepare: Prepare, cron: Cron, now: float) -> bool:
    due_next = None
    try:
        due_next = due_after(cron, now)
        if cron.end_time is not None and now > cron.end_time + _PUNCTUAL_SECONDS:
            raise Refusal("conflict", "Its end_time passed while no server could fire it.")
        await _start(server, prepare, cron, due_next)
    except Exception as error:
        refusal = as_refusal(error)
        # Not for a handler's 503: crons that stayed due for ever would keep all others waiting.
        if isinstance(refusal, Unavailable) or server.draining:
            return False
        if await server.database.write(partial(crons.advance, cron=cron, due_at=due_next)):
            log.warning("cron_skipped", cron_id=cron.id, code=refusal.code, cause=refusal.message)
    return True


async def _start(server: Server, prepare: Prepare, cron: Cron, due_next: float | None) -> None:
    if cron.headers is not None:
        REQUEST_HEADERS.set(cron.headers)
    async with asyncio.timeout(_PREPARING_SECONDS):
        ready = await prepare(server, as_admitted(server, as_user(cron.caller)), cron)
    start = ready.start.model_copy(update={"run_id": str(uuid4())})

    def plan(transaction: Transaction) -> Plan:
        thread = _thread_for(transaction, ready, cron)
        if not crons.advance(transaction.sql, cron, due_next):
            raise Refusal("conflict", "It has fired, changed or been deleted meanwhile.")
        if cron.thread_id is None and not cron.keeps_threads:
            crons.add_thread(transaction.sql, str(start.run_id))
        return Plan(
            thread.id,
            ready.request,
            graph=start.graph,
            if_busy=start.if_busy,
            minds_scheduled_runs=True,
            may_be_aside=True,
            callback=ready.callback,
        )

    started = await create_run(server, ready.user, start, plan)
    log.info("cron_fired", cron_id=cron.id, **started)


def _thread_for(transaction: Transaction, ready: Prepared, cron: Cron) -> Thread:
    if cron.thread_id is None:
        return open_thread(transaction, ready.user, None, {**cron.metadata, "cron_id": cron.id})[0]
    thread = permissions.own(ready.user, transaction.thread(cron.thread_id), "thread")
    is_waiting = any(run.status == "waiting" for run in transaction.front(thread.id))
    if is_waiting and ready.start.if_busy == "enqueue":  # Its runs would pile up, for days perhaps.
        raise Refusal("thread_busy", "Its thread is waiting for an answer.")
    return thread
