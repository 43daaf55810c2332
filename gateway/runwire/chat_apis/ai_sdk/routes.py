"""The two requests of `DefaultChatTransport`, and the two that it lacks: history and stopping."""

from dataclasses import replace

from aiohttp import web

from runwire.chat_apis import new_message
from runwire.chat_apis.ai_sdk.chat_request import ChatRequest, Message
from runwire.chat_apis.ai_sdk.chunks import HEADERS, Chunks
from runwire.chat_apis.ai_sdk.messages import messages_of
from runwire.chat_apis.conversation import Conversation, stop
from runwire.chat_apis.following import follow
from runwire.chat_apis.new_message import NewMessage, Place
from runwire.transports.callers import caller
from runwire.transports.requests import reply
from runwire_protocol import Refusal

routes = web.RouteTableDef()

_FIRST_SENDING = "first"
"""Stands for a request's id, which this protocol lacks, the first time that a message arrives."""


@routes.post("/ai-sdk/{graph}")
async def _chat(request: web.Request) -> web.StreamResponse:
    user = await caller(request)
    given = await ChatRequest.read(request, user)
    conversation = Conversation(request, user, given.id)
    conversation.server.quotas.require_connection(user)
    if given.messages[-1].role == "user":
        run_id, chunks = await _say(conversation, given)
    else:
        run_id, chunks = await _answer(conversation, given)
    del given  # The stream may be long, and the history large.
    return await follow(conversation, run_id, chunks, HEADERS)


@routes.get("/ai-sdk/{graph}/{thread_id}/stream", allow_head=False)
async def _rejoin(request: web.Request) -> web.StreamResponse:
    """Even a run that has ended is sent, since it may have done so while the client was away."""
    conversation = await Conversation.in_path(request)
    turn = await conversation.current()
    if turn is None:
        return web.Response(status=204)
    return await follow(conversation, turn.id, Chunks(conversation, has_history=False), HEADERS)


@routes.get("/ai-sdk/{graph}/{thread_id}/messages")
async def _messages(request: web.Request) -> web.Response:
    conversation = await Conversation.in_path(request)
    return reply(messages_of(await conversation.history()))


routes.post("/ai-sdk/{graph}/{thread_id}/stop")(stop)


async def _say(conversation: Conversation, given: ChatRequest) -> tuple[str, Chunks]:
    *before, said = given.messages
    context = given.model_extra or {}
    message = NewMessage(said.checked_id(), said.said(), _FIRST_SENDING, False, context=context)
    # Before the transcript is read, so that a twin which commits meanwhile has this one's run id.
    first_run_id = await new_message.earlier_run(conversation, message)
    is_new = given.trigger == "submit-message" and given.message_id is None
    earlier = {each.id for each in before if each.role == "user"}
    place = await new_message.place_of(conversation, said.id, earlier, is_new=is_new)
    if not is_new and (first_run_id or place.own):
        first_run_id = None
        message = replace(message, request_id=None, asks_again=_asks_again(given, place))
    run_id = first_run_id or await new_message.take(conversation, message, place)
    # After a refused answer, `sendMessage()` goes on with the message that held that answer.
    has_wrong_parts = given.trigger == "submit-message" and given.message_id not in (None, said.id)
    has_history = _has_history(before[-1] if before else None, place)
    return run_id, Chunks(conversation, has_history=has_history, has_wrong_parts=has_wrong_parts)


def _asks_again(given: ChatRequest, place: Place) -> bool:
    """A regenerate that names an answer which has been replaced already is a repeat."""
    if given.trigger != "regenerate-message" or place.own is None:
        return False
    return given.message_id == place.own["run_id"] or given.message_id not in place.own["siblings"]


def _has_history(previous: Message | None, place: Place) -> bool:
    """Whether the client's message before the person's is the answer that the record has there."""
    if place.own:
        return (previous.id if previous else None) == place.own.get("parent_run_id")
    if previous is None or place.head is None:
        return previous is None and place.head is None
    return previous.is_all_of(place.head)


async def _answer(conversation: Conversation, given: ChatRequest) -> tuple[str, Chunks]:
    last = given.messages[-1]
    turn = await conversation.current()
    if turn is None or last.id != turn.id:
        raise Refusal(
            "not_found", "messages: the last must be the person's, or the thread's latest answer."
        )
    answers = last.answers(turn)
    await conversation.answer(turn, answers)
    # The client goes on with the message that it has. That is all of it, unless this is a repeat.
    is_repeat = not turn.awaits_any(answers)
    has_wrong_parts = is_repeat or given.message_id not in (None, turn.id)
    return turn.id, Chunks(conversation, turn.items(), has_wrong_parts=has_wrong_parts)
