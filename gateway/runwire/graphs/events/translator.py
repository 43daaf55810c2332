"""From LangGraph's stream to Runwire's events."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.types import Interrupt

from runwire.graphs import messages
from runwire.graphs.checkpoints.branch_saver import finished_tasks
from runwire.graphs.events.messages import AssistantMessages, Draft
from runwire.graphs.events.redactions import Redactions
from runwire.graphs.events.state import OpenState
from runwire.graphs.events.tasks import Emit, Ns, Observed, Task, node_names, segments, task_id_in
from runwire.graphs.events.tools import ToolCards
from runwire.graphs.events.ui import Components
from runwire.graphs.events.writers import Writers
from runwire.graphs.events.writes import Writes
from runwire.graphs.langgraph_private import (
    CACHED,
    NULL_TASK_ID,
    PREVIOUS,
    RETURN,
    is_called,
    is_error_handler,
    model_call_key,
    task_result,
)
from runwire.json_values import timestamp
from runwire.policy import Policy
from runwire_protocol import Snapshot
from runwire_protocol.events import NodeStatus

MODES = ("messages", "tasks", "custom", "updates")
"""The stream modes that public events are made from."""


class Translator:
    """Translates one leg. `earlier` is what the run's previous legs have shown."""

    def __init__(
        self,
        emit: Emit,
        policy: Policy,
        observed: Observed,
        earlier: Snapshot | None,
        cards: ToolCards,
        redactions: Redactions,
    ) -> None:
        self.messages = AssistantMessages(emit, policy, earlier)
        self.tools = cards
        self.redactions = redactions
        self.writers = Writers()
        self.paused = False
        """Whether the graph has reported an interrupt or a breakpoint."""
        self.interrupts: list[Interrupt] = []
        self.status: dict[str, NodeStatus] = {}
        self.subgraph_histories: dict[Ns, list[Any]] = {}
        """For each subgraph under way: the last message that it was given, and those it wrote."""
        self._emit = emit
        self._policy = policy
        self._observed = observed
        self._components = Components(emit, earlier)
        self._state = OpenState(emit, policy.state_keys)
        self._open: dict[str, Task] = {}
        self._failed: list[tuple[Task, BaseException]] = []
        """Until the graph goes on without them, innermost first."""
        self._drafts: dict[int, Draft] = {}
        self._direct_results: list[tuple[Task, ToolMessage]] = []
        """Results of tools with `return_direct`, unless the assistant has written since."""
        self._saved: set[str] = set()
        self._skipped: Counter[tuple[Ns, str]] = Counter()
        self._unsent: dict[str, Mapping[str, Any]] = {}
        """The results of tasks that finished, but whose events were all lost in a crash."""
        self._run_id = earlier["run_id"] if earlier else ""
        for item in earlier["nodes"] if earlier else ():
            self.status[item["task_id"]] = item["status"]
            if item["status"] in ("started", "waiting"):
                task = self._task(item["task_id"], item["node"], tuple(item.get("ns", ())))
                task.called_by = item.get("called_by")
                self._open[task.id] = task

    def feed(self, mode: str, ns: Sequence[str], data: Any) -> None:
        """Take one part of the stream."""
        match mode:
            case "messages":
                self._model_output(ns, *data)
            case "tasks" if "result" in data:
                self._task_ended(tuple(ns), data)
            case "tasks":
                self._task_started(tuple(ns), data)
            case "custom":
                running = [task.id for task in self._running(tuple(ns))]
                self._components.take(data, tuple(ns), running, self.writers.task_that_wrote(data))
            case "updates" if isinstance(data, dict):
                self._update(tuple(ns), data)

    def loaded(self, saved: CheckpointTuple) -> None:
        """Take a checkpoint that the graph continues from."""
        ns = segments(saved.config["configurable"].get("checkpoint_ns", ""))
        values = saved.checkpoint["channel_values"]
        history = messages.entries(values) or messages.returned(values.get(PREVIOUS))
        self.messages.note_history(history)
        self.messages.note_history(messages.entries({"messages": values.get(PREVIOUS)}))
        self.tools.expect(messages.unanswered_calls(messages.messages({"messages": history})), ns)
        if not ns:
            self.redactions.loaded(history)
            self.checkpointed(saved.checkpoint)
        updates = [(key, v) for task, key, v in saved.pending_writes or () if task == NULL_TASK_ID]
        self.tools.note_results(messages.messages(task_result(updates)), ns)
        for task_id, writes in finished_tasks(saved.pending_writes or ()).items():
            self._saved.add(task_id)
            task = self._open.get(task_id)
            if task:  # A crash came between its writes and its events.
                self._finish(task, task_result(writes))
            elif task_id not in self.status and saved.metadata.get("run_id") == self._run_id:
                self._unsent[task_id] = task_result(writes)
            else:
                # Whatever it was to show is on the screen. The rest is hidden, or another run's.
                written = Writes(task_result(writes)).messages
                self.messages.note_history(entry for entry, _ in written)
                self.tools.note_results([message for _, message in written], ns)

    def checkpointed(self, checkpoint: Checkpoint) -> None:
        """Take a checkpoint of the root graph."""
        values = checkpoint["channel_values"]
        if isinstance(values.get("messages"), list):
            self.messages.checkpointed(values["messages"])
            self.redactions.checkpointed(values["messages"])
        self._state.checkpointed(values)

    def task_that_raised(self, error: BaseException) -> Task | None:
        return next((task for task, raised in self._failed if raised is error), None)

    def pause(self) -> None:
        self._go_on()
        self.messages.close()
        if not self.tools.at("waiting"):
            self._reply_with_results()
        for task in self._open.values():
            self._mark(task, "waiting")

    def finish(self) -> None:
        """The graph has reached its end."""
        self._go_on()
        self._reply_with_results()
        self.close("done")

    def close(self, status: NodeStatus) -> None:
        """The run ends: leave no message, tool or node open."""
        self.messages.close()
        self.tools.close()
        while self._open:
            self._mark(self._open.popitem()[1], status)

    def _task(self, task_id: str, node: str, ns: Ns) -> Task:
        hidden = not self._policy.hidden_nodes.isdisjoint([node, *node_names(ns)])
        return Task(task_id, node, ns, hidden=hidden)

    def _as_started(self, task: Task) -> Task:
        """Add what the callbacks saw. A task that they did not see ran in another leg, or never."""
        start = self._observed.starts.get(task.id)
        if start:
            task.given = start.given
            task.in_tool = start.in_tool
        elif task.ns:
            task.in_tool = self.tools.is_executing_around(task.ns)
        return task

    def _running(self, ns: Ns) -> list[Task]:
        here = [task for task in self._open.values() if task.ns == ns]
        return [task for task in here if self.status[task.id] == "started"]

    def _task_started(self, ns: Ns, data: Mapping[str, Any]) -> None:
        task_id = data["id"]
        unsent = self._unsent.pop(task_id, None)
        if task_id in self._saved and unsent is None:  # LangGraph announces these, but skips them.
            self._skipped[ns, data["name"]] += 1
            return
        if task_id in self.status:
            self.messages.retract_task(task_id)
            self._components.retract_task(task_id)
        task = self._begin(task_id, data["name"], ns, self._caller(ns) if is_called(data) else None)
        task.given = messages.entries(data["input"])
        if unsent is not None:  # It was so quick that a crash took all of its events.
            self._skipped[ns, task.node] += 1
            self._finish(task, unsent)

    def _caller(self, ns: Ns) -> str | None:
        """LangGraph does not say which of several running nodes has called a `@task`."""
        callers = [task.id for task in self._running(ns) if not task.called_by]
        return callers[0] if len(callers) == 1 else None

    def _begin(self, task_id: str, node: str, ns: Ns, called_by: str | None = None) -> Task:
        self._go_on(ns)
        task = self._open[task_id] = self._task(task_id, node, ns)
        task.called_by = called_by
        self._mark(task, "started")
        return task

    def _go_on(self, ns: Ns | None = None) -> None:
        """The graph at `ns`, or each graph, has outlived the tasks that failed in it."""
        for task, error in list(self._failed):
            if ns in (None, task.ns):
                self._failed.remove((task, error))
                self.messages.discard(task)

    def _task_ended(self, ns: Ns, data: Mapping[str, Any]) -> None:
        # LangGraph does not announce an error handler.
        task = self._open.get(data["id"]) or self._begin(data["id"], data["name"], ns)
        error = data["error"]
        if error is not None:
            del self._open[task.id]
            self._failed.append((task, error))
            self._mark(task, "cancelled" if isinstance(error, asyncio.CancelledError) else "failed")
        elif data["interrupts"]:
            self._observed.starts.pop(task.id, None)
            self.messages.close(task.id)
            self._mark(task, "waiting")
        else:
            self._finish(task, data["result"])

    def _finish(self, task: Task, result: Mapping[str, Any]) -> None:
        writes = Writes(result)
        # A task that hands over to its parent never ends, and the parent writes its update.
        handed_over = [each for each in self._open.values() if task.segment in each.ns]
        task.hidden = task.hidden or any(each.hidden for each in handed_over)
        self.messages.settle(self._as_started(task), writes)
        if writes.messages:
            self._settle_calls(task, writes)
            if not task.in_tool:
                self.redactions.written(writes)
        self._note_subgraph_history(task, writes)
        for each in (*reversed(handed_over), task):
            self._observed.starts.pop(each.id, None)
            self._mark(self._open.pop(each.id), "done")

    def _note_subgraph_history(self, task: Task, writes: Writes) -> None:
        self.subgraph_histories = {
            ns: history for ns, history in self.subgraph_histories.items() if task.segment not in ns
        }
        if task.ns and not task.in_tool:
            history = self.subgraph_histories.setdefault(task.ns, list(task.given[-1:]))
            history += [message for _, message in writes.messages]

    def _settle_calls(self, task: Task, writes: Writes) -> None:
        given = set(map(self.messages.id_of, task.given))
        due = messages.unanswered_calls([message for _, message in writes.messages])
        # A result with the id of a call that is still due belongs to an earlier round.
        due_ids = {call["id"] for call in due}
        for entry, message in writes.messages:
            if self.messages.id_of(entry) in given:
                continue
            if isinstance(message, ToolMessage) and message.tool_call_id not in due_ids:
                self.tools.settle(message, task.ns, (*task.ns, task.segment))
            if task.in_tool:
                continue
            if isinstance(message, AIMessage):
                self._direct_results = []
            elif isinstance(message, ToolMessage) and self._is_direct(task, message):
                self._direct_results.append((task, message))
        self.tools.expect(due, task.ns)

    def _is_direct(self, task: Task, result: ToolMessage) -> bool:
        return result.name in self.tools.direct and result.status != "error" and not task.hidden

    def _reply_with_results(self) -> None:
        for task, result in self._direct_results:
            self.messages.reply_with(task, result)

    def _update(self, ns: Ns, data: Mapping[str, Any]) -> None:
        if INTERRUPT in data:
            self.paused = True
            self.interrupts += data[INTERRUPT]
        elif CACHED in data:
            for node, result in data.items():
                self._finish_cached(ns, node, result)

    def _finish_cached(self, ns: Ns, node: str, result: Any) -> None:
        """End a task whose result came from the node cache, which `tasks` leaves out."""
        if self._skipped[ns, node]:  # The result of a task that had finished is marked alike.
            self._skipped[ns, node] -= 1
            return
        for task in self._running(ns):
            if task.node == node and task.id not in self._observed.starts:
                self._finish(task, _as_result(result))
                return

    def _model_output(self, ns: Sequence[str], message: Any, metadata: Mapping[str, Any]) -> None:
        key = model_call_key(metadata)
        draft = self._drafts.get(key)
        if draft:
            self.messages.add(draft, message)
        elif isinstance(message, AIMessage):
            self._first_output(tuple(ns), message, metadata)

    def _first_output(self, ns: Ns, message: AIMessage, metadata: Mapping[str, Any]) -> None:
        key = model_call_key(metadata)
        call = self._observed.model_calls.pop(key, None)
        task_id = task_id_in(metadata.get("langgraph_checkpoint_ns", ""))
        start = self._observed.starts.get(task_id)
        # This mode also has what nodes return, under any key. `tasks` tells that better.
        is_pushed = start and not any(each is metadata for each in start.metadata)
        if not (call or is_pushed):
            return
        node = metadata.get("langgraph_node", "")
        if is_error_handler(node) and task_id not in self._open:
            self._begin(task_id, node, ns[:-1])  # Its path goes through the task that failed.
        task = self._as_started(self._open.get(task_id) or self._task(task_id, node, ns))
        if call:
            self._drafts[key] = self.messages.begin(task, call, message)
            self.messages.add(self._drafts[key], message)
        else:
            self.messages.push(task, message, metadata)

    def _mark(self, task: Task, status: NodeStatus) -> None:
        if status == "started":
            self.tools.under_way.add(task.id)
        elif status != "waiting":
            self.tools.under_way.discard(task.id)
        if self.status.get(task.id) != status:
            self.status[task.id] = status
            # A subgraph does not wait for its stream to be read, so its node may be well under way.
            start = self._observed.starts.get(task.id) if status == "started" else None
            at = timestamp(start.at if start else time.time())
            caller = {"called_by": task.called_by} if task.called_by else {}
            self._emit("node", {**task.origin(), **caller, "status": status, "at": at})


def _as_result(update: Any) -> Mapping[str, Any]:
    """A node's update in the form that the `tasks` stream has."""
    if isinstance(update, dict):
        return update
    is_several_updates = isinstance(update, list) and all(isinstance(e, dict) for e in update)
    if is_several_updates:
        return task_result(write for each in update for write in each.items())
    return {RETURN: update}
