"""Learning whether a run's owner is watching it.

A list of open subscriptions would not tell. A phone in a tunnel keeps its subscription for a
minute, a killed server's list goes stale, and a run's ending closes every subscription. So the
fact is recorded instead: this event has reached this person.

      0 ms   Server A commits an `interrupt`, and its webhook, due after `webhook_wait`.
      5 ms   Server B writes the event to the owner's socket, and a ping behind it.
     60 ms   The pong comes. B marks the webhook, which makes it due, and sends it.

With no pong, no connection or no server B, nothing marks it. It is then sent at its time, and says
that nobody is watching. Over HTTP there is no pong, and TCP's acknowledgement stands in for it.
"""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress

from runwire.delivery.outbox import Outbox
from runwire.store.webhooks import Over, Sighting
from runwire.webhooks.acknowledgement import Acknowledgement
from runwire.webhooks.queue import Queue

# `synced` follows a snapshot, which has the events that came before it.
_TOLD_OF = re.compile(
    rb'\n\{"event":"(?:interrupt|decision|done|error|cancelled|translated|synced)",'
    rb'"run_id":"([\w-]+)",(?:"data":\{)?"seq":(\d+),(?!"status":"(?:queued|running))'
)
_MAX_UNSTORED = 10_000


def has_sightings(lines: bytes) -> bool:
    return _TOLD_OF.search(b"\n" + lines) is not None


def sightings_in(lines: bytes, identity: str, over: Over) -> list[Sighting]:
    """Those that there will be, once these envelopes have reached the caller."""
    newest = dict(_TOLD_OF.findall(b"\n" + lines))
    return [Sighting(run_id.decode(), int(seq), identity, over) for run_id, seq in newest.items()]


def say_translated(outbox: Outbox, run_id: str, seq: int) -> None:
    """For an outbox that has been given the events up to `seq` in another protocol's form."""
    outbox.say("translated", {}, run_id=run_id, seq=seq)


class Sightings:
    """Gathers them for the sender to store, so that no write to a client waits for the database."""

    def __init__(self, queue: Queue, patience: float) -> None:
        self.unstored: list[Sighting] = []
        self._queue = queue
        self._patience = patience
        self._awaiting: set[asyncio.Task[None]] = set()

    def note(self, sightings: Iterable[Sighting]) -> None:
        if len(self.unstored) < _MAX_UNSTORED:
            self.unstored += sightings
            self._queue.changed.set()

    def note_once_acknowledged(
        self, sightings: Iterable[Sighting], transport: asyncio.Transport | None
    ) -> None:
        """Call this right after the write."""
        if transport is None or transport.is_closing():
            return
        try:
            acknowledgement = Acknowledgement(transport)
        except OSError:  # This system or this kind of socket doesn't tell, so the write must do.
            self.note(sightings)
            return

        async def wait() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(acknowledgement.wait(), self._patience)
                self.note(sightings)

        task = asyncio.create_task(wait())
        self._awaiting.add(task)
        task.add_done_callback(self._awaiting.discard)
        task.add_done_callback(lambda _: acknowledgement.close())

    async def close(self) -> None:
        for task in self._awaiting:
            task.cancel()
        await asyncio.gather(*self._awaiting, return_exceptions=True)
