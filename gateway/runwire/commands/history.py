"""`get_history` and `get_state`: reading a thread's checkpoints."""

import asyncio
from functools import partial

import orjson
from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import STATE_READ, User
from runwire.access.visibility import View
from runwire.commands.asked import Asked
from runwire.commands.context import Server
from runwire.commands.start_point import StartPoint, read_head
from runwire.graphs.checkpoints.own.outlines import Outline
from runwire.graphs.state.thread_state import describe, outline, outline_of, thread_state
from runwire.json_values import jsonable
from runwire.store import checkpoints, runs, snapshots
from runwire.store.paging import PAGE_BYTES
from runwire.store.rows import CheckpointRef, Run
from runwire_protocol import Refusal, commands, results

_OUTLINES_AT_ONCE = 25
"""Each has a few messages, which may hold photos."""


async def get_history(server: Server, user: User, command: commands.GetHistory) -> results.History:
    def read(sql: Connection) -> tuple[StartPoint, int, list[CheckpointRef]]:
        head = read_head(sql, user, command.thread_id, command.before)
        if command.values:
            permissions.require_state_read(user, "Reading state")
        found = checkpoints.page(
            sql,
            head.thread.id,
            beyond=command.before,
            ascending=command.order == "asc",
            limit=command.limit + 1,
        )
        return head, checkpoints.count(sql, head.thread.id), found

    head, total, found = await server.database.read(read)
    history = results.History(thread_id=head.thread.id, total_checkpoints=total, checkpoints=[])
    if not found:
        return history
    served = server.catalog.get(head.thread.graph)
    view = View(user, head.thread.owner, served.exposure)
    shown = _Shown(server, user)
    size = 0
    async with thread_state(served, head.thread.id, head.checkpoint_id, head.request) as state:
        ids = [] if command.values else [ref.id for ref in found]
        outlines: dict[str, Outline] = {}
        for index, ref in enumerate(found):
            if index == command.limit or size >= PAGE_BYTES:
                history["cursor"] = found[index - 1].id
                break
            if ids and index % _OUTLINES_AT_ONCE == 0:
                outlines = await state.outlines(ids[index : index + _OUTLINES_AT_ONCE])
            texts = await shown.texts(ref)
            known = outlines.get(ref.id)
            entry = _entry(ref, known, view, texts) if known else None
            may_have_earlier = known and known.message_count > len(known.last_messages)
            if entry is None or (entry["last_message"] is None and may_have_earlier):
                await asyncio.sleep(0)  # A long thread's state takes tens of milliseconds to read.
                past = await state.read_past(ref.id)
                if past is None:
                    continue
                entry = _entry(ref, outline_of(past), view, texts)
                if command.values:
                    entry["values"] = jsonable(past.values)
            history["checkpoints"].append(entry)
            size += len(orjson.dumps(entry))
    return history


def _entry(
    ref: CheckpointRef, known: Outline, view: View, texts: dict[str, str]
) -> results.Checkpoint:
    last = view.last_message(outline({"messages": known.last_messages}), texts)
    return results.Checkpoint(
        checkpoint_id=ref.id,
        parent_checkpoint_id=known.parent_id,
        run_id=ref.run_id,
        created_at=known.created_at.replace("+00:00", "Z"),
        source=known.metadata["source"],
        step=known.metadata["step"],
        next=known.next,
        message_count=known.message_count,
        last_message=jsonable(last),
    )


class _Shown:
    """What the transcript shows around one checkpoint after another."""

    def __init__(self, server: Server, user: User) -> None:
        self._database = server.database
        self._is_needed = not user.has(STATE_READ)
        self._run_id: str | None = None
        self._texts: dict[str, str] = {}

    async def texts(self, ref: CheckpointRef) -> dict[str, str]:
        """By message id."""
        if self._is_needed and ref.run_id != self._run_id:
            self._run_id = ref.run_id
            self._texts = {}
            for run in await self._database.read(self._runs):
                snapshot = await snapshots.of_run(self._database, run)
                self._texts |= {each["message_id"]: each["text"] for each in snapshot["messages"]}
        return self._texts

    def _runs(self, sql: Connection) -> list[Run]:
        """The run, after those whose state it began with: its parent, and its turn's first."""
        run = runs.get(sql, self._run_id) if self._run_id else None
        if run is None:
            return []
        earlier = {run.parent_run_id or run.id, run.turn_run_id} - {run.id}
        return [*sorted(runs.get_many(sql, earlier), key=lambda each: each.key), run]


async def get_state(server: Server, user: User, command: commands.GetState) -> results.State:
    head = await server.database.read(
        partial(read_head, user=user, thread_id=command.thread_id, naming=command.checkpoint_id)
    )
    permissions.require_state_read(user, "Reading state")
    served = server.catalog.get(head.thread.graph)
    thread = head.thread
    is_head = command.checkpoint_id in (None, head.checkpoint_id)
    async with thread_state(served, thread.id, head.checkpoint_id, head.request) as state:
        read = state.read if is_head else partial(state.read_past, str(command.checkpoint_id))
        found = await read(subgraphs=command.subgraphs)
    if found is None:
        raise Refusal("not_found", "The checkpointer no longer has this checkpoint.")
    asked = await Asked(server.database, thread).at(found)
    return describe(found, View(user, thread.owner, served.exposure), asked, live=is_head)


async def count_messages(server: Server, user: User, run_id: str) -> int:
    """How many messages the graph's state has where a run left it."""
    run = await server.readable_run(user, run_id)
    served = server.catalog.get(run.graph)
    request = await server.database.read(partial(runs.request, run=run))
    async with thread_state(served, run.thread_id, run.checkpoint_id, request) as state:
        return len(outline((await state.read()).values))
