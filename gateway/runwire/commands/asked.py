"""Finding the approvals behind a state's interrupts, without reading the thread's other ones."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any

from runwire.store import approvals
from runwire.store.database import Database
from runwire.store.rows import Approval, Thread


class Asked:
    """For the states that one request reads."""

    def __init__(self, database: Database, thread: Thread) -> None:
        self._database = database
        self._thread = thread
        self._ids: dict[str, list[str]] = {}
        """Of the approvals for each interrupt, oldest first."""
        self._last_key = 0

    async def at(self, state: Any) -> list[Approval]:
        """Those of a `StateSnapshot` and its subgraphs."""
        questions = dict.fromkeys(_questions(state))
        if questions:
            await self._read_ids()
        found = []
        for question in questions:
            for approval_id in self._ids.get(question, ()):
                approval = await self._database.read(
                    partial(approvals.get, approval_id=approval_id)
                )
                if approval:
                    found.append(approval)
                await asyncio.sleep(0)  # Reading SQLite never suspends.
        return found

    async def _read_ids(self) -> None:
        read = partial(approvals.questions, thread=self._thread)
        while page := await self._database.read(partial(read, after=self._last_key)):
            for key, approval_id, question in page:
                self._ids.setdefault(question, []).append(approval_id)
                self._last_key = key
            await asyncio.sleep(0)


def _questions(state: Any) -> Iterator[str]:
    # Where a subgraph's state was not asked for, a task has its address instead.
    for task in getattr(state, "tasks", ()):
        yield from (interrupt.id for interrupt in task.interrupts)
        yield from _questions(task.state)
