"""Waiting for runs to change, for callers that want no events."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from runwire.delivery.hub import Hub, Notice
from runwire.delivery.subscription import Source
from runwire.delivery.topics import of_run
from runwire.store import runs
from runwire.store.rows import Run
from runwire_protocol import RunStatus


class _Bell(asyncio.Event):
    def __init__(self, thread_id: str | None) -> None:
        super().__init__()
        self._thread_id = thread_id

    def notice(self, notice: Notice) -> None:
        if self._thread_id in (None, notice.run.thread_id):
            self.set()


@contextmanager
def listening(hub: Hub, topic: str, thread_id: str | None = None) -> Iterator[asyncio.Event]:
    """An event that each notice sets, or each of one thread. Clear it before every read."""
    bell = _Bell(thread_id)
    hub.listeners.join(topic, bell)
    try:
        yield bell
    finally:
        hub.listeners.leave(topic, bell)


async def until(source: Source, run_id: str, statuses: Collection[RunStatus]) -> Run | None:
    """Return the run once it has one of these statuses, or None if there is no such run."""
    with listening(source.hub, of_run(run_id)) as bell:
        while True:
            bell.clear()
            run = await source.database.read(partial(runs.get, run_id=run_id))
            if run is None or run.status in statuses:
                return run
            await bell.wait()
