"""`/chat` and `/resume`: a whole turn in one request."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.authorization import for_thread, readable_run
from runwire.commands.bare_answers import repeats_last_answer, was_sent
from runwire.commands.context import Server
from runwire.commands.get import get_run
from runwire.commands.handler_actions import authorized
from runwire.commands.history import count_messages
from runwire.commands.resume import resume
from runwire.commands.start import start
from runwire.commands.start_point import read_head
from runwire.delivery.waiting import until
from runwire.store import approvals, runs
from runwire.store.rows import Approval, Run
from runwire.store.webhooks import Sighting
from runwire.transports import sse, sse_single_run
from runwire.transports.callers import caller
from runwire.transports.connection import CONNECTIONS
from runwire.transports.requests import ARRIVED, SERVER, body_object, reply
from runwire_protocol import ENDED, Refusal, commands, replies

routes = web.RouteTableDef()

_Command = TypeVar("_Command", commands.Start, commands.Resume)


@routes.get("/chat", allow_head=False)
@sse.for_eventsource
async def _eventsource_chat(request: web.Request) -> web.StreamResponse:
    # A link, a prefetch or an image must never start a run.
    if not sse.accepted(request):
        raise Refusal("invalid", f"Accept: GET /chat is for EventSource ({sse.CONTENT_TYPE}).")
    server = request.app[SERVER]
    ticket = await sse.holder(request)
    user = ticket.user if ticket else await caller(request)
    resumed = sse_single_run.last_event(request)
    if resumed:
        run_id = resumed.run_id
        after = resumed.after or 0
        user, _ = await readable_run(server, user, run_id)
    else:
        keys = ("message", "thread_id", "graph", "run_id")
        given = {key: request.query[key] for key in keys if key in request.query}
        if ticket:
            run_id = given.setdefault("run_id", ticket.run_id or "")
            if not ticket.run_id or run_id != ticket.run_id:
                raise Refusal("forbidden", "A ticket starts only the run_id that it was made for.")
        user, command = await _admit(server, user, commands.Start.parse(given))
        started = await start(server, user, command)
        run_id = started["run_id"]
        after = 0
    run = await server.readable_run(user, run_id)
    return await sse_single_run.stream(request, user, run, after, append_only=True)


@routes.post("/chat")
async def _chat(request: web.Request) -> web.StreamResponse:
    user = await caller(request)
    given = await body_object(request, user)
    if "message" not in given and "input" not in given:
        rest = [key for key in given if key not in commands.Start.model_fields]
        if rest:
            given["input"] = {key: given.pop(key) for key in rest}
    server = request.app[SERVER]
    user, command = await _admit(server, user, commands.Start.parse(given))
    started = await start(server, user, command)
    return await _outcome(request, user, started["run_id"], after=0)


@routes.post("/resume")
async def _resume(request: web.Request) -> web.StreamResponse:
    server = request.app[SERVER]
    user = await caller(request)
    given = commands.ResumeOne.parse(await body_object(request, user))
    user, command = await _admit_answer(request, user, given)
    [approval_id] = command.answers
    run_id = (await resume(server, user, command, once=given.approval_id is None))["run_id"]
    run = await server.database.read(partial(runs.get, run_id=run_id))
    if run and not permissions.can_read(user, run):
        return reply(replies.Reviewed(status=run.status))
    approval = await server.database.read(partial(approvals.get, approval_id=approval_id))
    after = approval.answer.get("after", 0) if approval and approval.answer else 0
    return await _outcome(request, user, run_id, after)


async def _admit(server: Server, user: User, command: _Command) -> tuple[User, _Command]:
    """Authorize a command whose request then stays open, as one of the caller's connections.

    The limit is checked first, so that no run starts or resumes for a caller who is then refused.
    """
    server.quotas.require_connection(user)
    return await authorized(server, user, command)


async def _only_approval(
    server: Server, user: User, thread_id: str
) -> tuple[Approval, list[Approval]]:
    """A thread's one open approval, and all that it has."""
    reader = await for_thread(server, user, thread_id)

    def read(sql: Connection) -> list[Approval]:
        thread = read_head(sql, reader, thread_id).thread
        return approvals.of_thread(sql, thread.id, thread.created_at)

    in_thread = await server.database.read(read)
    match [approval for approval in in_thread if approval.decision is None]:
        case []:
            raise Refusal("conflict", "This thread has no open approval.")
        case [only] if only.required_scope is None:
            return only, in_thread
    raise _needs_id("the approval is guarded, or not the only one")


async def _admit_answer(
    request: web.Request, user: User, given: commands.ResumeOne
) -> tuple[User, commands.Resume]:
    server = request.app[SERVER]
    if given.approval_id:
        answers = {given.approval_id: given.resume}
        return await _admit(server, user, commands.Resume(answers=answers, update=given.update))
    only, in_thread = await _only_approval(server, user, str(given.thread_id))
    command = commands.Resume(answers={only.id: given.resume}, update=given.update)
    user, command = await _admit(server, user, command)
    permissions.require_decider(user, only, server.catalog.exposure(only.graph).policy)
    if await repeats_last_answer(server, user, in_thread, only, given.resume, given.update):
        raise _needs_id("this is the same as your last answer, so it may be a repeat")
    if not await was_sent(server, user, in_thread, only, request[ARRIVED]):
        raise _needs_id("you had not been sent the question that is open")
    return user, command


def _needs_id(why: str) -> Refusal:
    return Refusal("conflict", f"Give `approval_id`: {why}.")


async def _outcome(request: web.Request, user: User, run_id: str, after: int) -> web.StreamResponse:
    server = request.app[SERVER]
    if sse.accepted(request):
        run = await server.readable_run(user, run_id)
        return await sse_single_run.stream(request, user, run, after, until_pause=True)
    with server.quotas.connection(user):
        while True:
            settled = await _pause_or_end(request, run_id)
            # Another client may have answered in between.
            outcome = await _describe(server, user, run_id)
            if outcome and settled:
                return await _seen_by(request, user, settled, reply(outcome))


async def _seen_by(
    request: web.Request, user: User, run: Run, response: web.Response
) -> web.Response:
    """A caller who gets the reply that they waited for is watching the run."""
    server = request.app[SERVER]
    if server.webhooks.receivers.back_end:
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write_eof()
            sighting = Sighting(run.id, run.seq, user.identity, "http")
            server.sightings.note_once_acknowledged([sighting], request.transport)
    return response


async def _pause_or_end(request: web.Request, run_id: str) -> Run | None:
    settled = asyncio.create_task(until(request.app[SERVER].source, run_id, {"waiting", *ENDED}))
    closing = asyncio.create_task(request.app[CONNECTIONS].closing.wait())
    try:
        done, _ = await asyncio.wait([settled, closing], return_when=asyncio.FIRST_COMPLETED)
    finally:
        settled.cancel()
        closing.cancel()
    if settled not in done:
        raise Refusal("unavailable", f"This server is shutting down. The run {run_id} goes on.")
    return settled.result()


async def _describe(server: Server, user: User, run_id: str) -> Mapping[str, Any] | None:
    run = await get_run(server, user, commands.GetRun(run_id=run_id))
    ids = replies.OfRun(thread_id=run["thread_id"], run_id=run_id)
    match run["status"]:
        case "waiting":
            undecided = [approval for approval in run["approvals"] if "decision" not in approval]
            first = undecided[0]
            return replies.TurnInterrupted(
                status="interrupted",
                **ids,
                approval_id=first["approval_id"],
                interrupt=first.get("value"),
                next=first["next"],
                approvals=undecided,
            )
        case "completed":
            count = await count_messages(server, user, run_id)
            ours = replies.TurnDone(status="done", **ids, reply=run["answer"], message_count=count)
            return {**_as_keys(run.get("output")), **ours}
        case "failed":
            return replies.TurnFailed(status="failed", **ids, error=run["error"])
        case "cancelled":
            return replies.TurnCancelled(status="cancelled", **ids, cancelled=run["cancelled"])
    return None


def _as_keys(output: Any) -> dict[str, Any]:
    """A graph's output, as keys to put beside the reply."""
    if isinstance(output, dict):
        return output
    if output is None:
        return {}
    return {"output": output}
