"""Executing one leg, and storing how it ended."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import structlog

from runwire.graphs.execution.outcomes import (
    Drained,
    Failed,
    Finished,
    Outcome,
    Paused,
    Stopped,
    failure,
    worker_lost,
)
from runwire.graphs.execution.runner import ClaimedLeg, LegRunner
from runwire.graphs.loading.catalog import Served
from runwire.runs import lifecycle
from runwire.runs.event_buffer import EventBuffer, LeaseLost
from runwire.runs.journal import Journal
from runwire.runs.redaction import redact
from runwire.runs.transaction import Transaction
from runwire.settings import Settings
from runwire.store import checkpoints, states, tool_executions
from runwire.store.append import Batch
from runwire.store.database import RETRY_SECONDS, Unavailable
from runwire.store.rows import CheckpointRef, Run, ToolExecution
from runwire.store.usage import charges
from runwire.tracing.tracer import tracer

log = structlog.get_logger()

_UNWIND_SECONDS = 2
"""How long a cancelled graph gets to stop, should a node ignore being cancelled."""
_REPAIR_IDLE_SECONDS = 30
"""How long a repair waits for its graph. A factory that hangs may be why the run was stopped."""


class Executor:
    def __init__(
        self,
        served: Served,
        claimed: ClaimedLeg,
        journal: Journal,
        buffer: EventBuffer,
        settings: Settings,
    ) -> None:
        self.buffer = buffer
        buffer.state_from_checkpoints = claimed.request.get("state_from_checkpoints", False)
        self.runner = LegRunner(served, claimed, buffer, self._store_redactions)
        self._served = served
        self._claimed = claimed
        self._journal = journal
        self._max_attempts = settings.max_attempts
        self._idle_timeout = served.policy.idle_timeout or settings.idle_timeout
        self._stop = asyncio.get_running_loop().create_future()
        self._checkpoint_before_repair: str | None = None
        if claimed.run.status == "cancelling":
            self.stop()

    def stop(self) -> None:
        """The run is being cancelled, or the lease is lost."""
        if not self._stop.done():
            self._stop.set_result(None)

    async def run(self) -> None:
        """Cancelling this stops the graph and stores nothing, as a crash would."""
        run = self._claimed.run
        structlog.contextvars.bind_contextvars(run_id=run.id, thread_id=run.thread_id)
        with tracer().leg(self._claimed) as handlers, self.runner.attachments.in_use():
            self.runner.more_handlers = handlers
            await self._run()

    async def _run(self) -> None:
        try:
            if self._claimed.approvals:
                # Or a power cut could hide that this leg took an answer, and another act on it.
                await self._journal.flush()
            outcome = await self._advance()
            self.buffer.leg_is_ending = True
            if self.buffer.lease_lost:
                raise LeaseLost
            if isinstance(outcome, Stopped | Failed):
                await self._repair()
            await self._store(outcome)
        except LeaseLost:
            log.warning("lease_lost")

    async def _advance(self) -> Outcome:
        if self._stop.done():
            return Stopped()
        if self._claimed.leg.crashes >= self._max_attempts:
            return worker_lost(f"It was tried {self._max_attempts} times.")
        graph = asyncio.create_task(self.runner.advance())
        idle = asyncio.create_task(self.buffer.progress.missing_for(self._idle_timeout))
        try:
            first, _ = await asyncio.wait(
                (graph, idle, self._stop),
                timeout=self._served.policy.time_limit,
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            idle.cancel()
            cut_short = not graph.done()
            await self._end_task(graph)
        if cut_short and self._stop.done():
            return Stopped()
        if cut_short and idle in first:
            return failure(TimeoutError(f"no progress for {self._idle_timeout:g} s (idle_timeout)"))
        if cut_short:
            return failure(TimeoutError("the policy's time_limit"))
        if graph.cancelled():
            return failure(RuntimeError("a node raised CancelledError"))
        return self._within_limits(graph.result())

    async def _end_task(self, task: asyncio.Task[Any]) -> None:
        """After this, the runner's task has ended or can write nothing more."""
        if not task.done():
            self.runner.halt()
            task.cancel()
            await asyncio.wait((task,), timeout=_UNWIND_SECONDS)
        self.runner.abandon()

    def _within_limits(self, outcome: Outcome) -> Outcome:
        try:
            if isinstance(outcome, Finished):
                too_large = not self.buffer.fits([outcome.answer, outcome.output])
                if too_large and self.buffer.state_from_checkpoints:
                    outcome = replace(outcome, output=None)
                if too_large:
                    self.buffer.check_fits([outcome.answer, outcome.output])
            elif isinstance(outcome, Paused):
                for approval in outcome.approvals:
                    self.buffer.check_fits(approval.card)
        except Failed as failed:
            return failed
        return outcome

    async def _repair(self) -> None:
        if self.runner.begun:
            self._checkpoint_before_repair = self.runner.branch_head.head
        try:
            # A repair that kills its process must not do so for ever.
            if self._claimed.leg.crashes > self._max_attempts:
                raise RuntimeError("the process died in every attempt")
            await self._repair_unless_idle()
        except LeaseLost:
            raise
        except Exception:
            log.exception("repair_failed")
        self.runner.close()
        if not self.runner.repaired:
            # Losing this turn from the model's history is better than losing the thread.
            self.runner.branch_head.head = self._claimed.run.base_checkpoint_id

    async def _repair_unless_idle(self) -> None:
        seconds = min(_REPAIR_IDLE_SECONDS, self._idle_timeout)
        repair = asyncio.create_task(self.runner.repair())
        idle = asyncio.create_task(self.buffer.progress.missing_for(seconds))
        try:
            await asyncio.wait((repair, idle), return_when=asyncio.FIRST_COMPLETED)
        finally:
            idle.cancel()
            await self._end_task(repair)
        if not repair.done() or repair.cancelled():
            raise TimeoutError(f"the graph's factory did not return in {seconds:g} s")
        repair.result()

    async def _store_redactions(self) -> None:
        """Any that can't be stored now stay due, for the leg's end at the latest."""
        due = self.runner.redactions.due
        texts = dict(due)
        self._journal.forget(self.buffer.run)
        with suppress(Unavailable):
            await self._journal.change(lambda each: redact(each, self._held_run(each), texts))
            for message_id, _ in texts.items() & due.items():
                del due[message_id]

    def _held_run(self, transaction: Transaction) -> Run:
        leased = self.buffer.run
        run = transaction.run(leased.id, leased.thread_id)
        if run is None or run.lease != leased.lease:
            raise LeaseLost
        return run

    async def _store(self, outcome: Outcome) -> None:
        trace_id = ""
        if isinstance(outcome, Failed):
            trace_id = tracer().failed(outcome.code)
            cause = outcome.__cause__
            why = {"exc_info": cause} if cause else {"reason": str(outcome)}
            log.error("run_failed", code=outcome.code, trace_id=trace_id, **why)
        last = await self._journal.close(self.buffer)
        try:
            await self._store_ending(last, outcome, trace_id)
        except BaseException:
            self._journal.ledger.store(last.charges)
            raise

    async def _store_ending(self, last: Batch, outcome: Outcome, trace_id: str) -> None:
        if isinstance(outcome, Finished) and await self._complete_in_a_group(last, outcome):
            self._report("completed")
            return
        ending = partial(self._end, last, outcome, trace_id)
        while True:
            with suppress(Unavailable):
                self._report(await self._journal.change(ending))
                return
            await asyncio.sleep(RETRY_SECONDS)

    def _report(self, status: str) -> None:
        log.info("leg_ended", status=status, graph=self._served.name)
        tracer().note(status=status)

    async def _complete_in_a_group(self, last: Batch, finished: Finished) -> bool:
        """Most runs end with nothing to settle, and so need no transaction of their own."""
        if self._claimed.approvals or self.runner.redactions.due:
            return False
        run = replace(last.run, checkpoint_id=self.runner.branch_head.head)
        run.usage = self.runner.usage.total() or run.usage
        return await self._journal.complete(last, run, _done(run, finished))

    def _end(self, last: Batch, outcome: Outcome, trace_id: str, transaction: Transaction) -> str:
        run = self._held_run(transaction)
        if not last.follows(run):
            raise LeaseLost
        if self.runner.redactions.due:
            redact(transaction, run, self.runner.redactions.due)
        transaction.log_encoded(run, last.events)
        saved = [CheckpointRef(run.thread_id, each, run.id) for each in last.checkpoint_ids]
        checkpoints.add(transaction.sql, saved)
        states.add(transaction.sql, last.state)
        charges.ADD(transaction.sql, last.charges)
        run.checkpoint_id = self.runner.branch_head.head
        run.usage = self.runner.usage.total() or run.usage
        if run.first_token_ms is None:
            run.first_token_ms = last.first_token_ms
        if self.runner.executions.any_stored:
            tool_executions.replace(transaction.sql, run, self._executions_to_keep(outcome))
        not_applied = self.runner.questions.not_applied(_still_asking(outcome))
        lifecycle.withdraw_answers(transaction, run, not_applied)
        match outcome:
            case Paused():
                lifecycle.pause(transaction, run, outcome.approvals)
            case Drained():
                lifecycle.release(transaction, run, crashed=False)
            case Stopped():
                lifecycle.end(transaction, run, "cancelled", run.cancel or {})
            case Finished():
                lifecycle.end(transaction, run, "done", _done(run, outcome))
            case Failed():
                run.cut_checkpoint_id = self._checkpoint_before_repair
                lifecycle.end(transaction, run, "error", outcome.event(trace_id))
        return run.status

    def _executions_to_keep(self, outcome: Outcome) -> list[ToolExecution]:
        match outcome:
            case Paused() | Drained():
                return self.runner.executions.for_next_leg
            case Failed():
                return self.runner.executions.for_retry()
        return []


def _still_asking(outcome: Outcome) -> set[str | None] | None:
    """The ids of the tasks that wait, or None if the graph was cut off."""
    match outcome:
        case Paused():
            return {approval.place["task_id"] for approval in outcome.approvals}
        case Finished():
            return set()
    return None


def _done(run: Run, finished: Finished) -> dict[str, Any]:
    done = {"ok": True, "thread_id": run.thread_id, "answer": finished.answer}
    if finished.output not in (None, {}):
        done["output"] = finished.output
    return {**done, "checkpoint_id": run.checkpoint_id}
