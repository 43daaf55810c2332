"""What a person's message means, by the server's own record of the thread.

Of the history that a client sends, only the last of the person's messages is read. The ids of the
others say where the client thinks it is.

    The record has that message    It is
    not at all                     a new turn
    with other content             an edit: a new turn in that one's place
    as it is                       a repeat or, if the client asks again, a regenerated turn
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy import Connection

from runwire.chat_apis.attachments import File, Inline
from runwire.chat_apis.bodies import require_whole
from runwire.chat_apis.conversation import Conversation
from runwire.chat_apis.turns import CLIENT_MESSAGE_ID, said_id
from runwire.commands.branch import start_over
from runwire.commands.handler_actions import authorized
from runwire.commands.start import start
from runwire.graphs.loading import inputs
from runwire.json_values import digest
from runwire.store import runs
from runwire_protocol import ENDED, Refusal, Snapshot, commands, results

MAX_PARTS = 100
"""Of one message. Each file among them is stored with transactions of its own."""


@dataclass(frozen=True)
class NewMessage:
    id: str
    parts: Sequence[str | File]
    request_id: str | None
    """The same if the request is sent again. None where the protocol gives no such thing."""
    asks_again: bool
    """Whether the client wants another answer, if the message has had one."""
    input: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    """The keys of these two that the policy does not open are dropped."""


@dataclass(frozen=True)
class Place:
    """Where a client's history meets the record."""

    head: Snapshot | None = None
    own: results.Turn | None = None
    """The turn that this very message began."""
    previous: Snapshot | None = None
    """Or else the newest turn that the client has."""
    left_out: Snapshot | None = None
    """The turn after that one."""


async def place_of(
    conversation: Conversation, message_id: str, earlier: Collection[str], *, is_new: bool = False
) -> Place:
    """`is_new` says that the client has only just made this id."""
    head = left_out = None
    async for run in conversation.newest_first():
        head = head or run
        began_with = said_id(run)
        if began_with == message_id:
            return Place(head, own=run)
        if began_with in earlier:
            return Place(head, previous=run, left_out=left_out)
        if is_new and not earlier:  # There is nothing to look for.
            break
        if began_with:  # A retry has no message of its own.
            left_out = run
    return Place(head)


async def earlier_run(conversation: Conversation, message: NewMessage) -> str | None:
    """The run that this request made when it was first sent."""
    if message.request_id is None:
        return None
    return await _if_made(conversation, _run_id(conversation, message, message.request_id))


async def take(
    conversation: Conversation,
    message: NewMessage,
    place: Place,
    *,
    in_place_of: Snapshot | None = None,
    if_busy: commands.IfBusy = "reject",
) -> str:
    """Return the id of the run that answers the message, which is started unless it has been."""
    conversation.server.quotas.require_connection(conversation.user)
    own = place.own
    replaced = own or in_place_of
    content = await _content(conversation, message, replaced)
    is_unchanged = own is not None and await _says(conversation, own, content)
    if own and is_unchanged and (own["status"] in ("queued", "running") or not message.asks_again):
        return own["run_id"]
    if place.head and place.head["status"] not in ENDED and if_busy == "reject":
        await conversation.until_stopped(place.head["run_id"])
    replaced_id = replaced["run_id"] if replaced else None
    run_id = _run_id(conversation, message, message.request_id or replaced_id)
    try:
        if replaced_id and is_unchanged:
            await conversation.do(commands.Fork(from_run_id=replaced_id, run_id=run_id))
        else:
            command = _start_command(conversation, message, content, run_id, if_busy)
            await _start(conversation, command, message.id, replaced_id)
    except Refusal as refusal:
        # Its twin may have come first, with other uploads of the same files.
        if refusal.code != "conflict" or not await _if_made(conversation, run_id):
            raise
    conversation.set_going[run_id] = None
    return run_id


def _run_id(conversation: Conversation, message: NewMessage, request: str | None) -> str:
    """Run ids are global, and a client's ids may be as plain as `1`."""
    return digest([conversation.user.identity, conversation.thread_id, message.id, request])


async def _if_made(conversation: Conversation, run_id: str) -> str | None:
    database = conversation.server.database
    run = await database.read(partial(runs.get, run_id=run_id))
    here = (conversation.thread_id, conversation.served.name)
    if run is None or run.deleted or (run.thread_id, run.graph) != here:
        return None
    await database.flush()  # The first request may still be waiting for the disk.
    return run_id


async def _content(
    conversation: Conversation, message: NewMessage, replaced: Snapshot | None
) -> str | list[dict[str, Any]]:
    parts = [part for part in message.parts if part]
    if not parts:
        raise Refusal("invalid", "messages: the person's message has no text and no file.")
    require_whole(conversation.request, parts)
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return "\n".join(texts)
    inline = Inline(conversation.server, conversation.user, conversation.served.name)
    if replaced:
        await inline.reuse_those_of(replaced)
    return [
        {"type": "text", "text": part} if isinstance(part, str) else await inline.block(part)
        for part in parts
    ]


async def _says(
    conversation: Conversation, turn: Snapshot, content: str | list[dict[str, Any]]
) -> bool:
    """Whether this is the turn's message, as it is shown or as it was before a redaction."""
    shown = turn["messages"][0]
    if _essence(content) == _essence(shown.get("blocks") or shown["text"]):
        return True

    def as_sent(sql: Connection) -> Any:
        run = runs.get(sql, turn["run_id"])
        return runs.request(sql, run).get("input") if run else None

    sent = inputs.transcript_messages(await conversation.server.database.read(as_sent))
    return bool(sent) and _essence(content) == _essence(sent[-1].get("blocks") or sent[-1]["text"])


def _essence(content: str | list[dict[str, Any]]) -> tuple[str, list[Any]]:
    if isinstance(content, str):
        return content, []
    text = "".join(block["text"] for block in content if block["type"] == "text")
    files = [block for block in content if block["type"] != "text"]
    return text, [block.get("upload_id") or block.get("url") for block in files]


def _start_command(
    conversation: Conversation,
    message: NewMessage,
    content: object,
    run_id: str,
    if_busy: commands.IfBusy,
) -> commands.Start:
    served = conversation.served
    inputs.require_chat(served)
    given = {key: value for key, value in message.input.items() if key in served.open_inputs}
    context = {k: v for k, v in message.context.items() if k in served.policy.context_keys}
    require_whole(conversation.request, [given, context])
    return commands.Start.parse(
        {
            "graph": served.name,
            "thread_id": conversation.thread_id,
            "run_id": run_id,
            "input": {**given, **inputs.from_message(content)},
            "context": context or None,
            "if_busy": if_busy,
        }
    )


async def _start(
    conversation: Conversation, command: commands.Start, message_id: str, replaced_id: str | None
) -> None:
    server = conversation.server
    user, command = await authorized(server, conversation.user, command)
    # Only now, since what an auth handler is told of also becomes a new thread's metadata.
    command = command.model_copy(update={"metadata": {CLIENT_MESSAGE_ID: message_id}})
    if replaced_id:
        await start_over(server, user, command, replaced_id)
    else:
        await start(server, user, command)
