"""The root graph's `values`, `updates` and `checkpoints`, read from a leg's checkpoints.

The log does not say where a checkpoint falls, but its `node` events do: a task's id is in the
checkpoint that its step began from, which is stored before the task starts.
"""

import itertools
from collections import deque
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from functools import partial
from typing import Any

from langgraph.types import StateSnapshot

from runwire.access.visibility import View
from runwire.commands.context import Server
from runwire.graphs.state.thread_state import ThreadState, thread_state
from runwire.json_values import exact, timestamp
from runwire.langgraph_api.api_runs import ApiRun
from runwire.langgraph_api.state_json import state_of
from runwire.langgraph_api.streams.parts import Part, Position
from runwire.long_work import give_way
from runwire.store import checkpoints

_LOOK_AHEAD = 4
"""Checkpoints with no visible task between two steps are few: the input, a fork, an edit."""
_SLICE = 256


class Steps:
    def __init__(self, server: Server, api_run: ApiRun, view: View, modes: Collection[str]) -> None:
        self.values: Any = None
        """The last that were given."""
        self._server = server
        self._api_run = api_run
        self._view = view
        self._gives_checkpoints = "checkpoints" in modes
        self._gives_updates = "updates" in modes and "updates" not in api_run.request["modes"]
        self._cursor = api_run.opener.place["root_checkpoint_id"] if api_run.opener else ""
        self._ahead: deque[StateSnapshot] = deque()
        self._last: StateSnapshot | None = None

    async def opening(self, seq: int) -> AsyncIterator[Part]:
        """The state that a leg without input continues from."""
        api_run = self._api_run
        if api_run.opener is None and api_run.request.get("input") is not None:
            return
        start = self._cursor or api_run.run.base_checkpoint_id
        state = await self._read(start) if start else None
        if not start or not state:
            return
        self._cursor = start
        self._last = state
        here = [each for each in api_run.approvals if each.place["root_checkpoint_id"] == start]
        if any(each.answer and "update" in each.answer for each in here):
            # The update is in no checkpoint until the step ends, and a client already shows it.
            return
        async for part in self._parts_of((seq, 2), state):
            yield part

    async def before_task(self, seq: int, task_id: str) -> AsyncIterator[Part]:
        """The checkpoints up to the one that this task began from."""
        if self._last and _has_task(self._last, task_id):
            return
        for n in range(await self._distance_to(task_id)):
            async for part in self._advance((seq, 0, n)):
                yield part

    async def until(self, seq: int, at: str) -> AsyncIterator[Part]:
        """Every checkpoint that was made by the time of a pause or an ending."""
        for n in itertools.count():
            if not self._ahead:
                await self._read_ahead()
            if not self._ahead or _made_at(self._ahead[0]) > at:
                break
            async for part in self._advance((seq, 0, n)):
                yield part

    async def current(self, checkpoint_id: str | None) -> Any:
        """The values at a checkpoint, with what its finished tasks have added."""
        async with self._open(checkpoint_id) as state:
            return await _as_json((await state.read()).values)

    async def _advance(self, position: Position) -> AsyncIterator[Part]:
        state = self._ahead.popleft()
        before = self._last
        self._last = state
        stepped = state.metadata and state.metadata["source"] == "loop" and state.parent_config
        if self._gives_updates and before and stepped:
            # Read again, since its tasks had no results when it was passed.
            ended = await self._read(before.config["configurable"]["checkpoint_id"])
            for n, task in enumerate(ended.tasks if ended else ()):
                if task.name != "__start__":
                    update = {task.name: await _as_json(task.result)}
                    yield Part((*position, 0, n), "updates", update)
        async for part in self._parts_of(position, state):
            yield part

    async def _parts_of(self, position: Position, state: StateSnapshot) -> AsyncIterator[Part]:
        described = None
        if self._gives_checkpoints:
            await give_way()
            described = state_of(state, self._view, ())
            described["config"] = {"configurable": described["checkpoint"]}
            parent = described["parent_checkpoint"]
            described["parent_config"] = parent and {"configurable": parent}
            await give_way()
            yield Part((*position, 1), "checkpoints", described)
        if state.metadata and state.metadata["source"] == "input":
            return  # Its state is that from before the input.
        values = described["values"] if described else await _as_json(state.values)
        if values != self.values:
            self.values = values
            await give_way()
            yield Part((*position, 2), "values", values)

    async def _distance_to(self, task_id: str) -> int:
        """How many checkpoints lie ahead, up to the one with this task. 0 if none is near."""
        for n in range(_LOOK_AHEAD):
            if n == len(self._ahead) and not await self._read_ahead():
                break
            if _has_task(self._ahead[n], task_id):
                return n + 1
        return 0

    async def _read_ahead(self) -> bool:
        """Read the next checkpoint, if there is one. Each holds a whole state."""
        following = partial(checkpoints.of_run, run=self._api_run.run, limit=1)
        while ids := await self._server.database.read(partial(following, after=self._cursor)):
            self._cursor = ids[0]
            if state := await self._read(self._cursor):
                self._ahead.append(state)
                return True
        return False

    async def _read(self, checkpoint_id: str) -> StateSnapshot | None:
        async with self._open(None) as state:
            return await state.read_past(checkpoint_id)

    def _open(self, checkpoint_id: str | None) -> AbstractAsyncContextManager[ThreadState]:
        run = self._api_run.run
        served = self._server.catalog.get(run.graph)
        return thread_state(served, run.thread_id, checkpoint_id, self._api_run.request)


async def _as_json(values: Any) -> Any:
    """`exact(values)`, with other people's events let through a long conversation."""
    await give_way()
    if type(values) is not dict:
        return exact(values)
    long = {k: v for k, v in values.items() if type(v) is list and len(v) > _SLICE}
    converted = exact(values | {key: [] for key in long})
    for key, items in long.items():
        for at in range(0, len(items), _SLICE):
            await give_way()
            [(name, some)] = exact({key: items[at : at + _SLICE]}).items()
            converted[name] += some
    return converted


def _has_task(state: StateSnapshot, task_id: str) -> bool:
    return any(task.id == task_id for task in state.tasks)


def _made_at(state: StateSnapshot) -> str:
    return timestamp(datetime.fromisoformat(str(state.created_at)).timestamp())
