"""From the connection to the subscriptions and watches that it serves."""

import asyncio
from collections.abc import Callable

from runwire.client.calls import Traceparent
from runwire.client.connection import Connection
from runwire.client.credential import Credential
from runwire.client.subscription import Subscription, Subscriptions
from runwire.client.watch import WatchedSet, Watches
from runwire_protocol import Envelope


class Router:
    """Hands each envelope to whoever follows it, and renews them all on each new socket."""

    def __init__(
        self,
        url: str,
        credential: Credential,
        on_connection: Callable[[bool], object] | None,
        traceparent: Traceparent,
    ) -> None:
        self.connection = Connection(url, credential, self, traceparent)
        self.subscriptions = Subscriptions(self.connection)
        self.watches = Watches(self.connection)
        self._on_connection = on_connection

    def connected(self) -> None:
        self.watches.by_id.clear()
        for follower in self._followers():
            follower.rejoin()
        self._announce(True)

    def disconnected(self) -> None:
        self._announce(False)

    def received(self, envelope: Envelope, size: int) -> None:
        if envelope["event"] == "runs":
            watch_id = envelope["data"]["watch_id"]
            watched = self.watches.by_id.get(watch_id)
            if watched:
                watched.replace(envelope["data"]["runs"], more=envelope["data"].get("more", False))
            else:  # Its caller gave up before the `ack`.
                self.connection.tell("unwatch", {"watch_id": watch_id})
        elif envelope["event"] == "run":
            watched = self.watches.by_id.get(envelope["data"]["watch_id"])
            if watched:
                watched.update(envelope["data"])
        elif envelope["event"] == "thread":
            watched = self.watches.by_id.get(envelope["data"]["watch_id"])
            if watched:
                watched.update_thread(envelope["data"])
        elif envelope["event"] == "runs_end":
            watched = self.watches.by_id.get(envelope["data"]["watch_id"])
            if watched:
                watched.complete()
        else:
            for subscription in self.subscriptions.of(envelope.get("run_id", "")):
                subscription.receive(envelope, size)

    def ended(self, error: Exception) -> None:
        for follower in self._followers():
            follower.fail(error)

    def _followers(self) -> list[Subscription | WatchedSet]:
        return [*self.subscriptions.all(), *self.watches.open]

    def _announce(self, connected: bool) -> None:
        if self._on_connection:
            # Through the loop, so that a fault in the user's function can't end the connection.
            asyncio.get_running_loop().call_soon(self._on_connection, connected)
