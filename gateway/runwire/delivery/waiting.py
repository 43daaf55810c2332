"""Waiting for a run to reach a status, for callers that want no events."""

import asyncio
from collections.abc import Collection
from functools import partial

from runwire.delivery.hub import Notice, of_run
from runwire.delivery.subscription import Source
from runwire.store import runs
from runwire.store.rows import Run
from runwire_protocol import RunStatus


class _Bell(asyncio.Event):
    def notice(self, notice: Notice) -> None:
        self.set()


async def until(source: Source, run_id: str, statuses: Collection[RunStatus]) -> Run | None:
    """Return the run once it has one of these statuses, or None if there is no such run."""
    bell = _Bell()
    source.hub.listeners.join(of_run(run_id), bell)
    try:
        while True:
            bell.clear()
            run = await source.database.read(partial(runs.get, run_id=run_id))
            if run is None or run.status in statuses:
                return run
            await bell.wait()
    finally:
        source.hub.listeners.leave(of_run(run_id), bell)
