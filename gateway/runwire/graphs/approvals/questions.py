"""Giving an answer only to the question that the person saw.

LangGraph runs a node again after an answer, and hands its answers out by position. But the node may
now ask something else, after a deploy or because its calls came in another order:

    before   interrupt("Save the draft?")      answered "yes"
    after    interrupt("Wire the money?")      LangGraph would return "yes"

So `ask` stands in for `interrupt()`. It looks among the run's approvals for one that this task and
this tool asked, with this value. If there is none, the question is asked under a new id, and the
answer that it displaced is withdrawn.
"""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from runwire.graphs import messages
from runwire.graphs.approvals.question_changes import changes, comparable, only_varies
from runwire.graphs.approvals.reviewed_calls import ask_about_unfinished
from runwire.graphs.checkpoints.branch_saver import BranchSaver
from runwire.graphs.events.tasks import (
    NodeStart,
    Ns,
    Observed,
    is_within,
    node_names,
    segments,
    task_id_in,
)
from runwire.graphs.events.tools import Card
from runwire.graphs.langgraph_private import (
    CONFIG_KEY_CHECKPOINTER,
    attempt_key,
    question_id,
    with_answers,
)
from runwire.graphs.node_config import graphs_around, node_config
from runwire.graphs.tools.running_tool import running_tools
from runwire.graphs.versions import is_invalid_resume
from runwire.json_values import jsonable
from runwire.policy import Policy
from runwire.store.rows import Approval, Asking
from runwire_protocol.events import Verdict

_GUARD = "runwire:guard"
"""The asker of Runwire's own questions, whose answers are not for the graph."""


class _OwnQuestion(GraphInterrupt):
    """Code that catches it may log it, or show it to the model. So its text has no value."""

    def __str__(self) -> str:
        return "This call waits for an approval."

    __repr__ = __str__


@dataclass(frozen=True)
class Asked:
    """A question that was raised in this leg, with what its checkpoint will not say."""

    interrupt: Interrupt
    asking: Asking
    ns: Ns
    """Of the graph that asked, which may be one that a tool runs."""
    due: Sequence[ToolCall]
    """The calls that had no result in that graph."""
    through: Sequence[Card]
    """The tools that it was asked inside, innermost first."""
    from_tool: bool
    """Whether the first of those asked it, and not a graph that the tool runs."""
    nodes: Sequence[str]
    """Those that it was asked inside, including `@task`s and those of a graph that a tool runs."""


@dataclass
class _Attempt:
    """One execution of a task's code."""

    used: set[str] = field(default_factory=set)
    answers_by_asker: Counter[str | None] = field(default_factory=Counter)


class Questions:
    """`server` names this process's copy of the graph. Any thread may call `ask`."""

    def __init__(
        self,
        approvals: Sequence[Approval],
        observed: Observed,
        policy: Policy,
        thread_id: str,
        server: str,
    ) -> None:
        self.has_result_for: Callable[[str | None, str], bool] = lambda call_id, name: False
        """Whether a call has finished already, so that there is nothing to ask about."""
        self._approvals = approvals
        self._observed = observed
        self._policy = policy
        self._thread_id = thread_id
        self._server = server
        self._by_question = {approval.place["question"]: approval for approval in approvals}
        self._by_card = {
            card_id: (approval, verdict)
            for approval in approvals
            if approval.decision
            for card_id, verdict in zip(
                approval.card_ids, approval.decision.get("verdicts", ()), strict=False
            )
        }
        self._attempts: dict[object, _Attempt] = {}
        self._asked: list[Asked] = []
        self._applied: set[str] = set()
        self._displaced: set[str] = set()
        self._own: dict[Ns, _OwnQuestion] = {}
        """The first of Runwire's own questions that each task has raised, by the task's path."""
        self._lock = threading.Lock()

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """By the id of a tool's card."""
        return {card_id: verdict for card_id, (_, verdict) in self._by_card.items()}

    def asked(self, raised: Sequence[Interrupt]) -> dict[str, Asked]:
        """By id. Tools that share a task ask under one id, and only the one `raised` counts."""
        kept = {id(interrupt) for interrupt in raised}
        return {each.interrupt.id: each for each in self._asked if id(each.interrupt) in kept}

    def not_applied(self, still_asking: Collection[str | None] | None) -> list[str]:
        """The approvals to withdraw. `still_asking` has task ids, or is None if the leg was cut."""
        withdrawn = []
        for approval in self._approvals:
            if not approval.is_answered or approval.id in self._applied:
                continue
            task_id = approval.place["task_id"]
            is_new = approval.delivery == "inbox" and task_id is not None
            was_passed_by = is_new and still_asking is not None and task_id not in still_asking
            was_displaced = approval.id in self._displaced and approval.delivery != "spent"
            if was_passed_by or was_displaced:
                withdrawn.append(approval.id)
        return withdrawn

    def has_approved(self, card_id: str) -> bool:
        return self._by_card.get(card_id, (None, None))[1] in ("approved", "edited")

    def is_fresh(self, approval: Approval) -> bool:
        """Whether its answer is new in this leg, or the graph has been given it in this leg."""
        return approval.delivery == "inbox" or approval.id in self._applied

    def mark_applied(self, approval: Approval) -> None:
        self._applied.add(approval.id)

    def mark_displaced(self, approval: Approval) -> None:
        self._displaced.add(approval.id)

    def has_given_answer(self, attempt: object) -> bool:
        """Whether this execution of a task has had an answer, on which it may now be acting."""
        return attempt in self._attempts and bool(self._attempts[attempt].used)

    def tool_took_rejection(self, card_id: str) -> bool:
        """Whether a tool asked by itself, and was told no."""
        approval, verdict = self._by_card.get(card_id, (None, None))
        return approval is not None and verdict == "rejected" and self._was_applied(approval)

    def forbids(self, card_id: str, *, has_new_code: bool) -> bool:
        """Whether a person's decision rules out a call that the graph is about to execute.

        A tool that asked by itself has to run again to hear its answer, and so it may, unless it
        is no longer the code that asked.
        """
        approval, verdict = self._by_card.get(card_id, (None, None))
        if approval is None or verdict == "approved":
            return False
        asking = approval.place.get("asking")
        asked_here = asking is not None and asking["servers"][-1] == self._server
        is_other_tool = has_new_code and not asked_here
        if not (approval.asked_ahead or is_other_tool):
            return False
        if verdict == "rejected":
            self._applied.add(approval.id)
            return True
        return approval.asked_ahead and not self._was_applied(approval)

    def ask(self, value: Any, interrupt: Callable[[Any], Any]) -> Any:
        config = node_config()
        task = config["configurable"].get("checkpoint_ns", "")
        is_on_other_thread = config["configurable"].get("thread_id") != self._thread_id
        if is_on_other_thread and not self._of_task(task):
            # The node runs a graph on another thread, and may answer it itself.
            return interrupt(value)
        start = self._start_of(task)
        ask = partial(self._answer_or_raise, config, interrupt)
        return ask_about_unfinished(value, partial(_due, start), self.has_result_for, ask)

    def raised_for(self, card: Card, value: Any, config: RunnableConfig) -> GraphInterrupt:
        """A question of Runwire's own, for a task to raise in place of executing a tool."""
        task = config["configurable"]["checkpoint_ns"]
        raised = Interrupt(value)
        asking = Asking(asker=_GUARD, index=0, servers=[self._server], varied=[])
        through = [card, *(tool.card for tool in running_tools())]
        self._note(raised, asking, config, through, from_tool=True)
        question = _OwnQuestion((raised,))
        self._own.setdefault(segments(task), question)
        return question

    def own_question_within(self, task: str) -> GraphInterrupt | None:
        """One that was raised in this task, or in a graph that it runs."""
        raised = list(self._own.items())
        return next((each for path, each in raised if is_within(path, segments(task))), None)

    def _start_of(self, task: str) -> NodeStart:
        return self._observed.starts.get(task_id_in(task)) or NodeStart([], in_tool=False)

    def _note(
        self,
        raised: Interrupt,
        asking: Asking,
        config: RunnableConfig,
        through: Sequence[Card],
        *,
        from_tool: bool,
    ) -> None:
        """Give a new question its id, and keep what its card will need."""
        task = lasting_path(config)
        raised.id = question_id(
            task, sum(each.decision is not None for each in self._of_task(task))
        )
        ns = segments(max(graphs_around(config), key=len))
        start = self._start_of(config["configurable"].get("checkpoint_ns", ""))
        start.has_asked = True
        nodes = node_names(segments(task))
        self._asked.append(Asked(raised, asking, ns, _due(start), through, from_tool, nodes))

    def _answer_or_raise(
        self, config: RunnableConfig, interrupt: Callable[[Any], Any], value: Any
    ) -> Any:
        task = config["configurable"].get("checkpoint_ns", "")
        tools = running_tools()
        from_tool = bool(tools) and tools[0].execution.task == task
        plain = comparable(jsonable(value))
        asker = tools[0].card.id if from_tool else _call_named_by(plain)
        lasting = lasting_path(config)
        if lasting != task:
            task = lasting
            asker = tools[0].card.name if from_tool else None
        earlier = [each for each in self._of_task(task) if self._has_guards(each, task, asker)]
        with self._lock:
            attempt = self._attempts.setdefault(attempt_key(config), _Attempt())
            index = attempt.answers_by_asker[asker]
            asking = Asking(asker=asker, index=index, servers=[self._server], varied=[])
            approval = self._answer_for(plain, asking, earlier, attempt.used)
            if approval:
                attempt.used.add(approval.id)
        question = partial(interrupt, value)
        if approval and approval.answer:
            self._applied.add(approval.id)
            try:
                answer = with_answers(config, [approval.answer["value"]], question)
            except Exception as error:
                if not is_invalid_resume(error):
                    raise
            else:
                attempt.answers_by_asker[asker] += 1
                for tool in tools:
                    tool.execution.approved = True
                return answer
        try:
            return with_answers(config, [], question)
        except GraphInterrupt as error:
            [raised] = error.args[0]
            self._note(raised, asking, config, [tool.card for tool in tools], from_tool=from_tool)
            raise

    def _has_guards(self, approval: Approval, task: str, asker: str | None) -> bool:
        """Whether it had the guards of the nodes and tools that ask. If not, it is displaced.

        A card that was made after a crash may not have known them, and a policy may change.
        """
        rules = [self._policy.node(name) for name in node_names(segments(task))]
        rules += [self._policy.tool(tool.card.name) for tool in running_tools()]
        needed = {rule.required_scope for rule in rules if rule.required_scope}
        has_them = needed.issubset((approval.required_scope or "").split())
        if not has_them and _may_be_from(approval, asker):
            self._displaced.add(approval.id)
        return has_them

    def _of_task(self, task: str) -> list[Approval]:
        """The approvals that a task has asked for, in order."""
        found = []
        for number in count():
            approval = self._by_question.get(question_id(task, number))
            if approval is None:
                break
            found.append(approval)
        return found

    def _answer_for(
        self, value: Any, asking: Asking, earlier: Sequence[Approval], used: Collection[str]
    ) -> Approval | None:
        """The approval that answers a question. If it has changed, `asking` is told how."""
        for each in earlier:
            if each.place.get("by_position") and each.id not in used:
                return each
        own = [each for each in earlier if _may_be_from(each, asking["asker"])]
        unused = [each for each in own if each.is_answered and each.id not in used]
        same = [each for each in unused if _shown(each) == value]
        # The newest, since an answer that the graph's own validators refused is asked for again.
        here = [each for each in reversed(unused) if _is_at(each, asking["index"])]
        if same:
            return next((each for each in here if each in same), same[0])
        if not here:
            return None
        displaced = here[0]
        changed = list(changes(_shown(displaced), value))
        before = displaced.place.get("asking") or Asking(asker=None, index=0, servers=[], varied=[])
        is_another_question = any(_shown(each) == value for each in own)
        guarded = bool(displaced.required_scope)
        if only_varies(changed, before, self._server, guarded=guarded) and not is_another_question:
            return displaced
        self._displaced.add(displaced.id)
        asking["servers"] = [*before["servers"], self._server]
        asking["varied"] = [*before["varied"], *(change.path for change in changed)]
        return None

    def _was_applied(self, approval: Approval) -> bool:
        in_earlier_leg = approval.is_answered and approval.delivery != "inbox"
        return in_earlier_leg or approval.id in self._applied


def lasting_path(config: RunnableConfig) -> str:
    """The task's path, without the ids that will be others after the answer.

    A graph with `checkpointer=False` begins again, with new ids for its tasks and its calls.
    """
    where = config["configurable"]
    path = segments(where.get("checkpoint_ns", ""))
    saver = where.get(CONFIG_KEY_CHECKPOINTER)
    if isinstance(saver, BranchSaver):
        for ns in graphs_around(config).keys() - saver.namespaces:
            depth = len(segments(ns))
            path = (*path[:depth], *node_names(path[depth:]))
    return "|".join(path)


def _due(start: NodeStart) -> list[ToolCall]:
    return messages.unanswered_calls(messages.messages({"messages": start.given}))


def _shown(approval: Approval) -> Any:
    return comparable(approval.card.get("value"))


def _call_named_by(value: Any) -> str | None:
    """The per-call middleware asks before the tool has begun."""
    match value:
        case {"type": "tool_approval", "tool_call_id": str(call_id)}:
            return call_id
    return None


# An approval has no `asking` if a crash came between its question and its card.


def _may_be_from(approval: Approval, asker: str | None) -> bool:
    asking = approval.place.get("asking")
    if asking:
        return asking["asker"] == asker
    return asker is None or not approval.card_ids or asker in approval.card_ids


def _is_at(approval: Approval, index: int) -> bool:
    asking = approval.place.get("asking")
    return asking["index"] == index if asking else approval.delivery != "spent"
