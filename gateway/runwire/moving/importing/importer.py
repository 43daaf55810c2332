"""Importing one thread: whether to, and then its checkpoints, its runs and its row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from sqlalchemy import Connection

from runwire.commands.update_thread import take_title
from runwire.graphs.checkpoints import ownership
from runwire.graphs.importing.sources.source import SourceThread, Unfit
from runwire.graphs.importing.staging import StagingHead, stage, staged_state
from runwire.graphs.importing.turn import Turn
from runwire.graphs.importing.turns import Turns
from runwire.graphs.loading.catalog import Served
from runwire.moving.importing import rows
from runwire.moving.importing.hold import Hold
from runwire.moving.importing.options import Options
from runwire.runs import deletion
from runwire.runs.journal import Journal
from runwire.store import moves, threads
from runwire.store.database import Database
from runwire.store.moves import Move
from runwire_protocol import Refusal, commands

Result = Literal["imported", "updated", "unchanged", "deleted", "other graph", "left"]


@dataclass(frozen=True)
class Outcome:
    result: Result
    runs: int = 0
    questions: int = 0
    notes: Sequence[str] = ()
    graph: str | None = None
    """The other graph."""


@dataclass(frozen=True)
class Importer:
    database: Database
    journal: Journal
    served: Served
    options: Options

    async def bring(
        self, thread_id: str, source: SourceThread, on_work: Callable[[], None]
    ) -> Outcome:
        """Raises Unfit, or whatever the source or the graph does. Nothing is left in part."""
        graph = source.metadata.get("graph_id") or source.recorded.get("graph_id")
        if graph not in (None, self.options.from_graph or self.served.name):
            return Outcome("other graph", graph=str(graph))
        try:
            commands.DeleteThread.parse({"thread_id": thread_id})
        except Refusal as refusal:
            raise Unfit(f"No client could name it. {refusal.message}") from None
        owner = self.options.owner_of(source)
        outcome = await self.database.write(partial(self._make_way, thread_id, source.version))
        if outcome.result not in ("imported", "updated"):
            return outcome
        await self._erase_remains(thread_id)
        await self._require_free_in_checkpointer(thread_id)

        hold = Hold(self.database, thread_id, owner, self.served.name, on_work)
        await hold.take()
        try:
            turns = await self._stage(thread_id, source, hold, owner)
            await self.database.write(partial(self._show, source, hold, turns))
        except Exception:
            if await self.database.write(hold.is_mine):
                await self._erase_remains(thread_id)
            raise
        questions = sum(len(each.approvals) for each in turns)
        return Outcome(outcome.result, len(turns), questions, source.notes)

    def _make_way(self, thread_id: str, version: str, sql: Connection) -> Outcome:
        thread = threads.get(sql, thread_id, lock=True)
        earlier = moves.get_import(sql, thread_id)
        if thread is None or thread.deleted_at is not None:
            return Outcome("deleted" if earlier else "imported")
        if earlier is None:
            raise Unfit("Runwire has another thread with this id.")
        if thread.graph not in (None, self.served.name):
            return Outcome("other graph", graph=thread.graph)
        if earlier.there == version:
            return Outcome("unchanged")
        if earlier.here != rows.version_here(sql, thread):
            raise Unfit("It has changed both there and here since it was imported.")
        rows.hide(sql, thread)
        moves.save(sql, Move(thread_id, "kept"))
        return Outcome("updated")

    async def _erase_remains(self, thread_id: str) -> None:
        thread = await self.database.read(partial(threads.get, thread_id=thread_id))
        if thread and thread.deleted_at is not None:
            await deletion.finish(self.database, self.served.persistence, self.journal, thread_id)

    async def _require_free_in_checkpointer(self, thread_id: str) -> None:
        if self.served.persistence.own:
            return
        try:
            await ownership.require_ours(self.database, self.served.persistence, thread_id)
        except Refusal as refusal:
            if refusal.code != "conflict":
                raise
            raise Unfit(
                "The checkpointer that Runwire is set to use has other checkpoints under this id. "
                "If that is the source, take it out of Runwire's settings and of langgraph.json."
            ) from None

    async def _stage(
        self, thread_id: str, source: SourceThread, hold: Hold, owner: str
    ) -> list[Turn]:
        request = self.options.request_for(owner)
        head = StagingHead(hold.store)
        async with staged_state(self.served, thread_id, request, head) as state:
            checkpoints = source.checkpoints(state.graph)
            lineage = await stage(state, checkpoints, graph_changed=self.options.graph_changed)
            turns = await Turns(state, lineage, source, self.served.policy, request).read()
        await head.deliver()
        return turns

    def _show(self, source: SourceThread, hold: Hold, turns: list[Turn], sql: Connection) -> None:
        thread = hold.locked(sql)
        before = vars(thread).copy()
        times = [source.created_at, source.updated_at]
        times += [time for turn in turns for time in (turn.created_at, turn.updated_at)]
        thread.created_at = min(filter(None, times), default=thread.created_at)
        thread.updated_at = max(filter(None, times), default=thread.updated_at)
        thread.deleted_at = None
        thread.metadata = self.options.metadata_of(source, thread.owner)
        take_title(thread, thread.metadata)
        if not (turns or "graph_id" in source.metadata):
            thread.graph = None  # Its first run will choose.
        rows.add_turns(sql, thread, turns)
        threads.save(sql, thread, {k: v for k, v in vars(thread).items() if v is not before[k]})
        moves.save(sql, Move(thread.id, "imported", source.version, rows.version_here(sql, thread)))
