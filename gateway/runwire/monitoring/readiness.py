"""Whether this server should be sent traffic. `/ready` shows it, and each change is logged.

A part that knows when it is unwell says so itself:

    readiness.report("threads", "No threads are left for sync nodes.")
    readiness.report("threads", None)  # It is well again.

One that must be asked, such as a database, is given to `watch`.
"""

import asyncio
import math
import threading
import time
from collections.abc import Iterable

import structlog

from runwire.store.database import Check
from runwire_protocol import Refusal

log = structlog.get_logger()


_APART_SECONDS = 0.1
"""Anyone may ask `/ready`, so those who come sooner after a check wait, and share the next."""
_PATIENCE = 2
_UNASKED_SECONDS = 5
"""How often the parts are checked for the log's sake, if nobody asks."""


class Readiness:
    def __init__(self) -> None:
        self.breakdown: str | None = None
        """What only a restart can mend."""
        self._troubles: dict[str, str] = {}
        self._lock = threading.Lock()
        self._checks: dict[str, Check] = {}
        self._checking: dict[str, asyncio.Task[None]] = {}
        self._began = -math.inf

    def report(self, part: str, trouble: str | None, cause: str | None = None) -> None:
        """Say what is wrong with a part, or that nothing is. Any thread may, as often as it likes.

        Anyone can read `trouble`. `cause` goes to the log alone.
        """
        with self._lock:
            before = self._troubles.pop(part, None)
            if trouble:
                self._troubles[part] = trouble
        if trouble and trouble != before:
            log.error("not_ready", part=part, reason=trouble, **({"cause": cause} if cause else {}))
        elif before and not trouble:
            log.info("ready_again", part=part)

    def break_down(self) -> None:
        self.breakdown = "A part of this server has failed for good. Restart it."
        self.report("server", self.breakdown)

    def watch(self, part: str, check: Check) -> None:
        self._checks[part] = check

    async def troubles(self) -> list[str]:
        """What is wrong now. Callers share one check of each part, and wait little for it."""
        last = self._began
        await asyncio.sleep(max(0, last + _APART_SECONDS - time.monotonic()))
        if self._began == last:
            self._began = time.monotonic()
            for part in self._checks.keys() - self._checking.keys():
                self._checking[part] = asyncio.create_task(self._check(part))
        # One that was unwell already is not waited for long: the answer is most likely the same.
        await self._wait_for(self._checking.keys(), _APART_SECONDS)
        for part in await self._wait_for(self._checking.keys() - self._troubles.copy(), _PATIENCE):
            self.report(part, f"The {part} does not answer, or has no free connection.")
        with self._lock:
            return list(self._troubles.values())

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_UNASKED_SECONDS)
                await self.troubles()
        finally:
            for task in self._checking.values():
                task.cancel()
            await asyncio.gather(*self._checking.values(), return_exceptions=True)

    async def _wait_for(self, parts: Iterable[str], seconds: float) -> list[str]:
        """Return those whose checks have not ended by then."""
        tasks = {self._checking[part]: part for part in parts}
        if tasks:
            await asyncio.wait(tasks, timeout=seconds)
        return [part for task, part in tasks.items() if not task.done()]

    async def _check(self, part: str) -> None:
        try:
            await self._checks[part]()
        except Refusal as refusal:
            self.report(part, refusal.message)
        except Exception as error:
            self.report(part, f"The {part} is unavailable.", cause=repr(error).partition("\n")[0])
        else:
            self.report(part, None)
        finally:
            del self._checking[part]
