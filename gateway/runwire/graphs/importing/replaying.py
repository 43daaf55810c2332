"""Showing one past turn to the translator, as if its graph were running now.

So the rules of `events/` decide what its transcript has. The states say what each step changed,
and the tasks' writes say which node changed it. Writes alone would not do: a reducer may drop a
message or give it its id, and two branches from one checkpoint share their writes.

A graph that was run with `durability="exit"`, or whose history was pruned, has steps with no
record. Nothing says which node wrote their messages.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.constants import START
from langgraph.types import PregelTask

from runwire.graphs import replies
from runwire.graphs.events.redactions import Redactions
from runwire.graphs.events.tasks import Observed, segments
from runwire.graphs.events.tools import ToolCards
from runwire.graphs.events.translator import Translator
from runwire.graphs.events.writes import Writes
from runwire.graphs.importing.lineage import Lineage
from runwire.graphs.importing.points import Point, identified, read_point, wording
from runwire.graphs.importing.turn import Turn
from runwire.graphs.langgraph_private import tools_of
from runwire.graphs.state.thread_state import ThreadState
from runwire.json_values import jsonable
from runwire.policy import Policy
from runwire_protocol import Fold

_EVENTS = {"nodes": "node", "messages": "message", "tools": "tool", "ui": "ui"}
_OF_THE_REPLAY = ("seq", "stages")
"""These fields of an item say when it was replayed, and not when it happened."""


class Replay:
    def __init__(
        self,
        turn: Turn,
        state: ThreadState,
        lineage: Lineage,
        policy: Policy,
        history: Sequence[BaseMessage],
    ) -> None:
        self.turn = turn
        self.withheld = 0
        """Messages that a hidden node may have written."""
        self._state = state
        self._lineage = lineage
        self._policy = policy
        self._fold = Fold()
        self._emit("created", {"at": ""})
        self.cards = ToolCards(self._emit, policy, None, {})
        redactions = Redactions(turn.request, None)
        self.translator = Translator(self._emit, policy, Observed(), None, self.cards, redactions)
        self.translator.messages.note_history(history)
        self.translator.messages.redaction.find_in(state.graph)
        for _, graph in [("", state.graph), *state.graph.get_subgraphs(recurse=True)]:
            self.cards.direct |= {name for name, t in tools_of(graph).items() if t.return_direct}

    @property
    def is_blank(self) -> bool:
        return self._fold.seq == 1 and not (self.turn.message or "input" in self.turn.request)

    async def step(self, ns: str, before: Point, after: Point | None) -> None:
        """The step that was due at `before`. With no `after`, it has not ended."""
        tasks = [task for task in before.tasks if task.name != START]
        for task in tasks:
            started = {"id": task.id, "name": task.name, "input": {"messages": before.history}}
            self.translator.feed("tasks", segments(ns), started)
        unseen = [task for task in tasks if not await self._subgraphs(ns, before, task, after)]
        finished = [task for task in tasks if after or task.result is not None]
        written = self._written(finished, before, after)
        for task in finished:
            if task in unseen:
                self._withhold(
                    [each for each in written[task.id] if each.id not in before.messages]
                )
            self._end_task(ns, task, written[task.id])
        if after and not ns:
            self.translator.messages.checkpointed(after.history)
            self.translator.redactions.checkpointed(after.history)

    def unrecorded(self, message: BaseMessage, *, is_edit: bool) -> None:
        """A message of the root graph's that no known task wrote."""
        self.translator.messages.note_history([message])
        if isinstance(message, ToolMessage):
            self.cards.settle(message, (), ())
        elif isinstance(message, AIMessage):
            self.cards.expect(message.tool_calls, ())
            content = replies.content(message)
            if self._policy.hidden_nodes and not is_edit:
                self._withhold([message])
            elif not replies.is_blank(content):
                self._emit("message", {"message_id": message.id, "role": "assistant", **content})

    def close(self) -> None:
        """Give the turn what is on its screen. What was taken back on the way is not stored."""
        snapshot: Mapping[str, Any] = self._fold.snapshot()
        items = [(item, event) for name, event in _EVENTS.items() for item in snapshot[name]]
        items.sort(key=lambda each: each[0]["seq"])
        turn = self.turn
        turn.shown = [
            (event, {k: v for k, v in item.items() if k not in _OF_THE_REPLAY})
            for item, event in items
        ]
        if turn.message:
            turn.redacted = self.translator.redactions.due.get(turn.message["message_id"])

    def _emit(self, event: str, data: Mapping[str, Any]) -> None:
        seq = self._fold.seq + 1
        self._fold.apply(
            {"event": event, "run_id": self.turn.id, "seq": seq, "data": jsonable(data)}
        )

    async def _subgraphs(self, ns: str, at: Point, task: PregelTask, after: Point | None) -> bool:
        """Replay the graphs that a task ran. Return False if one of them left no record."""
        if task.state is None:
            return True
        own = (f"{task.name}:{task.id}", task.name)
        found = {
            inner: sorted(ids)
            for inner, ids in self._lineage.inner(ns, at.id).items()
            if segments(inner)[len(segments(ns))] in own
        }
        for inner, ids in found.items():
            before = await read_point(self._state, inner, ids[0], at)
            if before.source != "input":
                self._withhold(before.added_to(at))
            for checkpoint_id in ids[1:]:
                point = await read_point(self._state, inner, checkpoint_id, before)
                if is_recorded(before, point):
                    await self.step(inner, before, point)
                else:
                    self._withhold(point.added_to(before))
                before = point
            await self.step(inner, before, None)
        return bool(found)

    def _withhold(self, written: Sequence[BaseMessage]) -> None:
        """Keep these off the screen if there are hidden nodes, since any may have written them."""
        if self._policy.hidden_nodes:
            self.translator.messages.note_history(written)
            self.withheld += sum(each.type == "ai" and bool(each.text) for each in written)

    def _written(
        self, tasks: Sequence[PregelTask], before: Point, after: Point | None
    ) -> dict[str, list[BaseMessage]]:
        """By task id. What no task is known to have written is a hidden one's, if there is one."""
        stated = {task.id: [m for _, m in Writes(_result(task)).messages] for task in tasks}
        if after is None or not tasks:
            return {task_id: [*identified(each).values()] for task_id, each in stated.items()}
        hidden = [task for task in tasks if task.name in self._policy.hidden_nodes]
        by_default = [*hidden, *(task for task in tasks if stated[task.id]), *tasks][0].id
        by_id = {m.id: task_id for task_id, each in stated.items() for m in each}
        by_wording = {wording(m): task_id for task_id, each in stated.items() for m in each}
        written: dict[str, list[BaseMessage]] = {task.id: [] for task in tasks}
        for message in after.changed_since(before):
            task_id = by_id.get(message.id) or by_wording.get(wording(message), by_default)
            written[task_id].append(message)
        return written

    def _end_task(self, ns: str, task: PregelTask, written: Sequence[BaseMessage]) -> None:
        result = _result(task)
        components = result.get("ui")
        for component in components if isinstance(components, list) else [components]:
            if isinstance(component, dict):
                self.translator.feed("custom", segments(ns), component)
        removed = [RemoveMessage(each) for each in Writes(result).removed_ids]
        ended: dict[str, Any] = {"id": task.id, "name": task.name, "error": None, "interrupts": []}
        ended["result"] = {**result, "messages": [*removed, *written]}
        self.translator.feed("tasks", segments(ns), ended)


def is_recorded(before: Point, after: Point) -> bool:
    """Whether the tasks that were due at `before` led to `after`."""
    if after.source == "fork":  # A copy of either `before` itself, or a child of it.
        return bool(before.tasks and after.changed_since(before))
    return bool(before.tasks) and after.source == "loop" and after.step == before.step + 1


def _result(task: PregelTask) -> Mapping[str, Any]:
    """An entrypoint may return anything."""
    return task.result if isinstance(task.result, dict) else {}
