"""The questions that an imported thread waits at, as the cards that a leg would have made."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import ToolCall
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME, TASKS
from langgraph.types import Interrupt, PregelTask

from runwire.graphs.approvals import approval_cards
from runwire.graphs.approvals.approval_cards import NewApproval
from runwire.graphs.approvals.questions import Asked
from runwire.graphs.events.tasks import node_names, segments
from runwire.graphs.importing.replaying import Replay
from runwire.graphs.importing.staging import saver_of
from runwire.graphs.langgraph_private import question_id, send_index, sent_call_id
from runwire.graphs.loading.policy_check import require_foreseen
from runwire.graphs.state.pending import GraphCheckpoint
from runwire.graphs.state.thread_state import ThreadState
from runwire.json_values import exact
from runwire.policy import Policy
from runwire.store.rows import Asking, Place


async def ask_again(
    replay: Replay, state: ThreadState, checkpoints: Sequence[GraphCheckpoint], policy: Policy
) -> None:
    """Give the turn an approval for each open question and breakpoint."""
    turn = replay.turn
    asked: dict[str, Asked] = {}
    answers: dict[str, tuple[str, list[Any]]] = {}
    for checkpoint in checkpoints:
        saved = await saver_of(state).aget_tuple(state.at(checkpoint.ns, checkpoint.checkpoint_id))
        assert saved
        for task in checkpoint.leaves:
            path = "|".join([*segments(checkpoint.ns), f"{task.name}:{task.id}"])
            given = _answers_to(task, saved)
            call = _call_of(task, saved, checkpoint)
            for question in task.interrupts:
                is_next = question.id == question_id(path, len(given))
                if task.error and not is_next:
                    return  # It had its answer, and may have acted on it before it failed.
                # Any other was asked by a graph inside the task, of which LangGraph shows nothing.
                if not is_next and question.id != question_id(path, 0):
                    continue
                await _renumber(state, saved, task, question, question_id(path, len(given)))
                answers[question.id] = (path, given)
                if call:
                    asked[question.id] = _asked_about(call, question, path, len(given), replay)

    has_failed = any(task.error for each in checkpoints for task in each.unfinished)
    turn.approvals = approval_cards.interrupts(checkpoints, policy, asked)
    if not (turn.approvals or has_failed):
        turn.approvals = await approval_cards.breakpoints(checkpoints, policy, turn.request, ())
    for approval in turn.approvals:
        require_foreseen(policy, approval.card.get("required_scope"))
        approval_cards.show_waiting_calls(approval, asked, replay.cards)
        if approval.place["question"] in answers:
            turn.answered += _earlier(approval, *answers[approval.place["question"]])


def _answers_to(task: PregelTask, saved: CheckpointTuple) -> list[Any]:
    writes = saved.pending_writes or ()
    return next((v for task_id, key, v in writes if (task_id, key) == (task.id, RESUME)), [])


def _call_of(task: PregelTask, saved: CheckpointTuple, at: GraphCheckpoint) -> ToolCall | None:
    """The one tool call that a task was sent."""
    index = send_index(task)
    sends = saved.checkpoint["channel_values"].get(TASKS) or []
    call_id = sent_call_id(sends[index].arg) if index is not None and sends else None
    return next((call for call in at.calls if call["id"] == call_id), None)


def _asked_about(
    call: ToolCall, question: Interrupt, path: str, index: int, replay: Replay
) -> Asked:
    ns = segments(path)[:-1]
    card = replay.cards.wait(call, ns)
    asking = Asking(asker=card.id, index=index, servers=["imported"], varied=[])
    return Asked(question, asking, ns, [call], [card], True, node_names(segments(path)))


async def _renumber(
    state: ThreadState, saved: CheckpointTuple, task: PregelTask, question: Interrupt, new_id: str
) -> None:
    """Older releases of LangGraph give all of a task's questions the id of the first."""
    if question.id != new_id:
        question.id = new_id
        await saver_of(state).aput_writes(saved.config, [(INTERRUPT, [question])], task.id)


def _earlier(
    due: NewApproval, path: str, answers: Sequence[Any]
) -> Iterator[tuple[NewApproval, Any]]:
    """The task runs again from its beginning, and must be given these. They have its guards."""
    card = {k: v for k, v in due.card.items() if k in ("next", "ns", "required_scope")}
    for number, answer in enumerate(answers):
        place = Place(
            question=question_id(path, number),
            root_checkpoint_id=due.place["root_checkpoint_id"],
            ns=due.place["ns"],
            checkpoint_id=due.place["checkpoint_id"],
            task_id=due.place["task_id"],
            call_ids=[],
            by_position=True,
        )
        yield NewApproval(place, dict(card, kind="value", value=None), None), exact(answer)
