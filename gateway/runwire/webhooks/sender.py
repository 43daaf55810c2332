"""Sending the webhooks that are due, and giving up those that are too old or too many.

Every server does this. Each receiver has its own share of a server's attempts, so one that is slow
or dead holds up no other.
"""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from functools import partial

import aiohttp
import structlog
from sqlalchemy import Connection

from runwire.monitoring.metrics import Metrics
from runwire.settings import Settings
from runwire.store import webhooks
from runwire.store.batches import BATCH_ROWS, in_batches
from runwire.store.database import RETRY_SECONDS, Database, Unavailable
from runwire.store.webhooks import Webhook
from runwire.webhooks.attempts import Describe, Failed, attempt, new_session
from runwire.webhooks.queue import Queue
from runwire.webhooks.receivers import BACK_END
from runwire.webhooks.sightings import Sightings

log = structlog.get_logger()

FIRST_RETRY_SECONDS = 2.0
_LONGEST_RETRY_SECONDS = 3600
_AT_ONCE_FOR_THE_BACK_END = 64
_AT_ONCE_FOR_A_HOST = 8
"""Fewer, since each of these holds a thread's whole state."""
_GATHER_SECONDS = 0.02
"""Between turns, so that a busy server deals with many webhooks in each."""
_LAST_SECONDS = 1
_POLLS_PER_SWEEP = 10


class Sender:
    def __init__(
        self,
        database: Database,
        queue: Queue,
        sightings: Sightings,
        describe: Describe,
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self._database = database
        self._receivers = queue.receivers
        self._woken = queue.changed
        self._sightings = sightings
        self._describe = describe
        self._settings = settings
        self._metrics = metrics
        self._attempts: dict[asyncio.Task[None], Webhook] = {}
        self._results: list[tuple[Webhook, float | None]] = []
        """Not yet stored. Each has the seconds until its next attempt, if there is to be one."""

    async def run(self) -> None:
        """Until cancelled."""
        if not self._database.shared:  # No attempt is under way, and a fault may have been mended.
            with suppress(Unavailable):
                await self._database.write(webhooks.hasten_retries)
        async with new_session() as session:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._send(session))
                    tasks.create_task(self._sweep())
            finally:
                await self._sightings.close()
                await self._hand_over()

    async def _send(self, session: aiohttp.ClientSession) -> None:
        while True:
            self._woken.clear()
            try:
                await self._store_results()
                wait = await self._begin_attempts(session)
            except Unavailable:
                wait = RETRY_SECONDS
            except Exception:
                log.exception("webhook_queue_failed")
                wait = self._settings.poll_interval
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._woken.wait()
            await asyncio.sleep(_GATHER_SECONDS)

    async def _store_results(self) -> None:
        results = self._results[:BATCH_ROWS]
        sightings = self._sightings.unstored[:BATCH_ROWS]

        def store(sql: Connection) -> None:
            webhooks.remove(sql, [each.id for each, delay in results if delay is None])
            webhooks.postpone(sql, [(each, delay) for each, delay in results if delay is not None])
            webhooks.add_sightings(sql, sightings)

        if results or sightings:
            await self._database.write(store)
            del self._results[: len(results)], self._sightings.unstored[: len(sightings)]
        if self._results or self._sightings.unstored:
            self._woken.set()

    async def _begin_attempts(self, session: aiohttp.ClientSession) -> float:
        """Return the seconds until more may be due. Those that a dead server left need a poll."""
        waits = [self._settings.poll_interval]
        under_way = Counter(each.receiver for each in self._attempts.values())
        until_due = partial(webhooks.seconds_until_due, receivers=self._receivers.names)
        for receiver, wait in (await self._database.read(until_due)).items():
            most = _AT_ONCE_FOR_THE_BACK_END if receiver == BACK_END else _AT_ONCE_FOR_A_HOST
            if room := most - under_way[receiver]:
                waits.append(wait)
                if wait <= 0:
                    await self._claim(session, receiver, room)
        return min(waits)

    async def _claim(self, session: aiohttp.ClientSession, receiver: str, room: int) -> None:
        timeout = self._settings.webhook_timeout
        deadline = asyncio.get_running_loop().time() + timeout
        seconds = timeout + self._settings.lease
        claim = partial(webhooks.claim, receiver=receiver, limit=room, seconds=seconds)
        for webhook in await self._database.write(claim):
            task = asyncio.create_task(self._deliver(session, webhook, deadline))
            self._attempts[task] = webhook
            task.add_done_callback(self._attempts.pop)

    async def _deliver(
        self, session: aiohttp.ClientSession, webhook: Webhook, deadline: float
    ) -> None:
        delay = None
        try:
            async with asyncio.timeout_at(deadline):
                await self._database.flush()  # A power cut must not take back what it tells of.
                await attempt(session, self._receivers, self._describe, webhook)
            self._metrics.webhooks.labels("delivered").inc()
        except Failed as failed:
            delay = self._failed(webhook, failed)
        except (TimeoutError, Unavailable) as error:
            delay = self._failed(webhook, Failed(type(error).__name__))
        except Exception as error:
            log.exception("webhook_not_built", webhook_id=webhook.id)
            delay = self._failed(webhook, Failed(type(error).__name__))
        self._results.append((webhook, delay))
        self._woken.set()

    def _failed(self, webhook: Webhook, failed: Failed) -> float | None:
        """Return the seconds until the next attempt, if there is to be one."""
        if failed.is_final:
            self._gave_up(failed.cause, webhook.id, webhook.receiver, webhook.run_id)
            return None
        delay = retry_seconds(webhook.attempts, failed.retry_after)
        self._metrics.webhooks.labels("failed").inc()
        log.warning(
            "webhook_failed",
            cause=failed.cause,
            webhook_id=webhook.id,
            receiver=webhook.receiver,
            run_id=webhook.run_id,
            attempt=webhook.attempts,
            retry_in=round(delay, 1),
        )
        return delay

    def _gave_up(self, cause: str, webhook_id: str, receiver: str, run_id: str) -> None:
        self._metrics.webhooks.labels("given_up").inc()
        log.error(
            "webhook_given_up", cause=cause, webhook_id=webhook_id, receiver=receiver, run_id=run_id
        )

    async def _sweep(self) -> None:
        while True:
            try:
                with suppress(Unavailable):
                    await in_batches(self._give_up_some)
            except Exception:
                log.exception("webhook_queue_failed")
            await asyncio.sleep(_POLLS_PER_SWEEP * self._settings.poll_interval)

    async def _give_up_some(self) -> bool:
        """A receiver that works keeps none waiting, so the oldest are those of one that doesn't."""
        queued = await self._database.read(webhooks.count)
        self._metrics.webhooks_queued.set(queued)
        if not queued:
            return False
        excess = queued - self._settings.max_queued_webhooks
        if excess > 0:
            cause, age, limit = "max_queued_webhooks", 0.0, min(excess, BATCH_ROWS)
        else:
            cause, age, limit = "webhook_retention", self._settings.webhook_retention, BATCH_ROWS
        remove = partial(webhooks.remove_oldest, older_than=age, limit=limit)
        removed = await self._database.write(remove)
        for each in removed:
            self._gave_up(cause, *each)
        return bool(removed)

    async def _hand_over(self) -> None:
        """Let attempts finish for a moment, and leave the others due at once."""
        if self._attempts:
            _, unfinished = await asyncio.wait(self._attempts, timeout=_LAST_SECONDS)
            self._results += [(self._attempts[task], 0) for task in unfinished]
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self._store_results(), _LAST_SECONDS)


def retry_seconds(attempts: int, at_least: float) -> float:
    """Twice as long after each attempt, with jitter, so that retries do not come in a crowd."""
    doubled = FIRST_RETRY_SECONDS * 2 ** min(attempts - 1, 20)
    return float(min(max(doubled, at_least), _LONGEST_RETRY_SECONDS) * random.uniform(1, 1.25))
