"""Which envelopes share a frame, and which go straight to the socket."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from runwire.delivery.hub import Hub
from runwire.delivery.outbox import Outbox
from runwire.delivery.subscription import Source, Subscription
from runwire.monitoring.metrics import Metrics
from runwire.store.rows import Chunk


class Reader:
    """A socket's end of an outbox, with subscriptions that have caught up."""

    def __init__(self):
        self.hub = Hub()
        self.frames = []
        self.has_room = True
        self.outbox = Outbox(limit=2, heartbeat=60)
        self.outbox.send_now = self._send_now

    def follow(self, run_id):
        run = SimpleNamespace(id=run_id, thread_id=run_id)
        source = Source(self.hub, None, Metrics())
        subscription = Subscription(source, self.outbox, run, None, 0, lambda _: None)
        self.outbox.forget(subscription)
        subscription.live = True
        return subscription

    def publish(self, run_id, *numbers):
        self.hub.publish(run_id, [Chunk(each, each, True, b"%d" % each) for each in numbers])

    async def write(self):
        while lines := await self.outbox.take():
            self.frames.append(lines)
            if not self.has_room:
                await asyncio.Event().wait()

    def _send_now(self, lines):
        if self.has_room:
            self.frames.append(lines)
        return self.has_room


async def passes_of_the_loop():
    for _ in range(3):
        await asyncio.sleep(0)


@asynccontextmanager
async def writing(reader):
    writer = asyncio.create_task(reader.write())
    await passes_of_the_loop()
    try:
        yield
        await passes_of_the_loop()
    finally:
        reader.outbox.close()
        writer.cancel()
        await asyncio.wait([writer])


@pytest.fixture
async def reader():
    return Reader()


async def test_a_sockets_only_run_is_sent_without_a_pass_of_the_loop(reader):
    reader.follow("a")
    earlier = reader.follow("b")
    earlier.close()
    earlier.close()
    async with writing(reader):
        reader.publish("a", 1)
        assert reader.frames == [b"1"]


async def test_the_events_of_several_runs_share_a_frame(reader):
    reader.follow("a")
    reader.follow("b")
    async with writing(reader):
        reader.publish("a", 1)
        reader.publish("b", 1)
    assert reader.frames == [b"1\n1"]


async def test_chunks_that_come_together_share_a_frame(reader):
    reader.follow("a")
    async with writing(reader):
        reader.publish("a", 1, 2)
    assert reader.frames == [b"1\n2"]


async def test_an_event_does_not_overtake_what_is_queued(reader):
    reader.follow("a")
    async with writing(reader):
        reader.outbox.put(b"x")
        reader.publish("a", 1)
    assert reader.frames == [b"x\n1"]


async def test_an_event_does_not_overtake_the_ack_of_its_cause(reader):
    reader.follow("a")
    async with writing(reader):
        with reader.outbox.ack_first(["a"]):
            reader.publish("a", 1)
            reader.outbox.put(b"x")
    assert reader.frames == [b"x\n1"]


async def test_a_reader_that_takes_nothing_falls_behind_and_is_queued_no_more(reader):
    subscription = reader.follow("a")
    reader.has_room = False
    async with writing(reader):
        for number in range(1, 10):
            reader.publish("a", number)
            await passes_of_the_loop()
        assert (reader.frames, subscription.cursor, subscription.live) == ([b"1"], 3, False)
