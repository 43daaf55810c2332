"""One caller's dealings with one thread, all of them through commands."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
from aiohttp import web

from runwire.access import permissions
from runwire.access.identity import User
from runwire.chat_apis.attachments import Links
from runwire.chat_apis.bodies import require_whole
from runwire.chat_apis.questions import STOP, Question, joined, questions_in
from runwire.chat_apis.turns import Turn
from runwire.commands.dispatch import execute
from runwire.commands.handler_actions import authorized
from runwire.delivery.waiting import until
from runwire.store import approvals
from runwire.store.rows import Approval
from runwire.transports.callers import caller
from runwire.transports.requests import SERVER, reply
from runwire_protocol import ENDED, Refusal, Snapshot, commands, results

_MAX_RUNS = 1000
_MAX_HISTORY_BYTES = 2 << 20
"""A client sends its history back, so that must fit in a command with room to spare."""
_STOP_SECONDS = 10
_OVERTAKING_SECONDS = 0.5


class Conversation:
    """A thread that does not exist is empty, and so is one that the caller may not read."""

    def __init__(self, request: web.Request, user: User, thread_id: str) -> None:
        self.request = request
        self.server = request.app[SERVER]
        self.user = user
        self.served = self.server.catalog.get(request.match_info["graph"])
        self.thread_id = commands.GetThread.parse({"thread_id": thread_id}).thread_id
        self.set_going: dict[str, Snapshot | None] = {}
        """The runs that this request answered, as they then stood. None for one that it started."""
        self._links = Links(request, user)

    @classmethod
    async def in_path(cls, request: web.Request) -> "Conversation":
        return cls(request, await caller(request), request.match_info["thread_id"])

    async def do(self, command: commands.Command) -> Any:
        return await execute(self.server, *await authorized(self.server, self.user, command))

    async def newest_first(self, through: str | None = None) -> AsyncIterator[results.Turn]:
        """The head's branch, or that which ends with the run `through`."""
        page = commands.GetThread(thread_id=self.thread_id, limit=2, cursor=through)
        count = 0
        while count < _MAX_RUNS:
            try:
                thread = await self.do(page)
            except Refusal as refusal:
                if refusal.code == "not_found":
                    return
                raise
            if thread["graph"] not in (None, self.served.name):
                raise Refusal("conflict", f"This thread belongs to the graph {thread['graph']!r}.")
            for run in reversed(thread["runs"]):
                yield run
            if "cursor" not in thread:
                return
            count += len(thread["runs"])
            more = {"cursor": thread["cursor"], "limit": min(100, _MAX_RUNS - count)}
            page = page.model_copy(update=more)
            await asyncio.sleep(0)  # Reading SQLite never suspends.

    async def unfinished(self) -> list[Snapshot]:
        """Newest first."""
        found: list[Snapshot] = []
        async for run in self.newest_first():
            if run["status"] not in ENDED:
                found.append(run)
            elif run["status"] != "cancelled":  # That one may have been taken out of the queue.
                break
        return found

    async def current(self) -> Turn | None:
        """The run that is under way or waiting, or else the last."""
        found = None
        async for run in self.newest_first():
            if found is None or run["status"] not in ENDED:
                found = run
            if run["status"] not in ("queued", "cancelled"):
                break
        return await self.turn(found) if found else None

    async def history(self, before: str | None = None) -> list[Turn]:
        """The newest turns, oldest first."""
        turns: list[Turn] = []
        size = 0
        async for run in self.newest_first(before):
            if run["run_id"] != before:
                turns.append(await self.turn(run))
                size += len(
                    orjson.dumps([run["messages"], run["tools"], run["ui"], run["approvals"]])
                )
            if size > _MAX_HISTORY_BYTES:
                break
        return turns[::-1]

    async def turn(self, run: Snapshot) -> Turn:
        await self._links.prepare(run)
        questions: list[Question] = []
        for shown in run["approvals"]:
            card_ids: list[str] = []
            is_callers = "required_scope" not in shown
            if shown["kind"] == "tools" or not is_callers:
                finding = partial(approvals.get, approval_id=shown["approval_id"])
                if stored := await self.server.database.read(finding):
                    card_ids = stored.place.get("card_ids", [])
                    is_callers = is_callers or self._may_decide(stored)
            questions += questions_in(shown, card_ids, is_callers=is_callers)
        return Turn(run, questions, self._links)

    async def answer(self, turn: Turn, answers: Mapping[str, Any]) -> None:
        """Answer questions by their ids. The same answers again change nothing."""
        if stopping := [each for each in turn.questions if answers.get(each.id) is STOP]:
            outcomes = (each.approval.get("decision", {}).get("outcome") for each in stopping)
            if "answered" in outcomes:  # A no that comes after a yes must not stop what that began.
                raise Refusal("already_decided", "This approval was already answered.")
            await self.do(commands.Cancel(run_id=turn.id))
        elif answers:
            require_whole(self.request, answers)
            await self.do(commands.Resume.parse({"answers": joined(turn.questions, answers)}))
            if turn.awaits_any(answers):
                self.set_going[turn.id] = turn.run

    async def until_stopped(self, run_id: str) -> None:
        """If a run is being stopped, give it the time for its repair, so that the next finds room.

        A client sends a Stop and its next message as two requests, and the second may arrive first.
        """
        source = self.server.source
        with self.server.quotas.connection(self.user), suppress(TimeoutError):
            async with asyncio.timeout(_OVERTAKING_SECONDS):
                await until(source, run_id, {"cancelling", *ENDED})
            async with asyncio.timeout(_STOP_SECONDS):
                await until(source, run_id, ENDED)

    def _may_decide(self, approval: Approval) -> bool:
        try:
            permissions.require_decider(self.user, approval, self.served.policy)
        except Refusal:
            return False
        return True


async def stop(request: web.Request) -> web.Response:
    """Stop whatever the thread is doing, however that was started."""
    conversation = await Conversation.in_path(request)
    run_ids = [run["run_id"] for run in await conversation.unfinished()]
    for run_id in run_ids:  # Newest first, or each would let the next begin.
        await conversation.do(commands.Cancel(run_id=run_id))
    if run_ids:
        await conversation.until_stopped(run_ids[-1])
    return reply({"stopped": run_ids})
