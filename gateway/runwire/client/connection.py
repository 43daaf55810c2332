"""A connection that outlives its sockets: it reconnects, and sends unanswered commands again."""

import asyncio
import logging
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from runwire.client.backoff import LONGEST, backoff
from runwire.client.calls import Call, OnAck, Traceparent, as_refusal, give_up_on_unrepeatable
from runwire.client.credential import Credential
from runwire.client.socket import Socket, open_socket
from runwire_protocol import Envelope, Refusal

log = logging.getLogger("runwire.client")

TOKEN_ATTEMPTS = 3


class Listener(Protocol):
    """What a connection reports to."""

    def connected(self) -> None:
        """There is a new socket, with no subscription or watch on it."""

    def disconnected(self) -> None:
        """The socket is lost, and another is being sought."""

    def received(self, envelope: Envelope, size: int) -> None:
        """The server said something that answers no command, in about `size` bytes."""

    def ended(self, error: Exception) -> None:
        """There will be no more sockets."""


class Connection:
    """Carries commands to the server and envelopes back, over one socket after another."""

    def __init__(
        self, url: str, credential: Credential, listener: Listener, traceparent: Traceparent
    ) -> None:
        self._traceparent = traceparent
        self._url = url
        self._credential = credential
        self._listener = listener
        self._calls: dict[object, Call] = {}
        self._outbox: asyncio.Queue[Call] = asyncio.Queue()
        self._socket_tasks: set[asyncio.Task[None]] = set()
        self._task: asyncio.Task[None] | None = None
        self._end: Exception | None = None
        self._answered = False
        self.connected = False

    async def open(self) -> None:
        """Open the first socket. A failure here is raised, since it is most likely a mistake."""
        if self._task:
            raise RuntimeError("a client is entered only once")
        socket = await self._open_socket()
        serving = asyncio.Event()
        self._task = asyncio.create_task(self._maintain(socket, serving), name="runwire.client")
        try:
            await serving.wait()
        except asyncio.CancelledError:
            await self.close()
            raise

    async def close(self) -> None:
        """Close the socket, and fail whatever still waits on the server."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def call(self, name: str, data: Mapping[str, Any], on_ack: OnAck | None = None) -> Any:
        """Send a command until the server takes it or refuses it for good. Return its result.

        `on_ack` gets the result before any later envelope is handled.
        """
        call = Call.of(name, data, on_ack, self._traceparent())
        delays = backoff()
        while True:
            try:
                return await self._attempt(call)
            except Refusal as refusal:
                if not refusal.retryable:
                    raise
                log.info("%s will be sent again: %s", name, refusal)
            await asyncio.sleep(next(delays))
            call = call.again()

    def tell(self, name: str, data: Mapping[str, Any]) -> None:
        """Send a command that means nothing on a later socket, and ignore the reply."""
        if self.connected:
            self._outbox.put_nowait(Call.of(name, data))

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run `coroutine` for as long as the present socket lasts."""
        task = asyncio.create_task(coroutine)
        self._socket_tasks.add(task)
        task.add_done_callback(self._socket_tasks.discard)

    async def _attempt(self, call: Call) -> Any:
        if not self._task:
            raise RuntimeError("use the client inside `async with`")
        if self._end:
            raise self._end
        self._calls[call.id] = call
        if self.connected:
            self._outbox.put_nowait(call)
        try:
            return await call.reply
        finally:
            del self._calls[call.id]

    async def _maintain(self, socket: Socket, serving: asyncio.Event) -> None:
        loop = asyncio.get_running_loop()
        delays = backoff()
        end: Exception = ConnectionError("the client is closed")
        serving.set()
        try:
            while True:
                opened_at = loop.time()
                await self._serve(socket)
                self._listener.disconnected()
                # A server that accepts and then drops at once must not reset the backoff.
                if self._answered or loop.time() - opened_at > LONGEST:
                    delays = backoff()
                socket = await self._reopen(delays)
        except Exception as error:
            end = error
        finally:
            self._end = end
            for call in self._waiting():
                call.reply.set_exception(end)
            self._listener.ended(end)

    async def _open_socket(self) -> Socket:
        return await open_socket(self._url, await self._credential.for_new_socket())

    async def _reopen(self, delays: Iterator[float]) -> Socket:
        refusals = 0
        while True:
            await asyncio.sleep(next(delays))
            try:
                return await self._open_socket()
            except Refusal:
                refusals += 1
                if refusals == TOKEN_ATTEMPTS:
                    raise
            except Exception as error:  # The token's source may be out of reach too.
                log.info("could not reconnect: %r", error)

    async def _serve(self, socket: Socket) -> None:
        self.connected = True
        self._answered = False
        self._outbox = asyncio.Queue()
        for call in self._waiting():
            self._outbox.put_nowait(call)
        self.spawn(self._write(socket))
        self.spawn(socket.abort_when_silent())
        self.spawn(self._credential.keep_fresh(lambda token: self.call("auth", {"token": token})))
        self._listener.connected()
        try:
            envelopes = socket.after_hello
            size = 0
            while True:
                for envelope in envelopes:
                    self._receive(envelope, size // len(envelopes))
                envelopes, size = await socket.frame()
        except ConnectionClosed as closed:
            log.info("lost the socket: %s", closed)
            too_large = closed.rcvd is not None and closed.rcvd.code == CloseCode.MESSAGE_TOO_BIG
            give_up_on_unrepeatable(self._waiting(), too_large=too_large)
        finally:
            self.connected = False
            for task in self._socket_tasks:
                task.cancel()
            await asyncio.gather(*self._socket_tasks, socket.close(), return_exceptions=True)

    async def _write(self, socket: Socket) -> None:
        limit = socket.hello["limits"]["max_command_bytes"]
        with suppress(ConnectionClosed):
            while True:
                call = await self._outbox.get()
                if call.reply.done():
                    continue
                if len(call.encoded) > limit:
                    call.refuse_size(f"the server's limit of {limit:,}")
                else:
                    call.sent = True
                    await socket.send(call.encoded, text=True)

    def _receive(self, envelope: Envelope, size: int) -> None:
        call = self._calls.get(envelope.get("id"))
        if call and not call.reply.done():
            if envelope["event"] == "ack":
                self._answered = True
                call.acknowledge(envelope["data"])
            elif envelope["event"] == "nack":
                call.reply.set_exception(as_refusal(envelope["data"]))
        elif envelope["event"] == "reauth":
            self._credential.expiring.set()
        elif envelope.get("id") is None:
            self._listener.received(envelope, size)

    def _waiting(self) -> list[Call]:
        return [call for call in self._calls.values() if not call.reply.done()]
