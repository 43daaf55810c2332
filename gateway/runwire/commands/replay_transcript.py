"""What a replay's run shows before it executes anything, and which run it stands beside.

A replay from a turn's end normally follows that turn. But if its update rewrites the turn's answer,
the transcript would then have the old answer and the new. So it becomes the turn's sibling, and
opens with the turn's messages as the update has left them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from sqlalchemy import Connection

from runwire.commands.context import Server
from runwire.commands.start_point import StartPoint
from runwire.graphs.loading import inputs
from runwire.graphs.state.thread_state import ThreadState, outline
from runwire.store import log, runs
from runwire.store.rows import Run
from runwire_protocol.events import Said
from runwire_protocol.snapshot import MessageItem


@dataclass(frozen=True)
class Opening:
    sibling: Run | None
    """The run whose place it takes. With none, it follows the start point's run."""
    message: Said | None
    """What the person said to begin that run."""
    carried: Sequence[MessageItem]
    added: dict[str, Any] | None
    """The update, less its messages that are among those."""


async def opening(
    server: Server, point: StartPoint, state: ThreadState, update: dict[str, Any] | None
) -> Opening:
    """`state` is at the head of the new branch, and has the update."""
    written = (update or {}).get("messages", ())
    rewritten = {message["message_id"]: message for message in inputs.transcript_messages(update)}
    removed = {message["id"] for message in written if message["type"] == "remove"}

    def is_changed(shown: Mapping[str, Any]) -> bool:
        new: Mapping[str, Any] = rewritten.get(shown["message_id"], shown)
        differs = any(new.get(key) != shown.get(key) for key in ("text", "blocks"))
        return differs or shown["message_id"] in removed

    def read(sql: Connection) -> tuple[Run | None, Said | None, list[MessageItem]]:
        turn = [(run, log.snapshot(sql, run)["messages"]) for run in _turn_so_far(sql, point)]
        unchanged = len(turn) if point.ends_turn else len(turn) - 1
        first = next((n for n, (_, shown) in enumerate(turn) if any(map(is_changed, shown))), None)
        redone = turn[unchanged if first is None else first :]
        if not redone:
            return None, None, []
        sibling = redone[0][0]
        every = [message for _, shown in redone for message in shown]
        return sibling, inputs.said(runs.request(sql, sibling)), every

    sibling, message, shown = await server.database.read(read)
    in_state = {each["id"] for each in outline((await state.read()).values)}
    by_id = {each["message_id"]: each for each in shown if "node" in each}
    carried = [
        cast(MessageItem, {**rewritten[id_], "node": each["node"]}) if is_changed(each) else each
        for id_, each in by_id.items()
        if id_ in in_state and id_ not in removed
    ]
    placed = {each["message_id"] for each in carried}
    if message:
        placed.add(message["message_id"])
        is_removed = message["message_id"] in removed
        message = None if is_removed else rewritten.get(message["message_id"], message)
    added = update and {"messages": [each for each in written if each["id"] not in placed]}
    return Opening(sibling, message, carried, added)


def _turn_so_far(sql: Connection, point: StartPoint) -> list[Run]:
    """The runs of the start point's turn on its branch, oldest first. A retry makes several."""
    found: list[Run] = []
    run = point.source
    while run and point.source and run.turn_run_id == point.source.turn_run_id:
        found.insert(0, run)
        run = runs.get(sql, run.parent_run_id) if run.parent_run_id else None
    return found
