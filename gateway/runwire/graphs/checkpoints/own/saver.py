"""LangGraph's checkpointer interface, on Runwire's database.

A leg's copy hands its rows to the journal, so a checkpoint commits with the events of its step, and
only while the leg has its lease. Any other copy writes in a transaction of its own.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Protocol, Self, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from sqlalchemy import Connection

from runwire.graphs.checkpoints.own.ciphers import WritingClear, have_one_key
from runwire.graphs.checkpoints.own.deltas import delta_history
from runwire.graphs.checkpoints.own.parts import Parts
from runwire.graphs.checkpoints.own.recent import Recent, Revived
from runwire.graphs.checkpoints.own.record import Record, record_of
from runwire.graphs.checkpoints.own.reviving import revive
from runwire.graphs.serializers import cipher_of
from runwire.store import states, threads
from runwire.store.batches import in_batches
from runwire.store.database import Database
from runwire.store.keyring import KeyMissing
from runwire.store.states import Found, NewRows, State
from runwire_protocol import Refusal

_PAGE = 100
_LONG_ITEMS = 1000


class Carrier(Protocol):
    """Stores a leg's rows with its events."""

    def carry(self, rows: NewRows) -> None: ...

    async def deliver(self) -> None:
        """Wait until all the rows that it was given are stored."""


class Saver(BaseCheckpointSaver[Any]):
    def __init__(self, database: Database) -> None:
        super().__init__()
        self.database = database
        self._recent = Recent()
        self._graph = ""
        self._key_id: str | None = None
        self._runs_cipher: CipherProtocol | None = None
        self._carrier: Carrier | None = None
        self._remembered: dict[str, Parts] | None = None
        self._unstored = NewRows()
        self._storing = asyncio.Lock()

    def for_one_job(
        self, graph: str, carrier: Carrier | None, at_start_up: CipherProtocol | None = None
    ) -> Self:
        """A copy that remembers which parts are stored. It must not outlast their thread.

        `at_start_up` is the cipher that the graph had then.
        """
        saver = copy(self)
        saver._graph = graph
        saver._key_id = self.database.keyring.ids_by_graph.get(graph)
        cipher = cipher_of(self)
        if cipher and at_start_up and not have_one_key(at_start_up, cipher):
            saver._runs_cipher = cipher
        saver._carrier = carrier
        saver._remembered = {}
        saver._unstored = NewRows()
        saver._storing = asyncio.Lock()
        return saver

    def parts_of(self, thread_id: str) -> Parts:
        serde = self.serde
        if isinstance(serde, EncryptedSerializer):
            serde = WritingClear(serde)
        if self._remembered and thread_id in self._remembered:
            return self._remembered[thread_id].using(serde)
        parts = Parts(thread_id, serde, self.database.keyring, self._key_id, self._runs_cipher)
        if self._remembered is not None:
            self._remembered[thread_id] = parts
        return parts

    def get_next_version(self, current: Any, channel: None) -> Any:
        """A thread that a stock checkpointer began has versions like `00…07.0.31`."""
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}"
        return (current or 0) + 1

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, ns = _place(config)
        parts = self.parts_of(thread_id)
        metadata = get_checkpoint_metadata(config, metadata)
        recording = partial(record_of, checkpoint, metadata, parts, is_root=not ns)
        is_long = any(map(_is_long, checkpoint["channel_values"].values()))
        record = await asyncio.to_thread(recording) if is_long else recording()
        row = parts.row([*record], [*record.values.values()])
        rows = NewRows()
        rows.add_state(
            {**row, "ns": ns, "id": checkpoint["id"], "parent_id": get_checkpoint_id(config)}
        )
        await self._store(rows, parts)
        return _config(thread_id, ns, checkpoint["id"])

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread_id, ns = _place(config)
        parts = self.parts_of(thread_id)
        task = {"ns": ns, "checkpoint_id": get_checkpoint_id(config), "task_id": task_id}
        rows = NewRows()
        for index, (channel, value) in enumerate(writes):
            node = (
                await asyncio.to_thread(parts.split, value)
                if _is_long(value)
                else parts.split(value)
            )
            write = {"position": WRITES_IDX_MAP.get(channel, index), "channel": channel}
            rows.add_write({**parts.row(node, [node]), **task, **write, "task_path": task_path})
        await self._store(rows, parts)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        await self._catch_up()
        thread_id, ns = _place(config)
        wanted = get_checkpoint_id(config) or None
        # Others may read with another list of classes, or another key.
        uses_recent = self._carrier is not None and not ns and self._runs_cipher is None
        at_hand = self._recent.of(self._graph, thread_id) if uses_recent else {}
        finding = partial(states.find, thread_id=thread_id, ns=ns, checkpoint_id=wanted)
        found = await self.database.read(partial(finding, but=at_hand.keys()))
        if found is None:
            return None
        parts = copy(self.parts_of(thread_id))
        revived = parts.newly_revived = {} if uses_recent else None
        still_used = {digest: at_hand[digest] for digest in found.left_out}
        bodies = [*found.parts.values(), *(each.pickled for each in still_used.values())]
        saved = await revive(partial(_as_tuple, found, parts, still_used), bodies)
        if revived is not None:
            self._recent.keep(self._graph, thread_id, still_used | revived)
        return saved

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        listed = 0
        async for state in self._newest_first(config, before):
            if listed == limit:
                return
            metadata = Record(*self.parts_of(state.thread_id).decoded(state.body)).metadata
            if all(metadata.get(key) == value for key, value in (filter or {}).items()):
                saved = await self.aget_tuple(_config(state.thread_id, state.ns, state.id))
                if saved:
                    listed += 1
                    yield saved

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        await self._catch_up()
        thread_id, ns = _place(config)
        parts = self.parts_of(thread_id)
        where = (thread_id, ns, get_checkpoint_id(config))
        may_be_pruned = self._carrier is None  # Pruning gives way to a leg.
        return await delta_history(self.database, parts, *where, channels, may_be_pruned)

    async def adelete_thread(self, thread_id: str) -> None:
        self._recent.forget(str(thread_id))
        erasing = partial(states.erase_some, thread_id=str(thread_id))
        await in_batches(partial(self.database.write, erasing))
        self.database.erased()

    async def _store(self, rows: NewRows, parts: Parts) -> None:
        if isinstance(self.serde, EncryptedSerializer) and self._key_id is None:
            raise KeyMissing
        rows.parts = parts.take_new()
        if self._carrier:
            self._carrier.carry(rows)
            return
        self._unstored.extend(rows)
        async with self._storing:
            taken, self._unstored = self._unstored, NewRows()
            try:
                await self.database.write(partial(self._add, parts.thread_id, taken))
            except BaseException:  # They stay due, since `parts` takes them to be stored.
                taken.extend(self._unstored)
                self._unstored = taken
                raise

    def _add(self, thread_id: str, rows: NewRows, sql: Connection) -> None:
        if self._remembered is None:
            states.add(sql, rows)
            return
        thread = threads.get(sql, thread_id, lock=True)
        if thread is None or thread.deleted_at is not None:
            raise Refusal("not_found", "There is no such thread.")
        states.add(sql, rows)
        # Only a leg keeps pruning from erasing the parts that it remembers.
        has_history = thread.head_run_id or thread.checkpoint_id
        if has_history and states.lack_a_part(sql, thread_id, rows):
            raise Refusal("conflict", "This thread was pruned meanwhile. Try again.")

    async def _catch_up(self) -> None:
        if self._carrier:
            await self._carrier.deliver()

    async def _newest_first(
        self, config: RunnableConfig | None, before: RunnableConfig | None
    ) -> AsyncIterator[State]:
        await self._catch_up()
        given = config["configurable"] if config else {}
        columns = {"thread_id": "thread_id", "checkpoint_ns": "ns", "checkpoint_id": "id"}
        where = {columns[k]: str(v) for k, v in given.items() if k in columns and v is not None}
        bound = get_checkpoint_id(before) if before else None
        after: tuple[str, ...] | None = (bound,) if bound else None
        while page := await self.database.read(
            partial(states.page, where=where, before=after, limit=_PAGE)
        ):
            for state in page:
                yield state
            if len(page) < _PAGE:
                return
            after = states.place_of(page[-1])


def _as_tuple(found: Found, parts: Parts, at_hand: Mapping[str, Revived]) -> CheckpointTuple:
    thread_id, ns, checkpoint_id, parent_id, body = found.state
    named: dict[str, bytes | Revived] = {**found.parts, **at_hand}
    record = Record(*parts.decoded(body))
    values = {name: parts.join(node, named) for name, node in record.values.items()}
    checkpoint = {**record.checkpoint, "channel_values": values}
    return CheckpointTuple(
        _config(thread_id, ns, checkpoint_id),
        cast(Checkpoint, parts.revived(record.whole) if record.whole else checkpoint),
        record.metadata,
        _config(thread_id, ns, parent_id) if parent_id else None,
        [
            (write.task_id, write.channel, parts.join(parts.decoded(write.body), named))
            for write in found.writes
        ],
    )


def _is_long(value: object) -> bool:
    """Whether it is, or as a graph's input holds, a list too long to split on the event loop."""
    values = value.values() if type(value) is dict else [value]
    return any(type(each) is list and len(each) > _LONG_ITEMS for each in values)


def _place(config: RunnableConfig) -> tuple[str, str]:
    return str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns", "")


def _config(thread_id: str, ns: str, checkpoint_id: str) -> RunnableConfig:
    where = {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
    return {"configurable": where}
