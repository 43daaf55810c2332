"""Running one leg: taking a graph from its run's checkpoint to the next pause or the end."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl

from runwire.graphs import messages
from runwire.graphs.approvals import approval_cards
from runwire.graphs.approvals.caught_questions import CaughtQuestions
from runwire.graphs.approvals.questions import Questions
from runwire.graphs.attachments.loaded import Abridging, Attachments
from runwire.graphs.checkpoints.branch_saver import BranchSaver
from runwire.graphs.checkpoints.leased_head import LeasedHead, Log
from runwire.graphs.events.from_threads import FromThreads
from runwire.graphs.events.redactions import Redactions
from runwire.graphs.events.stream_marks import Mark, StreamMarks
from runwire.graphs.events.tasks import Observed
from runwire.graphs.events.token_fast_path import TokenFastPath
from runwire.graphs.events.tools import ToolCards
from runwire.graphs.events.translator import MODES, Translator
from runwire.graphs.execution.callbacks import LegCallbacks
from runwire.graphs.execution.interception import intercepting
from runwire.graphs.execution.metering import meter_every_call
from runwire.graphs.execution.outcomes import (
    STATE_GONE,
    Drained,
    Finished,
    Outcome,
    Paused,
    failure,
    worker_lost,
)
from runwire.graphs.execution.output import read_output
from runwire.graphs.execution.raw_modes import RawModes, with_events
from runwire.graphs.execution.recovery import approved_steps
from runwire.graphs.execution.repair import Repair, close_orphaned_calls
from runwire.graphs.langgraph_private import CONFIG_KEY_RUNTIME
from runwire.graphs.loading import inputs
from runwire.graphs.loading.catalog import Served
from runwire.graphs.loading.context import build_context
from runwire.graphs.loading.factories import Graph
from runwire.graphs.loading.policy_check import UnseenNames, require_foreseen
from runwire.graphs.loading.run_config import run_config, thread_config
from runwire.graphs.state.pending import GraphCheckpoint, current_checkpoints
from runwire.graphs.state.thread_state import store_answers_update, store_goto
from runwire.graphs.tools.executions import Executions
from runwire.graphs.tools.guards import Guards
from runwire.graphs.tools.open_calls import OpenCalls
from runwire.graphs.tools.recorder import ToolRecorder
from runwire.graphs.usage import UsageMeter
from runwire.long_work import give_way
from runwire.store.rows import Approval, Leg, Request, Run, ToolExecution
from runwire.store.usage.charges import Spent
from runwire_protocol import Snapshot

_UNSURE = "An action may or may not have been carried out."


@dataclass(frozen=True)
class ClaimedLeg:
    """A claimed leg, with all that was stored about its run. `approvals` are as it found them."""

    run: Run
    leg: Leg
    request: Request
    approvals: Sequence[Approval]
    earlier: Snapshot | None
    thread_metadata: Mapping[str, Any]
    executions: Sequence[ToolExecution]
    has_uploads: bool


class LegRunner:
    """`advance` once. If that is cancelled or gives `Failed`, `abandon` it and then `repair`."""

    def __init__(
        self,
        served: Served,
        claimed: ClaimedLeg,
        log: Log,
        store_redactions: Callable[[], Awaitable[None]],
    ) -> None:
        self._store_redactions = store_redactions
        self.redactions = Redactions(claimed.request, claimed.earlier)
        self.repaired = False
        self.more_handlers: Sequence[BaseCallbackHandler] = ()
        self._served = served
        self._claimed = claimed
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._control = RunControl()
        self._answered = [approval for approval in claimed.approvals if approval.answer]
        self._observed = Observed()
        self.questions = Questions(
            claimed.approvals, self._observed, served.policy, claimed.run.thread_id, served.load_id
        )
        from_threads = FromThreads(log.append).emit
        cards = ToolCards(from_threads, served.policy, claimed.earlier, self.questions.verdicts)
        self.translator = Translator(
            log.append, served.policy, self._observed, claimed.earlier, cards, self.redactions
        )
        uploads_in = served.persistence.database if claimed.has_uploads else None
        self.attachments = Attachments(uploads_in, claimed.run.thread_id)
        serde = Abridging(served.persistence.saver.serde, self.attachments)
        self.executions = Executions(claimed.executions, cards, self.questions, serde)
        self.questions.has_result_for = self.executions.has_result_for
        caller = claimed.request["caller"]["identity"]
        self.usage = UsageMeter(caller, claimed.run.graph, claimed.run.usage, self._usage_changed)
        guards = Guards(served.policy, claimed.approvals, self.questions, cards)
        self._tools = ToolRecorder(self.executions, cards, self.questions, guards, log)
        self._callbacks = LegCallbacks(
            self._observed, self.usage, self._tools, self.questions, log.progress
        )
        self._fast_path = TokenFastPath(self.translator.feed, lambda: log.crowded)
        self._marks = StreamMarks()
        self.branch_head = self._head_at(claimed.run.checkpoint_id)
        config = thread_config(served.name, claimed.run.thread_id, claimed.request)
        self._config = run_config(config, claimed.run.id, claimed.request, claimed.thread_metadata)

    @property
    def begun(self) -> bool:
        """Whether the run's input, if it has any, is in a checkpoint."""
        return (
            "input" not in self._claimed.request
            or self.branch_head.head != self._claimed.run.base_checkpoint_id
        )

    def drain(self) -> None:
        """Stop at the end of the current step."""
        self._control.request_drain()

    def halt(self) -> None:
        """Stop sync nodes at their next token or tool."""
        self._callbacks.stopped = self._fast_path.closed = True
        self._tools.halt()
        self._marks.close()

    def abandon(self) -> None:
        """Let nothing that is still running write another checkpoint."""
        self.halt()
        self.branch_head.sealed = True

    async def advance(self) -> Outcome:
        meter_every_call(self.usage)
        try:
            async with self._open() as graph:
                if self._callbacks.stopped:  # The factory swallowed its cancellation.
                    raise asyncio.CancelledError
                await self._check_policy(graph)
                await self._recover_executions(graph)
                if self.begun:
                    return await self._continue(graph)
                given = await inputs.revived(await _whole(graph, self._claimed.request["input"]))
                config = self._config
                if given is None:  # Time travel: only a named checkpoint has its step run afresh.
                    where = config["configurable"] | {"checkpoint_id": self.branch_head.head}
                    config = {**config, "configurable": where}
                return await self._execute(graph, given, config)
        except GraphDrained:
            return Drained()
        except (Exception, SystemExit) as error:
            self._tools.cancel_running()
            from_model = any(each is error for each in self._callbacks.model_errors)
            failed = failure(self._callbacks.mismatch or error, from_model=from_model)
            failed.task = self.translator.task_that_raised(error)
            return failed

    async def repair(self) -> None:
        """Make the thread's state agree with the screen. However that ends, `close` is next."""
        self.branch_head = self._head_at(self.branch_head.head)
        async with self._open() as graph:
            if not self.branch_head.sealed:  # Or the factory took so long that the run has ended.
                await self._repair(graph)
                self.repaired = True

    def close(self) -> None:
        """The run ends before its graph does: leave nothing open on screen."""
        self.executions.close()
        self.translator.close("cancelled")

    async def _repair(self, graph: Graph) -> None:
        # Half a repair looks like a step that ended well, so a crash goes back to before it.
        self._log.hold_checkpoints()
        # In this order, so that the checkpoints have the result of each execution that is dropped.
        await self._drop_saved_executions(graph)
        checkpoints = await current_checkpoints(graph, self._config)
        self.executions.close()
        repair = Repair(graph, self._config, checkpoints, self.translator, self._open_calls())
        await repair.run(messages.messages(await _whole(graph, self._claimed.request.get("input"))))

    async def _check_policy(self, graph: Graph) -> None:
        missing = await self._served.missing_from(graph)
        if missing.nodes or missing.tools:
            self._callbacks.watch_for(UnseenNames(self._served.policy, graph, missing))

    def _head_at(self, checkpoint_id: str | None) -> LeasedHead:
        return LeasedHead(
            checkpoint_id, self._log, self._marks, self.translator.loaded, self._checkpointed
        )

    def _checkpointed(self, checkpoint: Checkpoint) -> None:
        self.translator.checkpointed(checkpoint)
        self.executions.checkpointed(checkpoint["id"])

    def _usage_changed(self, spent: list[Spent]) -> None:
        with suppress(RuntimeError):  # A sync node's thread may outlive the loop.
            self._loop.call_soon_threadsafe(lambda: self._log.count(self.usage.total(), spent))

    def _open_calls(self) -> OpenCalls:
        return OpenCalls(
            self.executions,
            self.translator.tools,
            self._served.policy,
            self._claimed.approvals,
            self._observed.starts,
            crashed=self._claimed.leg.crashed,
        )

    async def _drop_saved_executions(self, graph: Graph) -> None:
        assert isinstance(graph.checkpointer, BaseCheckpointSaver)
        claimed = self._claimed
        await self.executions.drop_saved(
            graph.checkpointer, claimed.run.thread_id, crashed=claimed.leg.crashed
        )

    async def _recover_executions(self, graph: Graph) -> None:
        await self._drop_saved_executions(graph)
        if self._claimed.leg.crashed:
            self.executions.carry()
            if self._open_calls().any_cut_tool_is_unsafe():
                raise worker_lost(_UNSURE)

    def _open(self) -> AbstractAsyncContextManager[Graph]:
        context = self._claimed.request["context"]
        return self._served.open(
            self._config, self.branch_head, self.attachments, "threads.create_run", context
        )

    async def _continue(self, graph: Graph) -> Outcome:
        """Look at the checkpoint before executing anything: it may hold a question, or the end."""
        checkpoints = await current_checkpoints(graph, self._config)
        if not checkpoints:
            raise worker_lost(STATE_GONE)
        if await self._store_updates(graph, checkpoints[0]):
            checkpoints = await current_checkpoints(graph, self._config)
        waiting = await self._breakpoints(checkpoints)
        if waiting:
            return self._pause(checkpoints, waiting)
        leaves = [task for checkpoint in checkpoints for task in checkpoint.leaves]
        pending = {interrupt.id for task in leaves for interrupt in task.interrupts}
        if any(_overtaken(approval, checkpoints, pending) for approval in self._answered):
            raise worker_lost(_UNSURE)
        if self._claimed.leg.crashed:
            unspent = [approval for approval in self._answered if approval.delivery != "spent"]
            any_is_answered = any(approval.place["question"] in pending for approval in unspent)
            all_are_asking = leaves and all(task.interrupts for task in leaves)
            if all_are_asking and not any_is_answered:
                return self._pause(checkpoints, [])
            delivered = [approval for approval in self._answered if approval.delivery != "inbox"]
            approved = await approved_steps(checkpoints, delivered)
            calls = self._open_calls()
            if not all(calls.is_safe_to_repeat(each, approved) for each in checkpoints):
                raise worker_lost(_UNSURE)
        await close_orphaned_calls(
            graph, checkpoints, self._answered, self.translator.tools, self.executions
        )
        for approval in self._answered:
            approval.answer = await _whole(graph, approval.answer)
        # LangGraph is given no answers. `approvals/questions.py` hands each out when it is due.
        return await self._execute(graph, None, self._config)

    async def _store_updates(self, graph: Graph, root: GraphCheckpoint) -> bool:
        """Once the root graph has moved on from where a question was asked, its update is in."""
        due = {
            f"{approval.decided_at}:{approval.id}": approval.answer
            for approval in self._answered
            if approval.answer and approval.answer.keys() & {"update", "goto"}
            if approval.place["root_checkpoint_id"] == root.checkpoint_id
        }
        for name, answer in sorted(due.items()):
            if "update" in answer:
                update = await inputs.revived(answer["update"])
                await store_answers_update(graph, root.state.config, name, update)
            if "goto" in answer:
                await store_goto(graph, root.state.config, f"{name}:goto", answer["goto"])
        return bool(due)

    async def _execute(self, graph: Graph, given: Any, config: RunnableConfig) -> Outcome:
        raw = RawModes(self._claimed.request, self._served.policy)
        handlers: list[BaseCallbackHandler] = [self._callbacks, *self.more_handlers]
        if any(rule.required_scope for rule in self._served.policy.tools.values()):
            handlers.append(CaughtQuestions(self.questions))
        self.translator.messages.redaction.find_in(graph)
        config = {**config, "callbacks": handlers, "run_id": self._trace_id()}
        writers = self.translator.writers
        runtime = writers.runtime(store=graph.store, heartbeat=self._log.progress.note)
        config["configurable"] = {**config["configurable"], CONFIG_KEY_RUNTIME: runtime}
        limits = (self._served.policy.recursion_limit, self._claimed.request.get("recursion_limit"))
        if any(limits):
            config["recursion_limit"] = min(filter(None, limits))
        before, after = approval_cards.stops(graph, self._claimed.request)
        options: dict[str, Any] = {
            "context": build_context(graph.context_schema, self._claimed.request["context"]),
            "stream_mode": [*{*MODES, *raw.names} - {"events"}],
            "subgraphs": True,
            "durability": "sync",
            "control": self._control,
            "interrupt_before": before,
            "interrupt_after": after,
        }
        stream: Any
        if "events" in raw.names:
            stream = with_events(graph, given, config, options)
        else:
            # As tuples. With `version="v2"`, a state that is still incomplete would be validated.
            stream = graph.astream(given, config, **options)
        if raw.names.isdisjoint({"messages", "events"}):
            self._callbacks.model_started = self._fast_path.open
        feed = self._fast_path.feed
        log = self._log
        try:
            with intercepting(self._callbacks):
                async with aclosing(stream) as parts:
                    async for ns, mode, data in parts:
                        if type(data) is Mark:
                            data.set()
                            continue
                        log.progress.made = True
                        feed(mode, ns, data)
                        if mode in raw.names:
                            log.append(mode, raw.event(mode, ns, data))
                        if self.redactions.due:
                            await self._store_redactions()
                        if log.crowded:
                            await log.make_room()
        finally:
            self._fast_path.closed = True
            self._marks.close()
        if self._callbacks.mismatch:  # The graph has caught even a cancellation.
            raise self._callbacks.mismatch
        return await self._outcome(graph)

    def _trace_id(self) -> UUID:
        """The run's own id where that can be, so that feedback on the run finds its trace."""
        is_first = not self._claimed.approvals and not self._claimed.leg.crashes and not self.begun
        if is_first:
            with suppress(ValueError):  # A client may choose a run id that is no UUID.
                return UUID(self._claimed.run.id)
        return uuid4()

    async def _outcome(self, graph: Graph) -> Outcome:
        if self.translator.paused:
            statuses = self.translator.status
            asking = {task_id for task_id in statuses if statuses[task_id] == "waiting"}
            await self._tools.wait_for_tools_of(asking)
            self._tools.keep_results_for_held_tasks()
            # Interrupts are streamed before they are saved, so they are read back instead.
            checkpoints = await current_checkpoints(graph, self._config)
            if checkpoints[0].unfinished:
                return self._pause(checkpoints, await self._breakpoints(checkpoints))
        # A deploy may have removed the node that asked about a call, and left the call open.
        if self.translator.tools.at("waiting") and self.questions.not_applied(still_asking=()):
            await self._repair(graph)
        self._tools.released = True
        self.translator.finish()
        await give_way()
        output = await read_output(graph, self._config, self.branch_head.checkpoint)
        return Finished(self.translator.messages.answer, output)

    async def _breakpoints(
        self, checkpoints: Sequence[GraphCheckpoint]
    ) -> list[approval_cards.NewApproval]:
        passed = {approval.place["question"] for approval in self._answered}
        # A step that has asked a question has begun, even if a breakpoint came with the answer.
        passed |= {f"breakpoint:{each.place['root_checkpoint_id']}" for each in self._answered}
        return await approval_cards.breakpoints(
            checkpoints, self._served.policy, self._claimed.request, passed
        )

    def _pause(
        self, checkpoints: Sequence[GraphCheckpoint], breakpoints: list[approval_cards.NewApproval]
    ) -> Paused:
        policy = self._served.policy
        root = checkpoints[0]
        asked = self.questions.asked(self.translator.interrupts)
        approvals = breakpoints + approval_cards.interrupts(checkpoints, policy, asked)
        if not approvals:  # A breakpoint in a subgraph that LangGraph cannot look into.
            name = f"breakpoint:{root.checkpoint_id}:{len(self._claimed.approvals)}"
            # It may be at any node that is not the root graph's, so each one's guard applies.
            inner = policy.nodes.keys() - root.graph.nodes.keys()
            nodes = [*root.state.next, *(n for n in inner if policy.node(n).required_scope)]
            approvals = [approval_cards.breakpoint_at(root, root, name, policy, nodes)]
        for approval in approvals:
            require_foreseen(policy, approval.card.get("required_scope"))
        for approval in approvals:
            self._callbacks.offered_tools.complete(approval.card, approval.place)
            approval_cards.show_waiting_calls(approval, asked, self.translator.tools)
        self.translator.pause()
        return Paused(approvals)


async def _whole(graph: Graph, value: Any) -> Any:
    assert isinstance(graph.checkpointer, BranchSaver)
    return await graph.checkpointer.whole(value)


def _overtaken(
    approval: Approval, checkpoints: Sequence[GraphCheckpoint], pending: Collection[str]
) -> bool:
    """Whether the checkpoint has an answer that the run never gave, as after a restored backup."""
    place = approval.place
    is_undelivered = approval.delivery == "inbox" and place["task_id"] is not None
    is_past = place["root_checkpoint_id"] == checkpoints[0].checkpoint_id
    node_was_removed = any(
        all(task.id != place["task_id"] for task in each.state.tasks)
        for each in checkpoints
        if each.checkpoint_id == place["checkpoint_id"]
    )
    return is_undelivered and is_past and place["question"] not in pending and not node_was_removed
