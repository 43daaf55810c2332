"""A cursor into one run's log."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from runwire.access.visibility import View
from runwire.delivery.hub import Hub, ends_its_run
from runwire.delivery.outbox import Outbox
from runwire.monitoring.metrics import Metrics
from runwire.store import log, runs, snapshots
from runwire.store.database import Database, Unavailable
from runwire.store.rows import Chunk, Run
from runwire_protocol import Refusal, Snapshot

_MEANWHILE_BYTES = 64 * 1024


@dataclass(frozen=True)
class Source:
    """Where feeds get their events: live from the hub, or else from the database."""

    hub: Hub
    database: Database
    metrics: Metrics


class Subscription:
    """Takes live chunks while it keeps up, and reads pages when it does not.

    Joining, reconnecting, a full outbox and a lost notification are all the same case: the next
    chunk is not the one after the cursor, so the log is read from the cursor.

    Chunks that come during a read are kept, and follow it. Or else a read that takes longer than
    the model's next token would call for another, and a crowd would never get off the database.
    """

    def __init__(
        self,
        source: Source,
        outbox: Outbox,
        run: Run,
        view: View,
        after: int | None,
        on_end: Callable[["Subscription"], None],
    ) -> None:
        self.run = run
        self.view = view
        self.cursor = after or 0
        self.live = False
        self.placed = after is not None
        """Whether the cursor means anything yet. Until then, a snapshot is due."""
        self._source = source
        self._outbox = outbox
        self._on_end = on_end
        self._expected = 0
        self._meanwhile: list[Chunk] = []
        self._room_meanwhile = 0
        self.follows_its_start = False
        """Set by the connection that started the run, which can't know of anything newer."""
        self._synced = False
        self._closed = False
        source.hub.followers.join(run.id, self)
        outbox.subscriptions += 1
        outbox.defer(self)

    def close(self) -> None:
        if not self._closed:
            self._outbox.subscriptions -= 1
        self._closed = True
        self.live = False
        self._source.hub.followers.leave(self.run.id, self)
        self._outbox.forget(self)

    def offer(self, chunk: Chunk, filtered: dict[Hashable, bytes]) -> None:
        if self._outbox.awaits_ack(self.run):
            self._outbox.postpone(partial(self.offer, chunk, filtered))
            return
        is_next = self.live and chunk.first_seq == self.cursor + 1
        if not is_next or self._outbox.full:
            self._room_meanwhile -= len(chunk.body)
            if self._room_meanwhile > 0:
                self._meanwhile.append(chunk)
            self.expect(chunk.last_seq)
            return
        self.cursor = chunk.last_seq
        if chunk.public:
            lines = chunk.body
        elif self.view.kind in filtered:
            lines = filtered[self.view.kind]
        else:
            lines = filtered[self.view.kind] = self.view.lines(chunk)
        if lines:
            self._outbox.put(lines)
        if ends_its_run(chunk):
            self._end()

    def offer_plain(self, chunk: Chunk) -> None:
        is_next = self.live and chunk.first_seq == self.cursor + 1
        if is_next and self._outbox.pass_through(chunk.body):
            self.cursor = chunk.last_seq
        else:
            self.offer(chunk, {})

    def expect(self, seq: int) -> None:
        if self._outbox.awaits_ack(self.run):  # Or it would overtake the chunks that lead to `seq`.
            self._outbox.postpone(partial(self.expect, seq))
            return
        self._expected = max(self._expected, seq)
        if self.live and seq > self.cursor:
            self.live = False
            self._source.metrics.fell_behind.inc()
            self._outbox.defer(self)

    async def catch_up(self) -> None:
        self._room_meanwhile = _MEANWHILE_BYTES
        try:
            run, missed = self._from_memory() or await self._read()
        except Unavailable:
            raise
        except Refusal as refusal:
            self._refuse(refusal)
            return
        finally:
            meanwhile, self._meanwhile, self._room_meanwhile = self._meanwhile, [], 0
        if self._outbox.awaits_ack(self.run):
            self._outbox.postpone(partial(self._outbox.defer, self))
            return
        if run is None or run.deleted:
            self._refuse(Refusal("not_found", "There is no such run."))
            return
        if self._closed:
            return
        self._send(missed)
        if self.cursor == run.seq and not self._synced:
            self._synced = True
            self._outbox.say("synced", {"seq": run.seq, "status": run.status}, run_id=run.id)
        if self.cursor == run.seq and run.ended_at is not None:
            self._end()
        elif self.cursor < run.seq or not self._synced:
            self._outbox.defer(self)
        else:
            self._go_live(meanwhile)

    def _go_live(self, meanwhile: list[Chunk]) -> None:
        self.live = True
        for chunk in meanwhile:
            self.offer(chunk, {})
        self.expect(self._expected)
        if self.live:
            self._source.hub.reconsider_run(self.run.id)

    def _from_memory(self) -> tuple[Run, list[Chunk]] | None:
        young = self._source.hub.young.get(self.run.id)
        if young is None or self._synced or not self.follows_its_start:
            return None
        return replace(young.run, seq=young.chunks[-1].last_seq), [*young.chunks]

    async def _read(self) -> tuple[Run | None, Snapshot | list[Chunk]]:
        database = self._source.database
        run, chunks = await database.read(self._read_log)
        if run and chunks is None:
            return run, await snapshots.of_run(database, run)
        return run, chunks or []

    def _read_log(self, sql: Connection) -> tuple[Run | None, list[Chunk] | None]:
        """The chunks are None if only a snapshot will do."""
        run = runs.get(sql, self.run.id)
        if run is None or run.deleted:
            return run, []
        cursor_is_in_log = self.placed and self.cursor <= run.seq and not run.expired
        if cursor_is_in_log and not log.is_in_gap(sql, run, self.cursor):
            chunks = log.page(sql, run, self.cursor)
            # Expiry on another server may have begun since the run was read.
            has_no_gap = bool(chunks) and chunks[0].first_seq <= self.cursor + 1
            if has_no_gap or self.cursor == run.seq:
                return run, chunks
        return run, None

    def _send(self, missed: Snapshot | list[Chunk]) -> None:
        if isinstance(missed, list):
            for chunk in missed:
                lines = self.view.lines(chunk, self.cursor)
                if lines:
                    self._outbox.put(lines)
                self.cursor = chunk.last_seq
        else:
            self._outbox.say("snapshot", self.view.snapshot(missed), run_id=self.run.id)
            self.cursor = missed["seq"]
            self.placed = True

    def _refuse(self, refusal: Refusal) -> None:
        if not self._closed:
            self._outbox.refuse_run(self.run.id, refusal)
            self._end()

    def _end(self) -> None:
        self.close()
        self._on_end(self)
