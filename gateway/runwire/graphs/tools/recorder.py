"""Storing each execution of a tool before it begins, and its result before the graph gets it.

A checkpoint says that a call was due, but not whether it began or ended. For example:

    `refund` begins      stored, with its card: running
    `refund` returns     stored: done, with its result
                         <- the server dies here, before the step's checkpoint

The step runs again on another server. When it invokes `refund` with the same arguments, it gets the
stored result, and the tool does not run. A `retry` of a failed run takes such results over too.

A graph may also run a call again by itself, under a retry policy or after another call's question.
That is a new execution with a card of its own, unless the first went ahead on a person's answer: an
approval is good for one execution.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.messages import ToolCall
from langgraph.errors import GraphDrained, GraphInterrupt, ParentCommand

from runwire.graphs.approvals.decided_calls import DecidedCall
from runwire.graphs.approvals.questions import Questions, lasting_path
from runwire.graphs.checkpoints.leased_head import Log
from runwire.graphs.events.tasks import Ns, is_within, segments, task_id_in
from runwire.graphs.events.tools import Card, ToolCards
from runwire.graphs.execution.interception import Invocation
from runwire.graphs.langgraph_private import attempt_key, visible_arguments
from runwire.graphs.node_config import graphs_around
from runwire.graphs.tools import tool_results
from runwire.graphs.tools.executions import Executions
from runwire.graphs.tools.fingerprint import fingerprint
from runwire.graphs.tools.guards import Guards
from runwire.graphs.tools.running_tool import RunningTool, inside, running_tools
from runwire.graphs.tools.subgraph_numbers import watch_subgraphs
from runwire.json_values import digest, jsonable
from runwire.store.database import RETRY_SECONDS, Unavailable
from runwire.store.rows import ToolExecution


@dataclass(frozen=True)
class _Instead:
    """What the graph gets for a tool that is not executed, and the record of that."""

    output: Any
    execution: ToolExecution


@dataclass(frozen=True)
class _Held:
    """The question about a guarded tool, and the record by which a crash finds it not begun."""

    question: GraphInterrupt
    execution: ToolExecution


@dataclass(frozen=True)
class _Call:
    input: Any
    outputs: list[Any]
    """For the tool's output. If it has one already, the tool must not run."""


class ToolRecorder:
    """A sync tool never waits for the event loop: an async node may be holding it for that tool."""

    def __init__(
        self,
        executions: Executions,
        cards: ToolCards,
        questions: Questions,
        guards: Guards,
        log: Log,
    ) -> None:
        self.released = False
        """Set when the graph has finished. What it left running may then use unguarded tools."""
        self.before_tool: Callable[[str], None] = lambda name: None
        """May refuse to let a tool begin, by raising."""
        self._guards = guards
        self._held: dict[Ns, Ns] = {}
        """The tasks that Runwire's own questions have stopped, with their lasting paths."""
        self._executions = executions
        self._cards = cards
        self._questions = questions
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._running: dict[RunningTool, asyncio.Task[Any] | None] = {}
        self._one_ended = asyncio.Event()
        self._halted = threading.Event()

    def is_in_tool(self, task_path: str) -> bool:
        """Whether the calling code, which belongs to that task, is part of a tool."""
        # A thread that a tool starts does not have its context.
        here = segments(task_path)
        around = (tool for tool in list(self._running) if is_within(here, tool.card.task))
        return bool(running_tools()) or any(around)

    async def wait_for_tools_of(self, task_ids: Collection[str]) -> None:
        """When one of a `ToolNode`'s calls asks, the others go on after the graph has paused."""
        while any(task_id_in(tool.execution.task) in task_ids for tool in list(self._running)):
            self._one_ended.clear()
            await self._one_ended.wait()

    def keep_results_for_held_tasks(self) -> None:
        """The graph's author did not ask for Runwire's question, so it must repeat no tool."""
        for task, lasting in self._held.items():
            self._executions.carry_around(task, lasting)

    def cancel_running(self) -> None:
        """When one of a `ToolNode`'s calls raises, the others go on after the graph has failed."""
        for task in list(self._running.values()):
            # A second cancel would cut short the tool's own clean-up.
            if task and not task.cancelling():
                task.cancel()

    def halt(self) -> None:
        """Let no more tools begin."""
        with self._cards.lock:
            self._halted.set()

    def run(self, invocation: Invocation, proceed: Callable[[Any], Any]) -> Any:
        if self._is_unrecorded(invocation):
            return proceed(invocation.input)
        with self._recording_blocking(invocation) as call:
            if not call.outputs:
                call.outputs.append(proceed(call.input))
        return call.outputs[0]

    async def arun(self, invocation: Invocation, proceed: Callable[[Any], Awaitable[Any]]) -> Any:
        if self._is_unrecorded(invocation):
            return await proceed(invocation.input)
        async with AsyncExitStack() as stack:
            if threading.get_ident() == self._thread:
                call = await stack.enter_async_context(self._recording(invocation))
            else:  # A sync node has an event loop of its own.
                call = stack.enter_context(self._recording_blocking(invocation))
            if not call.outputs:
                call.outputs.append(await proceed(call.input))
        return call.outputs[0]

    def _is_unrecorded(self, invocation: Invocation) -> bool:
        """Raises for a tool that must not begin at all."""
        self.before_tool(invocation.tool.name)
        in_task = "checkpoint_ns" in invocation.config.get("configurable", {})
        if self.released or not in_task:
            self.refuse_if_guarded(invocation.tool.name)
        return self.released

    def refuse_if_guarded(self, name: str) -> None:
        if self._guards.covers(name):
            raise PermissionError(
                f"The tool {name!r} is guarded, and Runwire can ask about it only inside a node. "
                "In a thread of the node's own, invoke it with the node's config."
            )

    @asynccontextmanager
    async def _recording(self, invocation: Invocation) -> AsyncIterator[_Call]:
        with self._cards.lock:
            tool = self._open(invocation)
        self._log.record(tool.execution)
        if isinstance(tool, _Instead):
            yield _Call(None, [tool.output])
            return
        if isinstance(tool, _Held):
            await self._log.commit()
            raise tool.question
        self._running[tool] = asyncio.current_task()
        with self._storing_start(tool):
            await self._log.commit()
            await self._log.check_lease()
        try:
            with self._executing(tool, invocation) as call:
                yield call
        finally:
            try:
                if self._has_end_to_store(tool):
                    self._log.record(tool.execution)
                    await self._log.commit()
            finally:
                self._close(tool)

    @contextmanager
    def _recording_blocking(self, invocation: Invocation) -> Iterator[_Call]:
        with self._cards.lock:
            tool = self._open(invocation)
        if isinstance(tool, _Instead):
            self._store_blocking(tool.execution)
            yield _Call(None, [tool.output])
            return
        if isinstance(tool, _Held):
            self._store_blocking(tool.execution)
            raise tool.question
        self._running[tool] = None
        with self._storing_start(tool):
            self._store_blocking(tool.execution)
        try:
            with self._executing(tool, invocation) as call:
                yield call
        finally:
            try:
                # The tool has acted, so the graph must get its result even if nothing else does.
                with suppress(Unavailable):
                    if self._has_end_to_store(tool):
                        self._store_blocking(tool.execution)
            finally:
                self._close(tool)

    def _store_blocking(self, execution: ToolExecution) -> None:
        """Wait out a database that is away, unless that would hold the event loop."""
        while True:
            try:
                return self._log.record_blocking(execution)
            except Unavailable:
                is_on_loop = threading.get_ident() == self._thread
                if is_on_loop or self._halted.wait(RETRY_SECONDS):
                    raise

    def _has_end_to_store(self, tool: RunningTool) -> bool:
        return tool.execution.status != "running" and not self._halted.is_set()

    def _open(self, invocation: Invocation) -> RunningTool | _Instead | _Held:
        self._require_not_halted()
        execution, call = self._describe(invocation)
        ns = segments(execution.ns)
        task = segments(execution.task)
        if invocation.tool.return_direct:
            self._cards.direct.add(execution.name)

        attempt = attempt_key(invocation.config)
        recorded = self._executions.take_result(execution, attempt)
        numbers = watch_subgraphs(invocation.config, execution.task)
        if recorded:
            if numbers:
                numbers.taken.update(recorded.subgraphs)
            self._cards.reuse(call, ns, task)
            self._guards.take_decision(invocation, recorded)  # So that no other call gets it.
            return _Instead(self._executions.output(recorded, invocation.call_id), recorded)

        self._executions.follow_call(execution)
        card = self._cards.card_for(call, ns, task)
        card.task = task
        execution.id = card.id
        decided = self._guards.take_decision(invocation, execution)
        refusal = self._refusal(card, execution, invocation, decided)
        if refusal:
            # Kept as if it were an approved result, so that no later attempt executes the call.
            output = tool_results.in_place_of_output(refusal, execution.name, invocation.call_id)
            self._executions.keep_output(execution, output)
            execution.status = "done"
            execution.approved = execution.approved_ahead = True
            self._executions.add(execution, attempt)
            self._cards.skip(card)
            return _Instead(output, execution)

        earlier = self._executions.get(card.id)
        if not decided and self._guards.holds(invocation.tool, execution, earlier):
            return self._hold(card, execution, invocation, attempt)
        if decided and decided.is_runwires and decided.edited is not None:
            invocation = invocation.with_arguments(decided.edited)
            card.args = decided.edited

        is_approved = bool(decided) or self._questions.has_approved(card.id)
        was_ahead = earlier.approved_ahead if earlier else is_approved
        execution.approved_ahead = bool(decided) or was_ahead
        execution.approved = is_approved or self._questions.has_given_answer(attempt)
        card.is_live = True
        self._executions.add(execution, attempt)
        self._cards.mark(card, "running")
        execution.summary = card.summary
        return RunningTool(execution, card, invocation.input)

    def _hold(
        self, card: Card, execution: ToolExecution, invocation: Invocation, attempt: object
    ) -> _Held:
        question = self._guards.question(invocation, card)
        self._cards.mark(card, "waiting")
        execution.status = "waiting"
        execution.summary = card.summary
        self._executions.add(execution, attempt)
        self._held[card.task] = segments(lasting_path(invocation.config))
        return _Held(question, execution)

    def _describe(self, invocation: Invocation) -> tuple[ToolExecution, ToolCall]:
        tool = invocation.tool
        where = invocation.config.get("configurable", {})
        checkpoints = graphs_around(invocation.config)
        ns = max(checkpoints, key=len)
        args = visible_arguments(tool, invocation.input)
        given = args if isinstance(invocation.input, dict) else invocation.input
        call_id = invocation.call_id
        if call_id is None and not running_tools():
            call_id = self._cards.call_made_by_hand(tool.name, args, segments(ns))
        execution = ToolExecution(
            id=str(uuid4()),
            call_id=call_id,
            name=tool.name,
            arguments=digest(jsonable(given)),
            task=where.get("checkpoint_ns", ""),
            ns=ns,
            checkpoint_id=checkpoints[ns],
            root_checkpoint_id=checkpoints.get("", ""),
        )
        return execution, ToolCall(id=call_id, name=tool.name, args=args)

    def _refusal(
        self, card: Card, new: ToolExecution, invocation: Invocation, decided: DecidedCall | None
    ) -> str | None:
        """What the model is told, if the tool must not be executed."""
        if decided:
            return None if decided.allows else tool_results.REJECTED
        if self._is_forbidden(card, invocation):
            return tool_results.not_executed(rejected=self._cards.is_rejected(card))
        # A retry goes back to ask again, but it cannot go back in a graph that a tool runs.
        attempts = self._executions.abandoned(card.call)
        is_spent = any(each.approved_ahead and each.arguments == new.arguments for each in attempts)
        can_ask_again = self._guards.covers(new.name)
        if is_spent and not (can_ask_again or self._questions.has_approved(card.id)):
            return tool_results.APPROVAL_SPENT
        return None

    def _is_forbidden(self, card: Card, invocation: Invocation) -> bool:
        earlier = self._executions.get(card.id)
        code = earlier.code if earlier else None
        has_new_code = code is not None and code != fingerprint(invocation.tool)
        return self._questions.forbids(card.id, has_new_code=has_new_code)

    @contextmanager
    def _storing_start(self, tool: RunningTool) -> Iterator[None]:
        """Unless this ends well, it is certain that the tool did not begin."""
        try:
            yield
            self._require_not_halted()
        except BaseException:
            self._executions.withdraw(tool.execution)
            self._cards.skip(tool.card)
            self._leave(tool)
            raise

    @contextmanager
    def _executing(self, tool: RunningTool, invocation: Invocation) -> Iterator[_Call]:
        """Note how the tool ends. If it is cancelled, nobody knows, and it stays `running`."""
        execution = tool.execution
        call = _Call(tool.input, [])
        try:
            with inside(tool):
                yield call
        except (GraphInterrupt, GraphDrained):
            execution.code = fingerprint(invocation.tool)
            execution.status = "waiting"
            raise
        except ParentCommand:
            execution.status = "done"
            raise
        except Exception:
            execution.status = "failed"
            raise
        self._executions.keep_output(execution, call.outputs[0])

    def _close(self, tool: RunningTool) -> None:
        with self._cards.lock:
            if not self._halted.is_set():  # After that, the repair has the last word.
                self._executions.show(tool.execution, tool.card)
        self._leave(tool)

    def _leave(self, tool: RunningTool) -> None:
        del self._running[tool]
        with suppress(RuntimeError):  # A sync node's thread may outlive the loop.
            self._loop.call_soon_threadsafe(self._one_ended.set)

    def _require_not_halted(self) -> None:
        if self._halted.is_set():
            raise asyncio.CancelledError
