"""A raw client with one interface over both transports. It never reconnects or hides anything."""

import asyncio
import itertools
import json
from contextlib import aclosing
from pprint import pformat

import aiohttp

from runwire_protocol import Refusal
from runwire_protocol.errors import HTTP_STATUS
from tests.support.contract import check_envelope, check_result, read_frame, strict_json
from tests.support.sse import ACCEPT, sse_messages
from tests.support.views import RunView, WatchView
from tests.support.waiting import PATIENCE


class Wire:
    """`received` has every envelope so far, each checked against the schema."""

    def __init__(self, url, token=None, headers=None):
        self.url = url
        self.received = []
        self._headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        self._ids = itertools.count(1)
        self._readers = {}
        self._arrived = asyncio.Event()
        self._fault = None

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(
            headers=self._headers, connector=aiohttp.TCPConnector(limit=0)
        )
        try:
            await self._open()
        except BaseException:
            await self.http.close()
            raise
        return self

    async def __aexit__(self, *_):
        await self.close()

    async def close(self):
        for key in list(self._readers):
            await self._stop_reading(key)
        await self.http.close()
        if self._fault:
            raise self._fault

    async def send(self, command, /, **data):
        """Send a command, and return its `ack` or `nack` envelope."""
        command_id = f"c{next(self._ids)}"
        text = json.dumps({"id": command_id, "command": command, "data": data})
        reply = await self.send_raw(text, command_id)
        if reply["event"] == "ack":
            check_result(command, reply["data"])
        return reply

    async def ask(self, command, /, **data):
        """Return the `data` of the `ack`, or raise `Refusal`."""
        return _accepted(await self.send(command, **data))["data"]

    async def refused(self, command, /, **data):
        """Return the `data` of the `nack` that this command must get."""
        reply = await self.send(command, **data)
        assert reply["event"] == "nack", f"{command} was accepted: {reply}"
        return reply["data"]

    async def start(self, command="start", /, **data):
        """Follow a new run from `seq` 1. `command` may also be `retry`, `fork` or `replay`."""
        ack = _accepted(await self.send(command, **data))
        await self._follow_new(ack["data"]["run_id"])
        return RunView(self, ack, ack["data"]["run_id"])

    async def subscribe(self, run_id, after=None):
        """Follow a run, and return once it is `synced`."""
        run = RunView(self, _accepted(await self._subscribe(run_id, after)), run_id)
        await run.until(lambda: run.all("synced"), "synced")
        return run

    async def watch(self, **filters):
        """Open a watch, and return once its first `runs` has come."""
        watch = WatchView(self, _accepted(await self._watch(filters)))
        await watch.until(lambda: watch.all("runs"), "runs")
        return watch

    async def expect(self, *events, since=0, **fields):
        """Return the first envelope of these events, with these fields, in `received[since:]`."""

        def find():
            nonlocal since
            fresh, since = self.received[since:], len(self.received)
            matches = (e for e in fresh if e["event"] in events and fields.items() <= e.items())
            return next(matches, None)

        return await self.until(find, f"{events} {fields}")

    async def until(self, probe, what="the condition", view=None):
        try:
            async with asyncio.timeout(PATIENCE):
                while not (result := probe()):
                    if self._fault:
                        raise self._fault
                    if self._is_dead():
                        raise ConnectionError(f"the connection closed before {what}")
                    await self._arrived.wait()
        except TimeoutError:
            last = pformat((view.envelopes if view else self.received)[-8:])[:6000]
            raise AssertionError(f"gave up waiting for {what}, after:\n{last}") from None
        return result

    def position(self, envelope):
        return next(i for i in reversed(range(len(self.received))) if self.received[i] is envelope)

    def _receive(self, envelopes):
        self.received += envelopes
        self._arrived.set()
        self._arrived = asyncio.Event()

    def _start_reading(self, key, reading):
        def finished(task):
            if not task.cancelled() and task.exception():
                self._fault = task.exception()
            self._receive([])

        self._readers[key] = asyncio.create_task(reading)
        self._readers[key].add_done_callback(finished)

    async def _stop_reading(self, key):
        if reader := self._readers.pop(key, None):
            reader.cancel()
            await asyncio.wait([reader])


class WebSocketWire(Wire):
    async def _open(self):
        self.socket = await self.http.ws_connect(f"{self.url}/ws", max_msg_size=0)
        self._start_reading("socket", self._read())
        self.hello = (await self.expect("hello"))["data"]

    async def _read(self):
        async for message in self.socket:
            if message.type is not aiohttp.WSMsgType.ERROR:
                assert message.type is aiohttp.WSMsgType.TEXT, message
                self._receive(read_frame(message.data))

    async def close(self):
        await self._stop_reading("socket")
        await self.socket.close()
        await super().close()

    async def closed(self):
        """Wait for the server to close the socket, and return the code."""
        await self.until(self._is_dead, "the socket to close")
        return self.socket.close_code

    async def send_raw(self, payload, command_id=None):
        """Send text, or bytes as a binary frame, and return the reply with that id."""
        since = len(self.received)
        send = self.socket.send_str if isinstance(payload, str) else self.socket.send_bytes
        await send(payload)
        return await self.expect("ack", "nack", since=since, id=command_id)

    async def unsubscribe(self, run):
        await self.ask("unsubscribe", run_id=run.id)

    async def unwatch(self, watch):
        await self.ask("unwatch", watch_id=watch.id)

    def _is_dead(self):
        return "socket" not in self._readers or self._readers["socket"].done()

    async def _follow_new(self, run_id):
        """The socket is subscribed already."""

    async def _subscribe(self, run_id, after):
        cursor = {} if after is None else {"after": after}
        return await self.send("subscribe", run_id=run_id, **cursor)

    async def _watch(self, filters):
        return await self.send("watch", **filters)


class SseWire(Wire):
    """Commands go to `POST /commands`. Each subscription and watch is a `GET /events`."""

    async def _open(self):
        """There is nothing to open until something is followed."""

    async def send_raw(self, payload, command_id=None):
        """Post text or bytes, and return the reply."""
        headers = {"Content-Type": "application/json"}
        async with self.http.post(f"{self.url}/commands", data=payload, headers=headers) as posted:
            reply = check_envelope(strict_json(await posted.text()))
        status = 200 if reply["event"] == "ack" else HTTP_STATUS[reply["data"]["code"]]
        assert posted.status == status, reply
        self._receive([reply])
        return reply

    async def unsubscribe(self, run):
        await self._stop_reading(run.id)

    async def unwatch(self, watch):
        await self._stop_reading(watch.id)

    def _is_dead(self):
        return self.http.closed

    async def _follow_new(self, run_id):
        _accepted(await self._subscribe(run_id, 0))

    async def _subscribe(self, run_id, after):
        await self._stop_reading(run_id)
        marker = self._mark({})
        await self._stream(run_id, {"run": run_id if after is None else f"{run_id}:{after}"})
        since = self.position(marker)
        reply = await self.expect("synced", "nack", since=since, run_id=run_id)
        return reply if reply["event"] == "nack" else marker

    async def _watch(self, filters):
        # A watch's id is its stream's own, so two streams may well choose the same one.
        watch_id = f"w{next(self._ids)}"
        marker = self._mark({"watch_id": watch_id})
        await self._stream(watch_id, {"watch": "1", **filters})
        return marker

    def _mark(self, data):
        """Stand in for the `ack` that a socket would get, which is where a view begins."""
        self._receive([{"event": "ack", "data": data}])
        return self.received[-1]

    async def _stream(self, key, query):
        response = await self.http.get(f"{self.url}/events", params=query, headers=ACCEPT)
        if response.status != 200:
            error = (await response.json())["error"]
            raise Refusal(error["code"], error["message"])
        self._start_reading(key, self._read(key, response))

    async def _read(self, key, response):
        try:
            async with response, aclosing(sse_messages(response)) as messages:
                async for message in messages:
                    assert message.event == "message", message
                    frame = read_frame(message.text)
                    for envelope in frame:
                        if envelope["event"] in ("runs", "run", "runs_end", "thread"):
                            envelope["data"]["watch_id"] = key
                    self._receive(frame)
        except aiohttp.ClientError:
            """A server that was stopped or killed cuts its streams."""


WIRES = {"websocket": WebSocketWire, "sse": SseWire}


def _accepted(reply):
    if reply["event"] == "nack":
        nack = reply["data"]
        raise Refusal(nack["code"], nack["message"], nack.get("fields"))
    return reply
