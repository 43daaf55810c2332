"""Tool cards: a name, a stage and a safe summary, never the arguments or the result.

Each execution has a card, which `tools/recorder.py` moves on. So has a call that waits for
an approval, or that got a result without any execution, as a call of an unknown tool does.

A card's id is the model's id for the call, unless the run has used that already. Some providers
call every first call `call_0`, and a graph may execute one call twice.
"""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import structlog
from langchain_core.messages import BaseMessage, ToolCall, ToolMessage

from runwire.graphs.events.tasks import Emit, Ns, is_within, path, segments, task_id_in
from runwire.graphs.messages import unanswered_calls
from runwire.json_values import timestamp
from runwire.policy import Policy, Text, render
from runwire.store.rows import ToolExecution
from runwire_protocol import Snapshot
from runwire_protocol.events import ToolStatus, Verdict

log = structlog.get_logger()


@dataclass(eq=False)
class Card:
    id: str
    call_id: str | None
    """None if a node invoked the tool by itself, for no call of a model's."""
    name: str
    ns: Ns
    task_id: str | None = None
    """Where a tool with no call id was invoked."""
    task: Ns = ()
    """The path of the task that executes the tool, once one does."""
    is_live: bool = False
    """Whether this leg has executed the tool."""
    status: ToolStatus | None = None
    summary: str | None = None
    args: dict[str, Any] = field(default_factory=dict)

    @property
    def call(self) -> ToolCall:
        return ToolCall(id=self.call_id or self.id, name=self.name, args=self.args)


class ToolCards:
    def __init__(
        self, emit: Emit, policy: Policy, earlier: Snapshot | None, verdicts: Mapping[str, Verdict]
    ) -> None:
        """`verdicts` has what people decided, by card id."""
        self.lock = threading.RLock()
        """Sync tools change their cards from their own threads."""
        self.cards: dict[str, Card] = {}
        self.direct: set[str] = set()
        """The names of the tools that were called and have `return_direct`."""
        self.under_way: set[str] = set()
        """The ids of the tasks that have begun in this leg, and are running or waiting."""
        self._emit = emit
        self._policy = policy
        self._verdicts = verdicts
        self._due: dict[str, dict[Ns, ToolCall]] = {}
        """The model's calls that have no result in their graph's state, by their ids."""
        self._unanswered: dict[str | None, list[Card]] = {}
        """The cards of those calls, and all other open cards, by `call_id` and oldest first."""
        self._settled: set[str] = set()
        for item in earlier["tools"] if earlier else ():
            call_id = None if "task_id" in item else item.get("tool_call_id", item["call_id"])
            ns = tuple(item.get("ns", ()))
            card = Card(item["call_id"], call_id, item["name"], ns, item.get("task_id"))
            card.status = item["status"]
            card.summary = None if card.status == "failed" else item["summary"]
            self.cards[card.id] = card
        for card in self.at("running", "waiting"):
            self._await_result(card)

    def at(self, *statuses: ToolStatus) -> list[Card]:
        with self.lock:
            return [card for card in self.cards.values() if card.status in statuses]

    def of_call(self, call_id: str | None, ns: Ns, task: Ns = ()) -> list[Card]:
        """The cards of a call that has no result yet, oldest first.

        A graph may hand its calls to a subgraph or to its parent, but its own come first.
        `task` is the path of the task that has the call. One beside it may use the same id.
        """
        same_id = [
            card
            for card in self._unanswered.get(call_id, ())
            if call_id and not self._is_beside(card.task or card.ns, task)
        ]
        related = [card for card in same_id if _are_related(card.ns, ns)]
        return [card for card in same_id if card.ns == ns] or related

    def is_executing_around(self, ns: Ns) -> bool:
        """Whether a tool that has not ended may be what runs the subgraph at `ns`."""
        tasks = [card.task for card in self.at("running", "waiting") if card.task]
        return any(is_within(ns, task) for task in tasks)

    def call_made_by_hand(self, name: str, args: Mapping[str, Any], ns: Ns) -> str | None:
        """The due call that a node is making when it passes a tool only the arguments."""
        free = [
            call
            for call_id, calls in self._due.items()
            for where, call in calls.items()
            if where == ns and call["name"] == name
            if all(card.status in ("waiting", "failed") for card in self.of_call(call_id, ns))
        ]
        with_these_args = [call for call in free if call["args"] == args]
        return next((call["id"] for call in with_these_args or free), None)

    def card_for(self, call: ToolCall, ns: Ns, task: Ns) -> Card:
        """The card on which an execution goes on: that of an unfinished attempt, or a new one."""
        task_id = task_id_in(task[-1]) if task else ""
        earlier = self.of_call(call["id"], ns, task)
        if call["id"] is None:
            earlier = [card for card in self._unanswered.get(None, ()) if card.task_id == task_id]
        for card in earlier:
            was_cut = card.status in (None, "running") and not card.is_live
            if card.name == call["name"] and (was_cut or card.status in ("waiting", "failed")):
                card.args = call["args"]
                return card
        return self.new_card(call, ns, task_id)

    def new_card(self, call: ToolCall, ns: Ns, task_id: str | None = None) -> Card:
        call_id = call["id"]
        card_id = call_id if call_id and call_id not in self.cards else str(uuid4())
        card = Card(card_id, call_id, call["name"], ns, None if call_id else task_id)
        card.args = call["args"]
        self.cards[card.id] = card
        self._await_result(card)
        return card

    def restore(self, execution: ToolExecution) -> None:
        """Take note of an earlier leg's execution. A crash may have kept its card from the log."""
        task = segments(execution.task)
        if execution.id not in self.cards:
            card = Card(execution.id, execution.call_id, execution.name, segments(execution.ns))
            card.task_id = None if execution.call_id else task_id_in(execution.task)
            card.summary = execution.summary
            self.cards[card.id] = card
        self.cards[execution.id].task = task
        self._await_result(self.cards[execution.id])

    def move(self, card: Card, call_id: str) -> None:
        """Its call has been made again under another id."""
        self._stop_awaiting(card)
        card.call_id = call_id
        self._await_result(card)

    def awaits_result(self, card_id: str) -> bool:
        card = self.cards.get(card_id)
        if card is None or not self.is_due(card.call_id):
            return False
        return card in self._unanswered.get(card.call_id, ())

    def is_settled(self, card_id: str) -> bool:
        """Whether a task of this leg has written its call's result."""
        return card_id in self._settled

    def forget(self, card_id: str) -> None:
        """No result is to come for its call."""
        card = self.cards.get(card_id)
        if card and card.status not in ("running", "waiting"):
            self._stop_awaiting(card)

    def reuse(self, call: ToolCall, ns: Ns, task: Ns) -> None:
        """A call gets the result of an earlier execution, which has had its card."""
        cards = self.of_call(call["id"], ns, task)
        for card in cards:
            if card.status == "waiting":
                self.mark(card, "done")
        if call["id"] and not cards:
            # This card is never sent. It keeps the result from getting one of its own.
            self._await_result(Card("", call["id"], call["name"], ns, task=task, status="done"))

    def skip(self, card: Card) -> None:
        """Its tool will not be executed."""
        self.mark(card, "rejected" if self.is_rejected(card) else "cancelled")

    def is_rejected(self, card: Card) -> bool:
        return self._verdicts.get(card.id) in ("rejected", "responded")

    def is_due(self, call_id: str | None) -> bool:
        return call_id in self._due

    def wait(self, call: ToolCall, ns: Ns) -> Card:
        """Show that a call waits for an approval."""
        earlier = [card for card in self.of_call(call["id"], ns) if card.name == call["name"]]
        card = earlier[-1] if earlier else self.new_card(call, ns)
        if card.status in (None, "failed"):
            self.mark(card, "waiting")
        return card

    def expect(self, calls: Iterable[ToolCall], ns: Ns) -> None:
        with self.lock:
            for call in calls:
                self._due.setdefault(str(call["id"]), {})[ns] = call

    def note_results(self, written: Sequence[BaseMessage], ns: Ns) -> None:
        """An earlier leg or an update wrote these. Their calls have had their cards."""
        still_due = {call["id"] for call in unanswered_calls(written)}
        for message in written:
            if isinstance(message, ToolMessage) and message.tool_call_id not in still_due:
                self._take_due(message.tool_call_id, ns)

    def settle(self, result: ToolMessage, ns: Ns, task: Ns) -> None:
        """A task has written a call's result. Where a tool was executed, that has had its say."""
        with self.lock:
            cards = self.of_call(result.tool_call_id, ns, task)
            call = self._take_due(result.tool_call_id, ns, task)
            if call and not cards:
                cards = [self.new_card(call, ns)]
        for card in cards:
            self._stop_awaiting(card)
            self._settled.add(card.id)
            if card.status not in (None, "waiting"):
                continue
            if self.is_rejected(card):
                self.mark(card, "rejected")
            else:
                self.mark(card, "failed" if result.status == "error" else "done")

    def close(self) -> None:
        """The run ends."""
        for card in self.at("running"):
            self.cut(card)
        for card in self.at("waiting"):
            self.skip(card)

    def cut(self, card: Card) -> None:
        """Its tool may have taken effect, and will give no result."""
        self.mark(card, "cancelled" if self._policy.tool(card.name).safe else "unknown")

    def mark(self, card: Card, status: ToolStatus) -> None:
        if card.status == status:
            return
        card.status = status
        policy = self._policy.tool(card.name)
        if status == "running" or not card.summary:  # The call may have been edited as it waited.
            card.summary = worded(policy.summary, card.args) or card.name
        data: dict[str, Any] = {"call_id": card.id, "name": card.name, **path(card.ns)}
        data |= {"status": status, "summary": card.summary}
        if status == "failed":
            data["summary"] = worded(policy.failure, card.args) or f"Failed: {card.summary}"
        if status == "rejected" and self._verdicts.get(card.id) == "responded":
            data["responded"] = True
        if card.call_id is None:
            data["task_id"] = card.task_id
        elif card.call_id != card.id:
            data["tool_call_id"] = card.call_id
        if card.task:
            data["executed_by"] = task_id_in(card.task[-1])
        self._emit("tool", {**data, "at": timestamp(time.time())})

    def _await_result(self, card: Card) -> None:
        cards = self._unanswered.setdefault(card.call_id, [])
        if card not in cards:
            cards.append(card)

    def _stop_awaiting(self, card: Card) -> None:
        with self.lock:
            cards = self._unanswered.get(card.call_id, [])
            self._unanswered[card.call_id] = [each for each in cards if each is not card]

    def _take_due(self, call_id: str, ns: Ns, task: Ns = ()) -> ToolCall | None:
        """The graphs around this one may have been told of the same call."""
        with self.lock:
            due = self._due.pop(call_id, {})
            outward = [ns[:depth] for depth in range(len(ns), -1, -1)]
            inward = [at for at in due if is_within(at, ns) and not self._is_beside(at, task)]
            found = [due.pop(where, None) for where in [*outward, *inward]]
            if due:
                self._due[call_id] = due
        return next(filter(None, found), None)

    def _is_beside(self, where: Ns, task: Ns) -> bool:
        """Whether a path leads into another task, which runs side by side with `task`."""
        parting = (theirs for theirs, own in zip(where, task, strict=False) if theirs != own)
        return task_id_in(next(parting, "")) in self.under_way


def _are_related(one: Ns, other: Ns) -> bool:
    return is_within(one, other) or is_within(other, one)


def worded(text: Text | None, arguments: Mapping[str, Any]) -> str | None:
    """Render a policy's text. A function of the author's that fails must not fail the run."""
    try:
        return None if text is None else str(render(text, arguments))
    except Exception:
        log.exception("policy_text_failed")
        return None
