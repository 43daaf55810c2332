"""Reading a leg's parts from the log."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from sqlalchemy import Connection

from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.delivery.outbox import Outbox, frame
from runwire.delivery.subscription import Subscription
from runwire.json_values import from_log, timestamp
from runwire.langgraph_api import interrupts
from runwire.langgraph_api.api_runs import ApiRun
from runwire.langgraph_api.streams.messages import Messages
from runwire.langgraph_api.streams.outputs import Outputs
from runwire.langgraph_api.streams.parts import Part
from runwire.langgraph_api.streams.public import Rebuilder
from runwire.langgraph_api.streams.returned import Returned
from runwire.langgraph_api.streams.steps import Steps
from runwire.runs.large_events import Joiner
from runwire.store import approvals, log, runs, snapshots
from runwire.store.rows import Approval, Run
from runwire.webhooks.sightings import say_translated
from runwire_protocol import Refusal
from runwire_protocol.lifecycle import ENDINGS

FED_OUTBOX: ContextVar[Outbox] = ContextVar("fed_outbox")
"""That of the connection for which the task in hand reads parts."""


async def read_parts(
    server: Server, user: User, api_run: ApiRun, modes: Collection[str]
) -> AsyncGenerator[Part, None]:
    """A leg from its start to its end. Parts that cost a read are left out unless in `modes`."""
    reader = _Reader(server, user, api_run, modes)
    outputs = Outputs(server.catalog.get_or_stand_in(api_run.run.graph).schema.output_keys)
    # A later leg begins at the first `running` after its opener's decision.
    decided = api_run.opener is None
    outbox = FED_OUTBOX.get(None) if server.webhooks.receivers.back_end else None
    async with aclosing(_envelopes(server, user, api_run)) as envelopes:
        async for envelope in envelopes:
            name = envelope["event"]
            data = envelope["data"]
            seq = envelope.get("seq", 0)
            status = data["status"] if name == "status" else None
            if name == "decision" and api_run.opener and data["approval_id"] == api_run.opener.id:
                decided = True
            pauses = status == "waiting" and reader.attempts > 0
            if name == "snapshot":
                parts = reader.expired(data)
            elif name in ENDINGS:
                parts = reader.ending(seq, name, data)
            elif pauses:
                parts = reader.pause(seq, data["at"])
            elif status == "running" and decided:
                parts = reader.begin(seq)
            elif seq and reader.attempts:
                parts = reader.event(seq, name, data)
            else:
                continue
            async for part in parts:
                for returned in reader.returned.before(part):
                    yield returned
                if shown := outputs.narrow(part):
                    yield shown
            follows_decision = status == "running" and api_run.opener is not None
            if outbox and (pauses or follows_decision or name in ENDINGS):
                say_translated(outbox, api_run.run.id, seq)
            if name == "snapshot" or pauses:
                return


class _Reader:
    def __init__(self, server: Server, user: User, api_run: ApiRun, modes: Collection[str]) -> None:
        self.attempts = 0
        self._server = server
        self._api_run = api_run
        self._view = server.view(user, api_run.run)
        self._rebuilder = Rebuilder(api_run.request["modes"])
        self._messages = Messages(logged="messages" in api_run.request["modes"])
        self._joiner = Joiner()
        self._steps = Steps(server, api_run, self._view, modes)
        self._modes = {*modes}
        self.returned = Returned()

    @property
    def _needs_checkpoints(self) -> bool:
        awaits_messages = self.returned.awaited and self._modes & {"messages", "messages-tuple"}
        return bool(awaits_messages or self._modes & {"values", "updates", "checkpoints", "tools"})

    async def begin(self, seq: int) -> AsyncIterator[Part]:
        self.attempts += 1
        yield Part((seq, 1), "begin", self.attempts)
        if self.attempts == 1 and self._needs_checkpoints:
            async for part in self._steps.opening(seq):
                yield part

    async def event(self, seq: int, name: str, data: dict[str, Any]) -> AsyncIterator[Part]:
        ns = data.get("ns", ())
        if name in log.RAW_EVENTS:
            value = _raw(name, self._joiner.value(data), ns)
            if value is not None and (name != "messages" or self._messages.is_news(value, ns)):
                yield Part((seq, 1), name, value, ns)
            return
        starts_root_task = name == "node" and data["status"] == "started" and not ns
        if starts_root_task and self._needs_checkpoints:
            async for part in self._with_results(self._steps.before_task(seq, data["task_id"])):
                yield part
        if found := self._messages.event(name, data, self._steps.values):
            yield Part((seq, 1), *found)
        for mode, value in self._rebuilder.event(name, data, self._steps.values):
            yield Part((seq, 1), mode, value, ns)

    async def pause(self, seq: int, at: str) -> AsyncIterator[Part]:
        async for part in self._remaining(seq, at):
            yield part
        run, its_approvals = await self._server.database.read(self._now)
        still_open = [each for each in its_approvals if _was_open(each, at)]
        where = still_open[0].place["root_checkpoint_id"] if still_open else run.checkpoint_id
        interrupting = [each for each in still_open if not interrupts.is_breakpoint(each)]
        shown = None  # It stays so if all were answered while the leg ran.
        if still_open:
            shown = interrupts.as_interrupts(self._view, interrupting)  # Empty at a breakpoint.
        paused = {
            "values": await self._steps.current(where),
            "interrupts": shown,
            "namespaces": [each.card.get("ns", []) for each in interrupting],
        }
        yield Part((seq, 1), "pause", paused)

    async def ending(self, seq: int, name: str, data: dict[str, Any]) -> AsyncIterator[Part]:
        async for part in self._remaining(seq, data["at"]):
            yield part
        yield Part((seq, 1), name, data)

    async def expired(self, snapshot: dict[str, Any]) -> AsyncIterator[Part]:
        """The run's events are gone. What is left is where it ended, and how."""
        seq = snapshot["seq"]
        run, _ = await self._server.database.read(self._now)
        yield Part((seq, 0), "values", await self._steps.current(run.checkpoint_id))
        name = {"error": "error", "interrupted": "cancelled"}.get(self._api_run.status, "done")
        yield Part((seq, 1), name, snapshot.get(name, {}))

    async def _remaining(self, seq: int, at: str) -> AsyncIterator[Part]:
        if self._needs_checkpoints:
            async for part in self._with_results(self._steps.until(seq, at)):
                yield part

    async def _with_results(self, parts: AsyncIterator[Part]) -> AsyncIterator[Part]:
        async for part in parts:
            yield part
            if part.mode == "values":
                for n, (mode, value) in enumerate(self._rebuilder.results(part.data)):
                    yield Part((*part.position, n), mode, value)

    def _now(self, sql: Connection) -> tuple[Run, list[Approval]]:
        run = runs.get(sql, self._api_run.run.id) or self._api_run.run
        return run, approvals.of_run(sql, run)


def _was_open(approval: Approval, at: str) -> bool:
    was_decided = approval.decision is not None and approval.decision["at"] <= at
    return timestamp(approval.created_at) <= at and not was_decided


def _raw(mode: str, value: Any, ns: Collection[str]) -> Any:
    """What to pass on of a raw event. Interrupts wait until they are durable, as approvals."""
    if mode in ("values", "checkpoints") and not ns:
        return None  # `Steps` has these.
    if mode in ("values", "updates") and isinstance(value, dict) and "__interrupt__" in value:
        return {key: each for key, each in value.items() if key != "__interrupt__"} or None
    return value


async def _envelopes(
    server: Server, user: User, api_run: ApiRun
) -> AsyncGenerator[dict[str, Any], None]:
    """A run's events, from the approval that a leg answers, by an ordinary subscription."""
    after = 0
    if api_run.opener:
        snapshot = await snapshots.of_run(server.database, api_run.run)
        after = next(
            a["seq"] for a in snapshot["approvals"] if a["approval_id"] == api_run.opener.id
        )
    outbox = Outbox(server.settings.max_unsent_bytes, server.settings.heartbeat)
    view = server.view(user, api_run.run)
    subscription = Subscription(
        server.source, outbox, api_run.run, view, after, lambda _: outbox.close()
    )
    try:
        while lines := await outbox.take():
            for envelope in from_log(frame(lines)):
                if envelope["event"] == "nack":
                    raise Refusal(envelope["data"]["code"], envelope["data"]["message"])
                yield envelope
    finally:
        subscription.close()
        outbox.close()
