"""AG-UI's one request, and the three that it lacks: rejoining, history and stopping."""

import asyncio
from contextlib import suppress

from aiohttp import web

from runwire.chat_apis import new_message
from runwire.chat_apis.ag_ui import interrupts
from runwire.chat_apis.ag_ui.events import Events
from runwire.chat_apis.ag_ui.messages import messages_of
from runwire.chat_apis.ag_ui.run_input import Message, RunInput
from runwire.chat_apis.ag_ui.shared_state import changed_by_page, last_state
from runwire.chat_apis.conversation import Conversation, stop
from runwire.chat_apis.following import follow
from runwire.chat_apis.new_message import NewMessage, Place
from runwire.chat_apis.turns import Text, Turn
from runwire.delivery.waiting import until
from runwire.graphs.page_calls import ending_the_turn
from runwire.transports import sse
from runwire.transports.callers import caller
from runwire.transports.requests import reply
from runwire_protocol import ENDED, Refusal, commands

routes = web.RouteTableDef()

_TOLD_AS_EVENTS = {
    "conflict",
    "thread_busy",
    "already_decided",
    "approval_expired",
    "invalid_answer",
}
"""The protocol wants `RUN_ERROR` for these. Other refusals have their HTTP status."""
_FINISHING_SECONDS = 10


@routes.post("/ag-ui/{graph}")
async def _run(request: web.Request) -> web.StreamResponse:
    conversation, given = await _read(request)
    try:
        run_id, in_step = await _act(conversation, given)
    except Refusal as refusal:
        if refusal.code not in _TOLD_AS_EVENTS:
            raise
        events = Events(conversation, given)
        events.refuse(refusal)
        return sse.whole(events.take_unsent())
    events = Events(conversation, given, in_step)
    del given  # The stream may be long, and the history large.
    return await _stream(conversation, run_id, events)


@routes.post("/ag-ui/{graph}/connect")
async def _connect(request: web.Request) -> web.StreamResponse:
    conversation, given = await _read(request)
    turn = await conversation.current()
    events = Events(conversation, given)
    del given
    events.draw_state(await last_state(conversation))
    return await _stream(conversation, turn.id if turn else None, events)


@routes.get("/ag-ui/{graph}/{thread_id}/messages")
async def _messages(request: web.Request) -> web.Response:
    conversation = await Conversation.in_path(request)
    return reply(messages_of(await conversation.history()))


routes.post("/ag-ui/{graph}/{thread_id}/stop")(stop)


async def _read(request: web.Request) -> tuple[Conversation, RunInput]:
    user = await caller(request)
    given = await RunInput.read(request, user)
    conversation = Conversation(request, user, given.thread_id)
    conversation.server.quotas.require_connection(user)
    return conversation, given


async def _stream(
    conversation: Conversation, run_id: str | None, events: Events
) -> web.StreamResponse:
    if run_id:
        return await follow(conversation, run_id, events)
    events.end_with_no_run()
    return sse.whole(events.take_unsent())


async def _act(conversation: Conversation, given: RunInput) -> tuple[str | None, Text | None]:
    """Do what is new in the request. Return the run to stream, and `in_step` for its events."""
    spoken = [each for each in given.messages if each.role in ("user", "assistant", "tool")]
    entries = given.resume or []
    only_gives_up = all(entry.status == "cancelled" for entry in entries)
    if spoken and spoken[-1].role == "user":
        earlier = {each.id for each in spoken[:-1] if each.role == "user"}
        place = await new_message.place_of(conversation, spoken[-1].id, earlier)
        # A graph may ask before it has said anything, so an answer's history may end here too.
        is_answer = entries and place.own is not None
        if not is_answer:
            if not only_gives_up:
                raise Refusal("conflict", "Send the answers first, and then the new message.")
            return await _say(conversation, given, spoken, place)
    turn = await conversation.current()
    if turn is None and entries:  # A stream that merely ended would pass for an answer taken.
        raise Refusal("not_found", "resume: there is no such thread.")
    if turn is None:
        return None, None
    answers = interrupts.answers_in(turn, entries)
    # Otherwise it is a repeat or a rejoin, which knows nothing of what the run has asked since.
    if turn.awaits_any(answers):
        interrupts.require_all_addressed(turn, entries)
    await conversation.answer(turn, answers | interrupts.results_in(turn, spoken))
    return turn.id, None


async def _say(
    conversation: Conversation, given: RunInput, spoken: list[Message], place: Place
) -> tuple[str, Text | None]:
    said = spoken[-1].read_content()
    behind_at = place.previous if place.previous is not place.head else None
    changed = await changed_by_page(conversation, given.shared_state, behind_at)
    message = NewMessage(said.id, said.parts(), given.run_id, True, changed, given.run_context())
    if run_id := await new_message.earlier_run(conversation, message):
        return run_id, None
    if_busy: commands.IfBusy = "reject"
    is_busy = place.head is not None and place.head["status"] != "completed"
    turn = await conversation.current() if is_busy else None
    if turn and turn.open_questions:
        interrupts.require_all_addressed(turn, given.resume or [])
        if_busy = "interrupt"
        await _finish_with_results(conversation, turn, spoken)
    replaced = place.left_out if given.replaces_left_out else None
    run_id = await new_message.take(
        conversation, message, place, in_place_of=replaced, if_busy=if_busy
    )
    is_plain = isinstance(said.content, str) and _has_the_head(spoken[:-1], place)
    return run_id, Text(said.id, "user", str(said.content)) if is_plain else None


async def _finish_with_results(
    conversation: Conversation, turn: Turn, spoken: list[Message]
) -> None:
    """A page may carry out a call and want no reply. Its result comes with the next message."""
    if results := interrupts.results_in(turn, spoken):
        await conversation.answer(turn, {k: ending_the_turn(v) for k, v in results.items()})
        with conversation.server.quotas.connection(conversation.user), suppress(TimeoutError):
            async with asyncio.timeout(_FINISHING_SECONDS):
                await until(conversation.server.source, turn.id, {"waiting", *ENDED})


def _has_the_head(before: list[Message], place: Place) -> bool:
    head = place.head
    if head is None or not before:
        return head is None and not before
    if head is not place.previous or head["status"] != "completed":
        return False
    last = head["messages"][-1]
    return (before[-1].id, before[-1].content) == (last["message_id"], last["text"])
