"""Background tasks, without any of which a server would look well and strand its runs."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import structlog

from runwire.monitoring.readiness import Readiness

log = structlog.get_logger()


@asynccontextmanager
async def running(duty: Coroutine[Any, Any, None], readiness: Readiness) -> AsyncIterator[None]:
    """Run it for the length of the block. If it fails, the server asks to be restarted."""

    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            log.critical("duty_failed", duty=repr(duty), exc_info=task.exception())
            readiness.break_down()

    task = asyncio.create_task(duty)
    task.add_done_callback(report)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
