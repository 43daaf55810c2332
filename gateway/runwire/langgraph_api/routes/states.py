"""Reading and writing a thread's state."""

from functools import partial
from typing import Any

from aiohttp import web

from runwire.commands.asked import Asked
from runwire.commands.update_state import update_state
from runwire.langgraph_api import models
from runwire.langgraph_api.edit_breakpoints import breakpoints_after_edit
from runwire.langgraph_api.ignored_fields import Ignored, only_chooses_turn, sift_write
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.state_json import checkpoint_of, state_of
from runwire.langgraph_api.thread_reader import ThreadReader
from runwire.transports.requests import reply
from runwire_protocol import ENDED, Refusal, commands

routes = Routes()


@routes.on("GET", "/threads/{thread_id}/state", "/threads/{thread_id}/state/{checkpoint_id}")
async def _get(call: Call) -> dict[str, Any]:
    return await read_state(
        call, call.path.checkpoint_id, "", call.query(models.StateRead).subgraphs
    )


@routes.on("POST", "/threads/{thread_id}/state/checkpoint")
async def _get_at(call: Call) -> dict[str, Any]:
    body = await call.body(models.StateRead)
    where = body.checkpoint
    return await read_state(call, where.checkpoint_id, where.checkpoint_ns, body.subgraphs)


async def read_state(
    call: Call, checkpoint_id: str | None, ns: str, subgraphs: bool
) -> dict[str, Any]:
    naming = None if ns else checkpoint_id
    reader = await ThreadReader.settled(call.server, call.user, call.thread_id, naming)
    if not ns and checkpoint_id in (None, reader.head.checkpoint_id):
        head = await reader.state(call.server, subgraphs=subgraphs)
        return await reader.with_metadata(call.server, head)
    async with reader.opened(call.server) as state:
        if ns:
            within = await state.history_within(ns, at=checkpoint_id)
            past = next(iter(await reader.own(call.server, within)), None)
        else:
            past = await state.read_past(str(checkpoint_id), subgraphs=subgraphs)
    if past is None:
        raise Refusal("not_found", "There is no such checkpoint in this thread.")
    approvals = await Asked(call.server.database, reader.head.thread).at(past)
    return await reader.with_metadata(call.server, state_of(past, reader.view, approvals))


@routes.on("POST", "/threads/{thread_id}/state")
async def _write(call: Call) -> web.Response:
    body = await call.body(models.StateWrite)
    ignored = Ignored()
    call = await call.allowed_to("update")
    ns = body.checkpoint.checkpoint_ns
    at = None
    if not ns:  # A subgraph is edited only at the thread's head.
        at = body.checkpoint.checkpoint_id or body.checkpoint_id
    before = await ThreadReader.read(call.server, call.user, call.thread_id, at)
    if body.values and not ns:
        values = await sift_write(call.server, before.head, body.values, ignored)
        body = body.model_copy(update={"values": values})
    if at and await only_chooses_turn(call.server, call.user, before.head, at, body):
        checkpoint_id = at
    else:
        checkpoint_id = await _update(call, before, at, body)
    where = {"thread_id": call.thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
    checkpoint = checkpoint_of({"configurable": where})
    response = reply(
        {"checkpoint": checkpoint, "configurable": where, "checkpoint_id": checkpoint_id}
    )
    response.headers.update(ignored.report(call.thread_id))
    return response


async def _update(call: Call, before: ThreadReader, at: str | None, body: models.StateWrite) -> str:
    ns = body.checkpoint.checkpoint_ns
    command = commands.UpdateState.parse(
        {
            "thread_id": call.thread_id,
            "values": body.values,
            "as_node": body.as_node,
            "checkpoint_id": at,
            "ns": ns.split("|") if ns else [],
        }
    )
    wait_at = None if ns else partial(breakpoints_after_edit, call.server)
    made = await update_state(call.server, call.user, command, wait_at=wait_at)
    if before.open_approvals:
        # A run that asks the same again does so at once, and the client's next call is its answer.
        async with before.opened(call.server) as state:
            edited = None if ns else await state.read_past(made["checkpoint_id"])
        card = before.open_approvals[0].card
        may_ask_again = edited is None or set(edited.next) & set(card["next"])
        if may_ask_again:
            await before.until(call.server, {"waiting", *ENDED})
    return made["checkpoint_id"]
