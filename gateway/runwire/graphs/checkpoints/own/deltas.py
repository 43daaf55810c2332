"""Reading what a `DeltaChannel` is rebuilt from: its last snapshot, and each write since.

LangGraph's own way reads every checkpoint back to that snapshot whole, one query after another.
"""

from collections.abc import Collection, Sequence
from functools import partial

from langgraph.checkpoint.base import DeltaChannelHistory
from sqlalchemy import Connection

from runwire.graphs.checkpoints.own.parts import Node, Parts, digests_in
from runwire.graphs.checkpoints.own.record import Record
from runwire.graphs.checkpoints.own.reviving import revive
from runwire.store import checkpoints, states
from runwire.store.database import Database
from runwire.store.states import State, Write

_PAGE = 200


async def delta_history(
    database: Database,
    parts: Parts,
    thread_id: str,
    ns: str,
    checkpoint_id: str | None,
    channels: Sequence[str],
    may_be_pruned: bool,
) -> dict[str, DeltaChannelHistory]:
    """As it was when the checkpoint was made, so without that one's own writes.

    Pruning stores a snapshot, takes the older checkpoints out of the index, and then erases them.
    So this reads again if the checkpoint, or the beginning of the index, has changed meanwhile.
    """

    def ends(sql: Connection) -> tuple[State | None, str | None]:
        oldest_id = checkpoints.oldest_id(sql, thread_id) if may_be_pruned else None
        return _state(sql, thread_id, ns, checkpoint_id), oldest_id

    while True:
        last, oldest_id = await database.read(ends)
        seeds, newest_first = await _nodes(database, parts, last, channels) if last else ({}, [])
        needed = {*digests_in([*seeds.values(), *(node for _, _, node in newest_first)])}
        found = await database.read(partial(states.parts, thread_id=thread_id, digests=needed))
        checkpoint_id = last.id if last else checkpoint_id  # The newest may be another by now.
        if not may_be_pruned or await database.read(ends) == (last, oldest_id):
            break

    def joining() -> dict[str, DeltaChannelHistory]:
        history = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        for channel, node in seeds.items():
            history[channel]["seed"] = parts.join(node, found)
        for task_id, channel, node in reversed(newest_first):
            history[channel]["writes"].append((task_id, channel, parts.join(node, found)))
        return history

    return await revive(joining, found.values())


async def _nodes(
    database: Database, parts: Parts, last: State, channels: Sequence[str]
) -> tuple[dict[str, Node], list[tuple[str, str, Node]]]:
    """Each channel's last snapshot, and the writes since, newest first."""
    newest_first: list[tuple[str, str, Node]] = []
    # It may have been given a snapshot since the caller found it without one.
    seeds = _snapshots(parts, last, channels)
    next_id = last.parent_id
    while next_id and (wanted := [each for each in channels if each not in seeds]):
        page = await database.read(partial(_page, last.thread_id, last.ns, next_id, wanted))
        for state, writes in page:
            newest_first += [
                (write.task_id, write.channel, parts.decoded(write.body))
                for write in reversed(writes)
                if write.channel not in seeds
            ]
            seeds = _snapshots(parts, state, wanted) | seeds
        next_id = page[-1][0].parent_id if page else None
    return seeds, newest_first


def _snapshots(parts: Parts, state: State, channels: Sequence[str]) -> dict[str, Node]:
    record = Record(*parts.decoded(state.body))
    if record.whole:
        revived = parts.revived(record.whole)["channel_values"]
        return {each: parts.inline(revived[each]) for each in channels if each in revived}
    return {each: record.values[each] for each in channels if each in record.values}


def _state(sql: Connection, thread_id: str, ns: str, checkpoint_id: str | None) -> State | None:
    where = {"thread_id": thread_id, "ns": ns} | ({"id": checkpoint_id} if checkpoint_id else {})
    return next(iter(states.page(sql, where, None, 1)), None)


def _page(
    thread_id: str, ns: str, checkpoint_id: str, channels: Collection[str], sql: Connection
) -> list[tuple[State, list[Write]]]:
    line = states.line(sql, thread_id, ns, checkpoint_id, _PAGE)
    writes = states.writes_to(sql, line, channels) if line else {}
    return [(state, writes[state.id]) for state in line]
