"""Holding a guarded tool until someone with its scope has decided that very call.

The graph may have got that decision already, through the approval middleware or an Agent Inbox
request, or the tool may be one that asks first. Otherwise Runwire asks, in the tool's place:

    `refund(amount=50)` is invoked     no decision: the task stops at Runwire's question
    a reviewer approves                the task runs again
    `refund(amount=50)` is invoked     it runs. With `amount=90` it would be asked about anew

A decision is good for one card: for one execution, and the attempts that failed before it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt

from runwire.graphs.approvals.decided_calls import DecidedCall, decided_calls, question_about
from runwire.graphs.approvals.questions import Questions
from runwire.graphs.events.tools import Card, ToolCards
from runwire.graphs.execution.interception import Invocation
from runwire.graphs.loading.tool_schemas import schema_of_arguments
from runwire.graphs.tools.asks_first import asks_first
from runwire.graphs.tools.running_tool import running_tools
from runwire.json_values import jsonable
from runwire.policy import Policy
from runwire.store.rows import Approval, ToolExecution


class Guards:
    """Call it with the cards' lock held."""

    def __init__(
        self, policy: Policy, approvals: Sequence[Approval], questions: Questions, cards: ToolCards
    ) -> None:
        self._policy = policy
        self._questions = questions
        self._cards = cards
        self._approvals = [each for each in approvals if each.required_scope and each.is_answered]
        decided = [call for each in self._approvals for call in decided_calls(each)]
        # A tool that asked about its own call must run again, to hear the answer.
        self._decided = [e for e in decided if e.approval.asked_ahead or not self._card_of(e)]
        self._used_by: dict[DecidedCall, str] = {}

    def covers(self, tool_name: str) -> bool:
        return self._policy.tool(tool_name).required_scope is not None

    def take_decision(self, invocation: Invocation, new: ToolExecution) -> DecidedCall | None:
        """The decision about this call with these arguments, which is then its card's alone."""
        about_it = [
            each
            for each in reversed(self._decided)
            if each.name == new.name and self._has_scope(each.approval, new.name)
            if self._used_by.get(each, new.id) == new.id and _has_arguments(each, invocation)
        ]
        own = [each for each in about_it if each.card_id == new.id]
        free = [each for each in about_it if self._is_free(each, new)]
        decided = next(iter(own or free), None)
        if decided:
            self._used_by[decided] = new.id
            if decided.is_runwires or not decided.allows:
                self._questions.mark_applied(decided.approval)
        return decided

    def holds(self, tool: BaseTool, new: ToolExecution, earlier: ToolExecution | None) -> bool:
        """Whether a call with no decision must wait for one. `earlier` is on the same card."""
        return self.covers(new.name) and not self._asks_for_itself(tool, new, earlier)

    def _asks_for_itself(
        self, tool: BaseTool, new: ToolExecution, earlier: ToolExecution | None
    ) -> bool:
        """Whether the tool's own question is, or will be, the decision."""
        around = [each.execution for each in running_tools()]
        # A wrapper that has asked invokes the tool whose name it has taken.
        if any((each.name, each.task) == (new.name, new.task) and each.approved for each in around):
            return True
        is_same_call = earlier is None or earlier.arguments == new.arguments
        if is_same_call and any(self._was_asked_by(each, new) for each in self._approvals):
            return True
        declared = self._policy.tool(new.name).asks_first
        return asks_first(tool) if declared is None else declared

    def question(self, invocation: Invocation, card: Card) -> GraphInterrupt:
        """What to raise, so that the task stops to ask about this call."""
        card.args = invocation.arguments
        for each in self._decided:
            if each.card_id == card.id and each.is_runwires:  # It was about other arguments.
                self._questions.mark_displaced(each.approval)
        value = question_about(card.name, card.args, schema_of_arguments(invocation.tool))
        return self._questions.raised_for(card, value, invocation.config)

    def _card_of(self, decided: DecidedCall) -> Card | None:
        """None if the call had not been made, as when a node or another tool asked about it."""
        card = self._cards.cards.get(decided.card_id)
        return card if card and card.name == decided.name else None

    def _has_scope(self, approval: Approval, tool_name: str) -> bool:
        scopes = str(approval.required_scope).split()
        return self._policy.tool(tool_name).required_scope in scopes

    def _was_asked_by(self, approval: Approval, tool: ToolExecution) -> bool:
        if approval.asked_ahead or not self._has_scope(approval, tool.name):
            return False
        asking = approval.place.get("asking")
        return asking["asker"] == tool.id if asking else approval.card_ids == [tool.id]

    def _is_free(self, decided: DecidedCall, new: ToolExecution) -> bool:
        """Whether a decision that is not on this card is meant for it all the same.

        A node may ask first and then make a call of its own. And a subgraph that keeps no
        checkpoints begins again after an answer, with new ids for its calls.
        """
        if not (decided.is_runwires or decided.allows):
            return False
        if not self._questions.is_fresh(decided.approval):
            return False
        is_same_step = decided.approval.place["root_checkpoint_id"] == new.root_checkpoint_id
        card = self._card_of(decided)
        return card is None or (is_same_step and not self._cards.is_due(card.call_id))


def _has_arguments(decided: DecidedCall, invocation: Invocation) -> bool:
    """Whoever asked applies an edit. So Runwire's own question still gets the old arguments."""
    is_edited_by_graph = decided.edited is not None and not decided.is_runwires
    expected = decided.edited if is_edited_by_graph else decided.shown
    defaults = _defaults(invocation.tool)
    return bool(jsonable(defaults | invocation.arguments) == jsonable(defaults | (expected or {})))


def _defaults(tool: BaseTool) -> dict[str, Any]:
    properties: Mapping[str, Any] = (schema_of_arguments(tool) or {}).get("properties", {})
    described = {name: each for name, each in properties.items() if isinstance(each, dict)}
    return {name: each["default"] for name, each in described.items() if "default" in each}
