"""Streaming a run to a drawing, until it ends or has a question for the caller.

A run that waits for someone else, as a guarded approval does, is followed through its pause.

A snapshot has only the latest `progress`, and the graph may be well ahead when a stream opens. So
the request that set a run going reads its log from that point. Any other begins with a snapshot.
"""

from typing import Any

import orjson
from aiohttp import web

from runwire.access.identity import User
from runwire.chat_apis.conversation import Conversation
from runwire.chat_apis.drawing import Drawing
from runwire.chat_apis.turns import Turn
from runwire.commands.authorization import readable_run
from runwire.transports import sse
from runwire.transports.callers import caller
from runwire.transports.connection import Connection
from runwire.transports.requests import hang_up
from runwire_protocol import ENDED, Fold, Refusal

_CHANGES_OF_STATUS = {"status", "decision", "done", "error", "cancelled"}


async def follow(
    conversation: Conversation, run_id: str, drawing: Drawing, headers: dict[str, str] | None = None
) -> web.StreamResponse:
    request, server = conversation.request, conversation.server
    user, run = await readable_run(server, conversation.user, run_id)

    async def still_reading() -> User:
        reader, _ = await readable_run(server, await caller(request), run_id)
        return reader

    with Connection(request, "sse", 1) as connection:
        connection.admit(user)
        connection.keep_checking(still_reading)
        connection.following.on_end = connection.outbox.close
        fold = Fold(conversation.set_going.get(run_id))
        after = fold.seq if run_id in conversation.set_going else None
        connection.following.subscribe(user, run, after)
        response = await sse.open_stream(request, headers)
        reader = _Reader(conversation, drawing, fold)

        async def write(lines: bytes) -> None:
            if reader.is_done:
                return
            await reader.read(lines)
            if reader.is_done:
                connection.following.close()
                connection.outbox.close()
            if unsent := drawing.take_unsent():
                await response.write(unsent)

        try:
            await connection.pump(write)
        finally:
            if not reader.is_done:  # These clients would take a clean end for the answer's end.
                hang_up(request)
    return response


class _Reader:
    """Most events are drawn as they come. After the others, the whole turn is compared."""

    def __init__(self, conversation: Conversation, drawing: Drawing, fold: Fold) -> None:
        self.is_done = False
        self._conversation = conversation
        self._drawing = drawing
        self._fold = fold
        self._turn: Turn | None = None
        self._early_progress: list[Any] = []
        self._is_behind = False

    async def read(self, lines: bytes) -> None:
        drawing = self._drawing
        for line in lines.split(b"\n"):
            envelope = orjson.loads(line)
            name, data = envelope["event"], envelope["data"]
            if "seq" in envelope and name != "snapshot":
                self._fold.apply(envelope)
                if name == "progress":
                    self._report({k: v for k, v in data.items() if k != "from_task_id"})
                elif self._turn and not drawing.is_wrong:
                    self._draw(self._turn, name, data)
            elif name == "snapshot":
                drawing.is_wrong = self._turn is not None  # Events were missed.
                self._fold = Fold(data)
                self._is_behind = True
                if data["status"] == "running" and "progress" in data:
                    self._report(data["progress"])
            elif name == "synced" and self._turn is None:
                self._is_behind = True
            elif name == "ping":
                drawing.send_raw(b": ping\n\n")
            elif name == "nack":
                drawing.refuse(Refusal(data["code"], data["message"]))
                self.is_done = True
                return
        if self._is_behind or drawing.is_wrong:
            await self._catch_up()

    def _report(self, progress: Any) -> None:
        if self._turn:
            self._drawing.draw_progress(progress)
        else:
            self._early_progress.append(progress)

    def _draw(self, turn: Turn, name: str, data: Any) -> None:
        drawing = self._drawing
        if name == "retract":
            item_id = data.get("message_id") or turn.scoped(data.get("call_id") or data["ui_id"])
            drawing.retract(item_id, data.get("replaced_by"))
        elif name == "state":
            drawing.draw_state(data)
        elif self._is_behind:
            return  # Or this would overtake an item that has yet to be drawn.
        elif name == "token":
            drawing.append("text", data["message_id"], data["text"])
        elif name == "reasoning":
            drawing.append("reasoning", data["message_id"], data.get("text", ""))
        elif _needs_the_turn(name, data):
            self._is_behind = True
        elif name == "message":
            drawing.draw(turn.text(data))
        elif name == "ui":
            drawing.draw(turn.component(data))
        elif name == "tool" and data["status"] != "waiting" and (call := turn.call(data)):
            drawing.draw(call)  # One that waits is drawn at the pause, with its approval.

    async def _catch_up(self) -> None:
        drawing = self._drawing
        is_first = self._turn is None
        turn = self._turn = await self._conversation.turn(self._fold.snapshot())
        self._is_behind = False
        if is_first:
            await drawing.begin(turn)
            for progress in self._early_progress:
                drawing.draw_progress(progress)
        if not drawing.is_wrong:
            self._draw_all(turn)
        if drawing.is_wrong:
            drawing.is_wrong = False
            await drawing.redraw(turn)
            self._draw_all(turn)
        status = turn.run["status"]
        if status in ENDED or (status == "waiting" and turn.open_questions):
            drawing.close_texts()
            await drawing.end(turn)
            self.is_done = True

    def _draw_all(self, turn: Turn) -> None:
        for item in turn.items():
            self._drawing.draw(item)


def _needs_the_turn(name: str, data: Any) -> bool:
    if name == "message":
        return data["role"] == "user" or "blocks" in data
    return name in _CHANGES_OF_STATUS or (name == "ui" and "merge" in data)
