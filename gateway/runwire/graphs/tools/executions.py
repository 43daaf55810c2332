"""A run's tool executions that no checkpoint accounts for yet. `recorder.py` says why."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

import orjson
import structlog
from langchain_core.messages import ToolCall, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Command

from runwire.graphs import messages
from runwire.graphs.approvals.questions import Questions
from runwire.graphs.checkpoints.branch_saver import finished_tasks
from runwire.graphs.events.tasks import Ns, is_within, node_names, segments, task_id_in
from runwire.graphs.events.tools import Card, ToolCards
from runwire.graphs.tools import tool_results
from runwire.json_values import jsonable
from runwire.store.rows import ToolExecution

log = structlog.get_logger()

_IF_BEGUN_AGAIN: Mapping[str, Any] = {
    "has_card": False,
    "carried": True,
    "saved": True,
    "approved_ahead": False,  # Its call will be made anew, so its id says nothing.
}


class Executions:
    """`stored` are those of earlier legs, and those that a retry has taken over."""

    def __init__(
        self,
        stored: Sequence[ToolExecution],
        cards: ToolCards,
        questions: Questions,
        serde: SerializerProtocol,
    ) -> None:
        self.any_stored = bool(stored)
        self.closed = False
        """Once set, the cards have had their last word."""
        self._cards = cards
        self._questions = questions
        self._serde = serde
        self._by_id = {each.id: each for each in stored if not each.abandoned}
        self._abandoned = [each for each in stored if each.abandoned]
        self._attempts: dict[str, object] = {}
        """Of those that this leg has made or reused: which execution of their task did so."""
        self._in_subgraphs: list[ToolExecution] = []
        """Those that only an unfinished subgraph accounts for. A retry may begin that again."""
        self._replaced: dict[str, ToolExecution | None] = {}
        for execution in stored:
            if execution.has_card:
                cards.restore(execution)

    @property
    def all(self) -> list[ToolExecution]:
        """Oldest first."""
        return list(self._by_id.values())

    @property
    def for_next_leg(self) -> list[ToolExecution]:
        wanted = [each for each in self.all if each.carried or not self._cards.is_settled(each.id)]
        return [*self._abandoned, *wanted]

    def abandoned(self, call: ToolCall) -> list[ToolExecution]:
        """The attempts at a call that failed runs began, and did not finish."""
        return [e for e in self._abandoned if (e.call_id, e.name) == (call["id"], call["name"])]

    def get(self, execution_id: str) -> ToolExecution | None:
        return self._by_id.get(execution_id)

    def latest(self, call: ToolCall, ns: Ns) -> ToolExecution | None:
        """A graph may hand its calls to a subgraph or to its parent, but its own come first."""
        same = [e for e in self.all if e.call_id == call["id"] and e.name == call["name"]]
        here = [each for each in same if segments(each.ns) == ns]
        return next(reversed(here or same), None)

    def add(self, execution: ToolExecution, attempt: object) -> None:
        """It replaces the attempt on the same card, if there was one."""
        self.any_stored = True
        self._replaced[execution.id] = self._by_id.pop(execution.id, None)
        self._attempts[execution.id] = attempt
        self._by_id[execution.id] = execution

    def withdraw(self, execution: ToolExecution) -> None:
        """It did not begin after all."""
        self._by_id.pop(execution.id, None)
        replaced = self._replaced.pop(execution.id, None)
        if replaced:
            self._by_id[replaced.id] = replaced

    def keep_output(self, execution: ToolExecution, output: Any) -> None:
        try:
            execution.result_type, execution.result = self._serde.dumps_typed(output)
        except Exception as error:  # A node may use an object that no checkpoint has to hold.
            log.debug("tool_result_not_stored", tool=execution.name, cause=repr(error))
        result = _result_in(output)
        execution.status = "failed" if result and result.status == "error" else "done"
        # The call has a result now, and a later one may get its id.
        same = (execution.call_id, execution.name, execution.arguments)
        self._abandoned = [e for e in self._abandoned if (e.call_id, e.name, e.arguments) != same]

    def has_result_for(self, call_id: str | None, name: str) -> bool:
        """Whether an approved call will get a stored result, whatever arguments it is given."""
        return any(_is_result_for(each, call_id, name) for each in self.all)

    def take_result(self, new: ToolExecution, attempt: object) -> ToolExecution | None:
        """The finished execution that `new` would repeat, if that must not be repeated."""
        repeated = [each for each in self.all if self._must_not_repeat(each, new, attempt)]
        same_call = [each for each in repeated if each.call_id == new.call_id]
        # A node that calls the model itself gets a new call id each time that it runs.
        under_old_id = [each for each in repeated if not self._cards.is_due(each.call_id)]
        if not same_call and not under_old_id:
            return None
        found = same_call[0] if same_call else under_old_id[0]
        self._attempts[found.id] = attempt
        self._by_id[found.id] = replace(
            new,
            id=found.id,
            status="done",
            approved=found.approved or found.carried,
            subgraphs=found.subgraphs,
            approved_ahead=found.approved_ahead,
            summary=found.summary,
            has_card=found.has_card,
            result_type=found.result_type,
            result=found.result,
        )
        return self._by_id[found.id]

    def follow_call(self, new: ToolExecution) -> None:
        """Keep a tool that has asked on its card, though `new` gives its call another id.

        A node that calls the model itself gets a new id each time. An answer belongs to the card.
        """
        has_a_card = self._cards.of_call(new.call_id, segments(new.ns), segments(new.task))
        if has_a_card or new.call_id is None:
            return
        for each in self.all:
            is_same = (each.task, each.name, each.arguments) == (new.task, new.name, new.arguments)
            has_asked = each.status == "waiting" and each.id not in self._attempts
            if is_same and has_asked and each.call_id and not self._cards.is_due(each.call_id):
                self._cards.move(self._cards.cards[each.id], new.call_id)
                return

    def output(self, execution: ToolExecution, call_id: str | None) -> Any:
        """What a finished tool returned, for a graph that now invokes it with `call_id`."""
        output = self._load(execution)
        result = _result_in(output)
        if call_id is None or (result and result.tool_call_id == call_id):
            return output
        return _as_result(output, execution.name, call_id)

    def message(self, execution: ToolExecution, call_id: str) -> ToolMessage:
        """What a finished tool returned, as the result of that call."""
        return _as_result(self._load(execution), execution.name, call_id)

    def show(self, execution: ToolExecution, card: Card) -> None:
        """Bring a card up to date, now that its tool is not running."""
        if execution.status == "running":
            self._cards.cut(card)
        elif execution.status != "waiting" and self._questions.tool_took_rejection(card.id):
            self._cards.mark(card, "rejected")
        else:
            self._cards.mark(card, execution.status)

    def may_have_acted(self, execution: ToolExecution) -> bool:
        """A tool that asks has done nothing yet, unless it had an answer or ran other tools."""
        if execution.status != "waiting":
            return execution.status == "running"
        task = segments(execution.task)
        inner = [card for card in self._cards.at("done", "unknown") if is_within(card.ns, task)]
        return execution.approved or bool(inner)

    def checkpointed(self, checkpoint_id: str) -> None:
        """The root graph has a new checkpoint, which accounts for the steps before it."""
        for each in self.all:
            is_saved = each.root_checkpoint_id < checkpoint_id and each.status != "running"
            if is_saved and not (each.carried or self.closed):
                self._let_go(each)

    async def drop_saved(
        self, saver: BaseCheckpointSaver[Any], thread_id: str, *, crashed: bool
    ) -> None:
        """Keep only those whose task has not finished, and so would make the call again.

        A leg that `crashed` has also left earlier rounds, whose call ids may be due again.
        """
        latest: dict[str, CheckpointTuple | None] = {}
        for each in self.all:
            if each.carried and not each.saved:
                continue
            for ns in {"", each.ns} - latest.keys():
                where = {"thread_id": thread_id, "checkpoint_ns": ns}
                latest[ns] = await saver.aget_tuple({"configurable": where})
            root_task = next(iter(segments(each.task)), "")
            is_saved = _accounts_for(latest[""], each.root_checkpoint_id, root_task)
            if each.carried and is_saved:  # This retry has gone back to before its subgraph.
                each.saved = False
            elif is_saved or _accounts_for(latest[each.ns], each.checkpoint_id, each.task):
                if not is_saved and each.status == "done":
                    self._in_subgraphs.append(each)
                is_current = each.id in self._attempts or not crashed
                self._let_go(each, if_due_keep=is_current)

    def carry(self) -> None:
        """Their step will run again through no choice of the graph's, so give it their results."""
        for each in self.all:
            each.carried = each.status == "done" and not each.saved
            self._catch_up(each)

    def carry_around(self, task: Ns, lasting: Ns) -> None:
        """As `carry`, for the tasks that run again after Runwire's question in `task`.

        Those are the ones around it, and all in a subgraph that keeps no checkpoints. `lasting` is
        the task's path without the ids of such a subgraph's tasks.
        """
        kept = tuple(each for each, same in zip(task, lasting, strict=True) if each == same)
        for each in self.all:
            its_task = segments(each.task)
            runs_again = is_within(task, its_task) or (kept != task and is_within(its_task, kept))
            if runs_again and each.status == "done":
                each.carried = True

    def close(self) -> None:
        """The run ends before its graph does."""
        self.closed = True
        for each in self.all:
            card = self._cards.cards.get(each.id)
            if card and self.may_have_acted(each):
                self._cards.cut(card)
            else:
                self._catch_up(each)

    def for_retry(self) -> list[ToolExecution]:
        """Under new ids, since the retry has cards of its own."""
        done = [each for each in self.all if each.status == "done" and not each.saved]
        cut = [each for each in self.all if each.status == "failed" or self.may_have_acted(each)]
        return [
            *self._abandoned,
            *(replace(each, id=str(uuid4()), has_card=False, abandoned=True) for each in cut),
            *(replace(each, id=str(uuid4()), has_card=False, carried=True) for each in done),
            *(replace(each, id=str(uuid4()), **_IF_BEGUN_AGAIN) for each in self._in_subgraphs),
        ]

    def _catch_up(self, execution: ToolExecution) -> None:
        """A crash may have come after it was stored, and before its card's event was."""
        card = self._cards.cards.get(execution.id)
        if card is None or execution.status == "running":
            return
        is_behind = card.status == "waiting" and execution.status == "done"
        if is_behind or card.status in (None, "running"):
            self.show(execution, card)

    def _must_not_repeat(self, old: ToolExecution, new: ToolExecution, attempt: object) -> bool:
        if _is_result_for(old, new.call_id, new.name):  # A person may have edited its arguments.
            return True
        is_same = (old.name, old.arguments) == (new.name, new.arguments)
        if not is_same or old.status != "done" or old.saved:
            return False
        if old.carried:  # A retry may give its tasks new ids.
            return node_names(segments(old.task)) == node_names(segments(new.task))
        is_another_attempt = self._attempts.get(old.id) is not attempt
        # Middleware may also make one call twice within an attempt.
        is_same_call = old.approved_ahead and bool(new.call_id) and old.call_id == new.call_id
        return old.approved and old.task == new.task and (is_another_attempt or is_same_call)

    def _let_go(self, execution: ToolExecution, *, if_due_keep: bool = True) -> None:
        """Its task has finished. But a later node may be the one that writes its result."""
        self._catch_up(execution)
        if if_due_keep and self._cards.awaits_result(execution.id):
            execution.saved = True
            return
        self._by_id.pop(execution.id, None)
        self._replaced.pop(execution.id, None)
        self._attempts.pop(execution.id, None)
        self._cards.forget(execution.id)

    def _load(self, execution: ToolExecution) -> Any:
        if execution.result_type is None or execution.result is None:
            return tool_results.NOT_SAVED
        return self._serde.loads_typed((execution.result_type, execution.result))


def _is_result_for(execution: ToolExecution, call_id: str | None, name: str) -> bool:
    is_that_call = bool(call_id) and (execution.call_id, execution.name) == (call_id, name)
    return is_that_call and execution.carried and execution.approved_ahead


def _as_result(output: Any, name: str, call_id: str) -> ToolMessage:
    result = _result_in(output)
    if result:
        return result.model_copy(update={"tool_call_id": call_id})
    text = output if isinstance(output, str) else orjson.dumps(jsonable(output)).decode()
    return ToolMessage(text, tool_call_id=call_id, name=name)


def _result_in(output: Any) -> ToolMessage | None:
    """A tool returns a message, a `Command` that writes one, a list of those, or a plain value."""
    for each in output if isinstance(output, list) else [output]:
        written = messages.messages(each.update) if isinstance(each, Command) else [each]
        results = [message for message in written if isinstance(message, ToolMessage)]
        if results:
            return results[-1]
    return None


def _accounts_for(latest: CheckpointTuple | None, checkpoint_id: str, task: str) -> bool:
    """Whether a task that ran at `checkpoint_id` has finished. Checkpoint ids sort by time."""
    if latest is None:
        return False
    is_later = latest.checkpoint["id"] > checkpoint_id
    return is_later or task_id_in(task) in finished_tasks(latest.pending_writes or ())
