"""The channel protocol's commands and subscriptions, and their routes over HTTP and SSE."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from aiohttp import web

from runwire.langgraph_api import models, resume
from runwire.langgraph_api.ignored_fields import HEADER, Ignored, sift_context
from runwire.langgraph_api.models import Unsupported
from runwire.langgraph_api.routes.authorizing import allowed_to_answer, launch
from runwire.langgraph_api.routes.channel_methods import READS, STARTS
from runwire.langgraph_api.routes.routing import Call, Routes
from runwire.langgraph_api.routes.streaming import Stream, message
from runwire.langgraph_api.streams.channels import read_channels
from runwire_protocol import Refusal

routes = Routes()

EVENTS = "/threads/{thread_id}/stream/events"
# A subscription comes after the run has started, and may ask for any of these.
_EVERY_CHANNEL = {
    "stream_mode": ["values", "messages-tuple", "updates", "custom", "tools", "tasks"],
    "stream_subgraphs": True,
}


@routes.on("POST", "/threads/{thread_id}/commands")
async def _command(call: Call) -> dict[str, Any]:
    command = await call.body(models.Envelope)
    return {"type": "success", "id": command.id, "result": await do(call, command)}


@routes.on("POST", EVENTS)
async def _stream(call: Call) -> web.StreamResponse:
    found = await subscribe(call, await call.body(models.Filter))

    async def messages() -> AsyncGenerator[bytes, None]:
        async with aclosing(found):
            async for event in found:
                yield message(event["method"], event, event["event_id"])

    with Stream(call) as stream:
        return await stream.events(messages(), {})


async def do(call: Call, command: models.Envelope) -> dict[str, Any]:
    server = call.server
    user = call.user
    thread_id = call.thread_id
    ignored = Ignored()
    if command.method in READS:
        return await READS[command.method](await call.allowed_to("read"), command.params)
    if command.method == "run.start":
        body = models.NewRun.read({**command.params, **_EVERY_CHANNEL, "if_not_exists": "create"})
        _, api_run = await launch(call, body, ignored)
    elif command.method in STARTS:
        asked = STARTS[command.method](command.params)
        thread = (await (await call.allowed_to("read")).head()).thread
        assistant = thread.assistant_id or server.catalog.get(thread.graph).name
        body = models.NewRun.read({**asked, **_EVERY_CHANNEL, "assistant_id": assistant})
        _, api_run = await launch(call, body, ignored)
    elif command.method == "input.respond":
        given = models.Responding.read(command.params)
        call = await call.allowed_to("read")  # On a socket, the thread may be new since its start.
        served = server.catalog.get_or_stand_in((await call.head()).thread.graph or "")
        given = sift_context(served, user, given, ignored)
        answers = {each.interrupt_id: each.response for each in given.responses}
        if given.interrupt_id:
            answers[given.interrupt_id] = given.response
        if not answers:
            raise Refusal("invalid", "interrupt_id: name the interrupt that this answers.")
        user = (await allowed_to_answer(call, given, answers)).user
        api_run = await resume.answer(
            server, user, thread_id, served.name, answers, given.steering, given.options
        )
    else:
        raise Unsupported(f"method {command.method!r}")
    result = {"run_id": api_run.id, "thread_id": thread_id}
    headers = ignored.report(thread_id)
    if headers:  # A socket has no headers, so the result names the ignored fields.
        result["ignored"] = headers[HEADER]
    return result


async def subscribe(call: Call, wanted: models.Filter) -> AsyncGenerator[dict[str, Any], None]:
    thread = (await call.head()).thread
    return read_channels(call.server, call.user, thread, await call.current_api_run(), wanted)
