"""The two requests of `DefaultChatTransport`, and the two that it lacks: history and stopping."""

from aiohttp import web

from runwire.chat_apis import new_message
from runwire.chat_apis.ai_sdk.chat_request import ChatRequest, Message
from runwire.chat_apis.ai_sdk.chunks import HEADERS, Chunks
from runwire.chat_apis.ai_sdk.messages import messages_of
from runwire.chat_apis.conversation import Conversation, stop
from runwire.chat_apis.following import follow
from runwire.chat_apis.new_message import NewMessage
from runwire.transports.callers import caller
from runwire.transports.requests import reply
from runwire_protocol import Refusal

routes = web.RouteTableDef()


@routes.post("/ai-sdk/{graph}")
async def _chat(request: web.Request) -> web.StreamResponse:
    user = await caller(request)
    given = await ChatRequest.read(request, user)
    conversation = Conversation(request, user, given.id)
    conversation.server.quotas.require_connection(user)
    if given.messages[-1].role == "user":
        run_id, chunks = await _say(conversation, given)
    else:
        run_id, chunks = await _answer(conversation, given.messages[-1])
    del given  # The stream may be long, and the history large.
    return await follow(conversation, run_id, chunks, HEADERS)


@routes.get("/ai-sdk/{graph}/{thread_id}/stream", allow_head=False)
async def _rejoin(request: web.Request) -> web.StreamResponse:
    """Even a run that has ended is sent, since it may have done so while the client was away."""
    conversation = await Conversation.in_path(request)
    turn = await conversation.current()
    if turn is None:
        return web.Response(status=204)
    return await follow(conversation, turn.id, Chunks(conversation), HEADERS)


@routes.get("/ai-sdk/{graph}/{thread_id}/messages")
async def _messages(request: web.Request) -> web.Response:
    conversation = await Conversation.in_path(request)
    return reply(messages_of(await conversation.history()))


routes.post("/ai-sdk/{graph}/{thread_id}/stop")(stop)


async def _say(conversation: Conversation, given: ChatRequest) -> tuple[str, Chunks]:
    *before, said = given.messages
    earlier = {each.id for each in before if each.role == "user"}
    asks_again = given.trigger == "regenerate-message"
    is_first_sending = not asks_again and given.message_id is None
    place = await new_message.place_of(conversation, said.id, earlier, is_new=is_first_sending)
    if asks_again and place.own:
        # It names an answer that has been replaced already, if this request is a repeat.
        siblings = place.own["siblings"]
        asks_again = given.message_id == place.own["run_id"] or given.message_id not in siblings
    request_id = "first" if is_first_sending else None
    context = given.model_extra or {}
    message = NewMessage(said.checked_id(), said.said(), request_id, asks_again, context=context)
    run_id = await new_message.earlier_run(conversation, message)
    run_id = run_id or await new_message.take(conversation, message, place)
    follows_a_stop = place.previous is not None and place.previous["status"] != "completed"
    return run_id, Chunks(conversation, in_step=not (place.left_out or follows_a_stop))


async def _answer(conversation: Conversation, last: Message) -> tuple[str, Chunks]:
    turn = await conversation.current()
    if turn is None or last.id != turn.id:
        raise Refusal(
            "not_found", "messages: the last must be the person's, or the thread's latest answer."
        )
    answers = last.answers(turn)
    await conversation.answer(turn, answers)
    # The client goes on with the message that it has. That is all of it, unless this is a repeat.
    is_repeat = not any(question.id in answers for question in turn.open_questions)
    return turn.id, Chunks(conversation, turn.items(), in_step=not is_repeat)
