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
from runwire.store import states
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
) -> dict[str, DeltaChannelHistory]:
    """As it was when the checkpoint was made, so without that one's own writes."""
    seeds: dict[str, Node] = {}
    newest_first: list[tuple[str, str, Node]] = []
    next_id = await database.read(lambda sql: _parent_id(sql, thread_id, ns, checkpoint_id))
    while next_id and (wanted := [each for each in channels if each not in seeds]):
        page = await database.read(partial(_page, thread_id, ns, next_id, wanted))
        for state, writes in page:
            newest_first += [
                (write.task_id, write.channel, parts.decoded(write.body))
                for write in reversed(writes)
                if write.channel not in seeds
            ]
            record = Record(*parts.decoded(state.body))
            values = record.values
            if record.whole:
                revived = parts.revived(record.whole)["channel_values"]
                values = {each: parts.inline(revived[each]) for each in wanted if each in revived}
            seeds = {each: values[each] for each in wanted if each in values} | seeds
        next_id = page[-1][0].parent_id if page else None

    needed = {*digests_in([*seeds.values(), *(node for _, _, node in newest_first)])}
    found = await database.read(partial(states.parts, thread_id=thread_id, digests=needed))

    def joining() -> dict[str, DeltaChannelHistory]:
        history = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        for channel, node in seeds.items():
            history[channel]["seed"] = parts.join(node, found)
        for task_id, channel, node in reversed(newest_first):
            history[channel]["writes"].append((task_id, channel, parts.join(node, found)))
        return history

    return await revive(joining, found.values())


def _parent_id(sql: Connection, thread_id: str, ns: str, checkpoint_id: str | None) -> str | None:
    where = {"thread_id": thread_id, "ns": ns} | ({"id": checkpoint_id} if checkpoint_id else {})
    return next((state.parent_id for state in states.page(sql, where, None, 1)), None)


def _page(
    thread_id: str, ns: str, checkpoint_id: str, channels: Collection[str], sql: Connection
) -> list[tuple[State, list[Write]]]:
    line = states.line(sql, thread_id, ns, checkpoint_id, _PAGE)
    writes = states.writes_to(sql, line, channels) if line else {}
    return [(state, writes[state.id]) for state in line]
