"""`subscribe`, `watch` and their opposites: what one connection follows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.authorization import for_search, for_thread
from runwire.commands.context import Server
from runwire.delivery.outbox import Outbox
from runwire.delivery.subscription import Subscription
from runwire.delivery.watch import Watch
from runwire.store.rows import Run
from runwire_protocol import Refusal, commands


class Following:
    def __init__(self, server: Server, outbox: Outbox, limit: int) -> None:
        self.on_end: Callable[[], None] | None = None
        """Called when a subscription has ended with its run."""
        self._server = server
        self._outbox = outbox
        self._limit = limit
        self._subscriptions: dict[str, Subscription] = {}
        self._watches: dict[str, Watch] = {}
        self._watch_ids = count(1)
        self._reserved: set[str] = set()
        self._rechecked_for: User | None = None

    def require_room(self, run_id: str | None = None) -> None:
        held = len(self._subscriptions) + len(self._watches) + len(self._reserved)
        has_place = run_id in self._subscriptions or run_id in self._reserved
        if held >= self._limit and not has_place:
            raise Refusal(
                "limit_exceeded", f"A connection has at most {self._limit} subscriptions."
            )

    @contextmanager
    def reserving(self, run_id: str) -> Iterator[None]:
        """Keep room for a subscription to a run that is being started."""
        self.require_room(run_id)
        self._reserved.add(run_id)
        try:
            yield
        finally:
            self._reserved.discard(run_id)

    def subscribe(self, user: User, run: Run, after: int | None) -> Subscription:
        """Follow a run that the caller may read, in place of any earlier subscription to it."""
        self.require_room(run.id)
        self.unsubscribe(run.id)
        view = self._server.view(user, run)
        subscription = Subscription(
            self._server.source, self._outbox, run, view, after, self._ended
        )
        self._subscriptions[run.id] = subscription
        return subscription

    def unsubscribe(self, run_id: str) -> None:
        if subscription := self._subscriptions.pop(run_id, None):
            subscription.close()

    def watch(self, user: User, wanted: commands.Watch) -> str:
        self.require_room()
        watch_id = f"w{next(self._watch_ids)}"
        self._open_watch(user, watch_id, wanted)
        return watch_id

    def unwatch(self, watch_id: str) -> None:
        if watch := self._watches.pop(watch_id, None):
            watch.close()

    async def recheck(self, user: User) -> None:
        """The caller's rights may have changed: drop what they may no longer see."""
        self._rechecked_for = user
        for run_id, subscription in list(self._subscriptions.items()):
            try:
                reader = await for_thread(self._server, user, subscription.run.thread_id)
                run = permissions.readable(reader, subscription.run, "run")
                subscription.view = self._server.view(reader, run)
            except Refusal as refusal:
                if refusal.retryable:
                    raise
                if run_id in self._subscriptions:
                    self.unsubscribe(run_id)
                    self._outbox.refuse_run(run_id, refusal)
        for watch_id, watch in list(self._watches.items()):
            watcher = await for_search(self._server, user, thread_id=watch.wanted.thread_id)
            is_still_open = self._watches.get(watch_id) is watch
            if is_still_open and not watch.shows_the_same_to(watcher):
                watch.close()
                self._open_watch(watcher, watch_id, watch.wanted)

    async def recheck_if_replaced(self, user: User) -> None:
        """Call this after opening a feed as `user`: a newer credential may have come meanwhile."""
        if self._rechecked_for is not None and self._rechecked_for is not user:
            await self.recheck(self._rechecked_for)

    def close(self) -> None:
        for feeds in (self._subscriptions, self._watches):
            while feeds:
                feeds.popitem()[1].close()

    def _open_watch(self, user: User, watch_id: str, wanted: commands.Watch) -> None:
        source = self._server.source
        exposure = self._server.catalog.exposure
        self._watches[watch_id] = Watch(source, self._outbox, watch_id, user, wanted, exposure)

    def _ended(self, subscription: Subscription) -> None:
        del self._subscriptions[subscription.run.id]
        if self.on_end:
            self.on_end()
