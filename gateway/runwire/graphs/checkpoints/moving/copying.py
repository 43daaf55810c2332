"""Copying one thread's checkpoints, a short transaction at a time.

Each transaction locks the thread, and records how far the copy has come. So a server can be killed
at any point, and two servers simply take turns.
"""

import time
from typing import Any, cast

from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata
from sqlalchemy import Connection

from runwire.graphs.checkpoints.headers import MARK, Header
from runwire.graphs.checkpoints.moving.outer_layer import OuterLayer
from runwire.graphs.checkpoints.moving.stock_reading import Entry, Serialized, StockReader
from runwire.graphs.checkpoints.own.parts import Parts
from runwire.graphs.checkpoints.own.record import Record, record_of
from runwire.graphs.checkpoints.ownership import foreign_among
from runwire.store import moves, states, threads
from runwire.store.moves import Move
from runwire.store.states import NewRows

_SECONDS = 0.1
"""Of one transaction. It also bounds the memory that is used."""


class Copy:
    def __init__(self, stock: StockReader, layer: OuterLayer, parts: Parts) -> None:
        self.copied = 0
        self._stock = stock
        self._layer = layer
        self._parts = parts

    def some(self, sql: Connection) -> bool:
        """Return whether more is left."""
        thread_id = self._parts.thread_id
        thread = threads.get(sql, thread_id, lock=True)
        move = moves.get(sql, thread_id) or Move(thread_id, "copying")
        if thread is None or thread.deleted_at is not None or move.stage != "copying":
            return False
        deadline = time.monotonic() + _SECONDS
        entries = self._stock.entries(sql, thread_id, move.ns, move.checkpoint_id)
        foreign = foreign_entries(sql, thread_id, entries)
        last = None
        for entry in entries:
            if entry.id not in foreign:
                last = entry, self._copy(sql, entry)
            move = Move(thread_id, "copying", entry.ns, entry.id)
            if time.monotonic() > deadline:
                break
        if last:
            self._check(sql, *last)
        moves.save(sql, move if entries else Move(thread_id, "copied"))
        return bool(entries)

    def _copy(self, sql: Connection, entry: Entry) -> dict[str, Any]:
        """Return the checkpoint's values."""
        parts = self._parts
        rows = NewRows()
        metadata = cast(CheckpointMetadata, {k: v for k, v in entry.metadata.items() if k != MARK})
        checkpoint = self._checkpoint(sql, entry)
        if isinstance(checkpoint, Serialized):
            record = Record({}, metadata, {}, None, None, [], (checkpoint.kind, checkpoint.data))
        else:
            record = record_of(checkpoint, metadata, parts, is_root=not entry.ns)
        row = parts.row([*record], [*record.values.values()])
        rows.add_state({**row, "ns": entry.ns, "id": entry.id, "parent_id": entry.parent_id})
        for write in self._stock.writes(sql, entry):
            columns = write._asdict() | {"ns": entry.ns, "checkpoint_id": entry.id}
            del columns["value"]
            node = parts.split(self._layer.loads_typed(write.value))
            rows.add_write(parts.row(node, [node]) | columns)
        rows.parts = parts.take_new()
        states.add(sql, rows)
        self.copied += 1
        return {} if isinstance(checkpoint, Serialized) else checkpoint["channel_values"]

    def _checkpoint(self, sql: Connection, entry: Entry) -> Checkpoint | Serialized:
        stored = self._stock.checkpoint(sql, entry)
        if isinstance(stored, Serialized):
            whole = self._layer.loads_typed(stored)
            is_checkpoint = type(whole) is dict and "channel_values" in whole
            return cast(Checkpoint, whole) if is_checkpoint else stored
        values = {
            name: self._layer.loads_typed(value) if isinstance(value, Serialized) else value
            for name, value in stored["channel_values"].items()
        }
        return cast(Checkpoint, stored | {"channel_values": values})

    def _check(self, sql: Connection, entry: Entry, values: dict[str, Any]) -> None:
        """Read a checkpoint back. It has nearly all the parts of the few before it."""
        found = states.find(sql, entry.thread_id, entry.ns, entry.id)
        assert found
        nodes = Record(*self._parts.decoded(found.state.body)).values
        dumps = self._layer.dumps_typed
        read = {name: dumps(self._parts.join(node, found.parts)) for name, node in nodes.items()}
        if read != {name: dumps(value) for name, value in values.items()}:
            raise ValueError(f"the copy of checkpoint {entry.id} differs from it")


def foreign_entries(sql: Connection, thread_id: str, entries: list[Entry]) -> set[str]:
    return foreign_among(sql, thread_id, [Header(each.id, each.metadata) for each in entries])
