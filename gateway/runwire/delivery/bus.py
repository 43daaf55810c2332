"""Brings what other servers committed to this server's hub.

A notification only names runs; what happened to them is read from the database. A slow poll asks
the same questions unprompted, so a lost notification is only a delay.
"""

import asyncio
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import orjson
import structlog
from sqlalchemy import Connection

from runwire.delivery.hub import Hub, Notice
from runwire.delivery.notices import read_notices
from runwire.store import log, runs
from runwire.store.database import Database, Unavailable
from runwire.store.notifications import CHANNEL, Notification
from runwire.store.rows import Chunk, Run

logger = structlog.get_logger()

_IDS_PER_NOTIFICATION = 100  # A payload is at most 8,000 bytes, and an id at most 64.
_CLOCK_SLACK = 5.0  # Seconds by which servers' clocks may differ, or a commit lag its time stamp.


class Bus:
    def __init__(self, database: Database, hub: Hub, poll_interval: float) -> None:
        self._database = database
        self._hub = hub
        self._poll_interval = poll_interval
        self._server_id = secrets.token_hex(8)
        self._appended: set[str] = set()
        self._changed: set[str] = set()
        self._woken = asyncio.Event()
        self._announced: dict[str, float] = {}

    def notifications(self, grown: Collection[Run], changed: Collection[Run]) -> list[Notification]:
        """What a commit must tell other servers. `changed` runs have more than new events."""
        if not self._database.shared:
            return []
        found = []
        for is_change, among in ((False, grown), (True, changed)):
            ids = [run.id for run in among]
            for start in range(0, len(ids), _IDS_PER_NOTIFICATION):
                payload = [self._server_id, is_change, ids[start : start + _IDS_PER_NOTIFICATION]]
                found.append(Notification(CHANNEL, orjson.dumps(payload).decode()))
        return found

    def announce(self, notice: Notice) -> None:
        """Give a notice to the hub, and remember it so that the poll does not repeat it."""
        if self._database.remote:
            self._announced[notice.run.id] = notice.run.updated_at
        self._hub.announce(notice)

    async def run(self) -> None:
        if self._database.remote:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._listen())
                tasks.create_task(self._poll())
                tasks.create_task(self._relay())

    async def _listen(self) -> None:
        async for payload in self._database.listen():
            # A payload that cannot be read, from a newer server perhaps, is left to the poll.
            with suppress(ValueError, TypeError):
                sender, changed, run_ids = orjson.loads(payload)
                if sender != self._server_id:
                    self._appended.update(filter(self._hub.followers.__contains__, run_ids))
                    if changed:
                        self._changed.update(map(str, run_ids))
                    self._woken.set()

    async def _poll(self) -> None:
        polled_at = time.time()
        while True:
            await asyncio.sleep(self._poll_interval)
            began = time.time()
            since = polled_at - _CLOCK_SLACK
            with _surviving():
                recent = await self._database.read(partial(runs.changed_since, time=since))
                self._announced = {id_: at for id_, at in self._announced.items() if at >= since}
                self._changed.update(
                    run.id for run in recent if self._announced.get(run.id) != run.updated_at
                )
                self._appended.update(map(str, self._hub.followers))
                self._woken.set()
                polled_at = began

    async def _relay(self) -> None:
        while True:
            await self._woken.wait()
            self._woken.clear()
            appended = self._appended
            changed = self._changed
            self._appended = set()
            self._changed = set()
            with _surviving():
                try:
                    await self._fetch(appended, changed)
                except Unavailable:
                    self._changed |= changed  # For the next poll, which may not look that far back.

    async def _fetch(self, appended: set[str], changed: set[str]) -> None:
        """Read once for the whole server, however many connections follow a run."""
        cursors: dict[str, int] = {}
        for run_id in appended:
            live = [each.cursor for each in self._hub.followers.get(run_id, ()) if each.live]
            if live:
                cursors[run_id] = min(live)

        def read(sql: Connection) -> tuple[list[Run], dict[int, list[Chunk]], list[Notice]]:
            found = runs.get_many(sql, appended | changed)
            ahead = {r.key: cursors[r.id] for r in found if cursors.get(r.id, r.seq) < r.seq}
            notices = read_notices(sql, self._hub, [r for r in found if r.id in changed])
            return found, log.tails(sql, ahead), notices

        found, tails, notices = await self._database.read(read)
        for run in found:
            self._hub.publish(run.id, tails.get(run.key, ()))
            for follower in tuple(self._hub.followers.get(run.id, ())):
                follower.expect(run.seq)
        for notice in notices:
            self.announce(notice)


@contextmanager
def _surviving() -> Iterator[None]:
    """A server whose bus had died would look healthy, and never hear of the others again."""
    try:
        yield
    except Unavailable:
        pass
    except Exception:
        logger.exception("bus_failed")
