"""The plans for runs that start as LangGraph's `invoke` would: anywhere, with input or without."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from runwire.access import input_rules, permissions
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.commands.create_run import Plan, require_room, supersede
from runwire.commands.replay_transcript import opening
from runwire.commands.start import request_for, with_input
from runwire.commands.start_point import (
    Placement,
    StartPoint,
    approvals_in_turn,
    place,
    read_checkpoint,
    read_head,
    require_may_pass,
)
from runwire.commands.updates import checked_update
from runwire.delivery.waiting import until
from runwire.graphs.loading import inputs
from runwire.graphs.loading.catalog import Served
from runwire.graphs.state import replay
from runwire.graphs.state.thread_state import ThreadState, thread_state
from runwire.graphs.state.within_subgraph import branch_within
from runwire.langgraph_api.interrupts import is_breakpoint
from runwire.langgraph_api.message_ids import keep_free_ids
from runwire.langgraph_api.start_permissions import require_may_start_at
from runwire.runs import queues
from runwire.runs.transaction import Transaction
from runwire.store.rows import Approval, Place, Request, Run, RunConfig, Thread
from runwire_protocol import ENDED, Refusal, RunStatus, commands

_END = "__end__"
NOT_EXECUTING: frozenset[RunStatus] = frozenset({"waiting", "cancelling"})
"""To this API's clients such a run is over, so it is superseded. `start` finds its thread busy."""


@dataclass(frozen=True)
class Invocation:
    thread_id: str
    start: commands.Start
    """The graph and the run's options. Only `plan_input` reads its input."""
    checkpoint_id: str | None = None
    config: RunConfig = field(default_factory=RunConfig)
    assistant_id: str | None = None
    """If it is not the graph's own."""


async def plan_input(
    server: Server, user: User, call: Invocation, history: Sequence[dict[str, Any]] = ()
) -> Plan:
    """Give the graph new input. A message keeps its id, unless that would replace another.

    `history` goes before its messages unchecked, so it must be the thread's own.
    """
    point, served, request = await _prepare(server, user, call)
    given = await inputs.normalised(call.start.input, "input")
    inputs.require_within_limits(served, given, "input")
    request = with_input(request, served, user, given)
    placement = None
    chooses_ids = input_rules.may_choose_message_ids(user, served.policy)
    needs_state = not point.is_head or not chooses_ids
    if needs_state:
        async with thread_state(served, call.thread_id, point.checkpoint_id, request) as state:
            if not point.is_head:
                await require_may_start_at(server, user, point, state, changes_course=True)
                placement = await _place_input(point, state)
            if not chooses_ids:
                await keep_free_ids(server, call.thread_id, state, request, given)
    if history:
        request["input"]["messages"][:0] = history
    return _plan(call, point, served, request, placement)


async def request_for_later(
    served: Served, user: User, call: Invocation, history: Sequence[dict[str, Any]] = ()
) -> Request:
    """As in `plan_input`. What the thread will hold by then is not known, so no id is kept free."""
    given = await inputs.normalised(call.start.input, "input")
    inputs.require_within_limits(served, given, "input")
    request = with_input(_request(served, user, call), served, user, given)
    if history:
        request["input"]["messages"][:0] = history
    return request


async def _place_input(point: StartPoint, state: ThreadState) -> Placement:
    """New input replaces a turn whose own is not yet in the state, and follows any other."""
    past = await state.read_past(str(point.checkpoint_id))
    is_before_input = past and past.metadata and past.metadata["source"] == "input"
    return place(point.source, point.checkpoint_id, follows=not is_before_input)


async def plan_no_input(server: Server, user: User, call: Invocation) -> Plan:
    """Run what is due at a checkpoint. Its approvals are asked for again."""
    point, served, request = await _prepare(server, user, call)
    if point.checkpoint_id is None:
        raise Refusal("invalid", "input: this thread has no state to continue from.")
    within_turn = not point.ends_turn
    if point.is_head and within_turn:  # Its step would be carried out a second time.
        raise Refusal("thread_busy", "This thread's run has not ended, so it cannot be continued.")
    if request["context"] is None:
        request["context"] = point.request["context"]
    has_guards = bool(served.policy.required_scopes)
    # With another context, the rest of a turn could do what its beginning would have guarded.
    may_evade_guard = has_guards and request["context"] != point.request["context"]
    async with thread_state(served, call.thread_id, point.checkpoint_id, request) as state:
        await require_may_start_at(server, user, point, state, changes_course=may_evade_guard)
        await _keep_approvals(server, point, state, request, has_guards=has_guards)
        shown = await opening(server, point, state, None)
    if shown.message:
        request["message"] = shown.message
    placement = place(
        point.source, state.branch_head.head, follows=point.ends_turn, same_turn=within_turn
    )
    plan = _plan(call, point, served, request, placement)
    return replace(plan, new_checkpoint_ids=state.branch_head.saved, carried=shown.carried)


async def plan_within_subgraph(
    server: Server, user: User, call: Invocation, path: list[Place]
) -> Plan:
    """Do the rest of a turn again from a subgraph's checkpoint. It is checked as a `replay` is."""
    permissions.require_state_write(user, "Starting from a subgraph's checkpoint")
    point, served, request = await _prepare(server, user, call)
    if point.source is None:
        raise Refusal("conflict", "checkpoint: no run has made it.")
    request["context"] = request["context"] or point.request["context"]
    in_turn = await server.database.read(partial(approvals_in_turn, run=point.source))
    passed = [each for each in in_turn if each.place["checkpoint_id"] < path[-1]["checkpoint_id"]]
    require_may_pass(server, user, point.source, passed)
    in_step = [each for each in passed if each.place["root_checkpoint_id"] == point.checkpoint_id]
    async with thread_state(served, call.thread_id, point.checkpoint_id, request) as state:
        if any(each.answer for each in in_step) or await replay.acts_on_approval(state, in_turn):
            raise Refusal(
                "conflict",
                "checkpoint: a run from there would act on an earlier answer again. "
                "Start from the root graph's checkpoint, which asks anew.",
            )
        await branch_within(state, path)
        shown = await opening(server, point, state, None)
    if shown.message:
        request["message"] = shown.message
    placement = place(point.source, state.branch_head.head, follows=False, same_turn=True)
    plan = _plan(call, point, served, request, placement)
    return replace(plan, new_checkpoint_ids=state.branch_head.saved, carried=shown.carried)


async def _keep_approvals(
    server: Server, point: StartPoint, state: ThreadState, request: Request, *, has_guards: bool
) -> None:
    """Given None at a checkpoint, LangGraph passes a breakpoint there and acts on an old answer.

    Where it could, the run begins on a branch, as a replay's does.
    """
    in_turn: list[Approval] = []
    if point.source:
        in_turn = await server.database.read(partial(approvals_in_turn, run=point.source))
    stops = {node for each in filter(is_breakpoint, in_turn) for node in each.card["next"]}
    stopped_here = bool(stops) and any(task.name in stops for task in (await state.read()).tasks)
    if stopped_here:
        for option in ("interrupt_before", "interrupt_after"):
            request[option] = request[option] or point.request[option]
    if point.is_head:
        return
    breakpoints = state.graph.interrupt_before_nodes or state.graph.interrupt_after_nodes
    may_pass_guard = has_guards and breakpoints
    if stopped_here or may_pass_guard or await replay.acts_on_approval(state, in_turn):
        await replay.branch(state, in_turn, None)
    else:
        request["input"] = None


async def plan_goto(
    server: Server,
    user: User,
    call: Invocation,
    targets: Sequence[tuple[str, Any]],
    update: dict[str, Any] | None,
) -> Plan:
    """Drop what is due, apply `update`, and run these nodes, each with the input given or None."""
    point, served, request = await _prepare(server, user, call)
    thread = replace(point.thread, graph=served.name)
    targets = [(node, given) for node, given in targets if node != _END]
    # This is a cancel, which the owner may always do: it withdraws an approval and passes none.
    only_dismisses = point.is_head and not targets and not update
    if not only_dismisses:
        update = await checked_update(server, user, thread, update)
    inputs.check_nodes(served, "goto", [node for node, _ in targets])
    async with thread_state(served, thread.id, point.checkpoint_id, request) as state:
        await state.check_update(update or {}, "update")

    # Repair closes the tool calls that were waiting, so the new run must start from its result.
    await _stop_unfinished_runs(server, user, call)
    point = await _find_start_point(server, user, call)
    async with thread_state(served, thread.id, point.checkpoint_id, request) as state:
        if only_dismisses:
            await _clear_head(point, state)
        else:
            await state.redirect(targets, update)
    placement = place(point.source, state.branch_head.head, follows=True)
    plan = _plan(call, point, served, request, placement)
    return replace(plan, new_checkpoint_ids=state.branch_head.saved, update=update)


async def _stop_unfinished_runs(server: Server, user: User, call: Invocation) -> None:
    def stop(transaction: Transaction) -> list[Run]:
        thread = permissions.own(user, transaction.thread(call.thread_id), "thread")
        queue = transaction.queue(thread)
        require_room(queue, NOT_EXECUTING, call.start.if_busy)
        supersede(transaction, user, queue)
        return queue

    for run in await queues.change(server.journal, stop):
        await until(server.source, run.id, ENDED)


async def _clear_head(point: StartPoint, state: ThreadState) -> None:
    """Leave nothing due, so that the run which follows executes nothing."""
    if not point.is_head or not point.ends_turn:
        raise _moved()
    await state.redirect((), None)
    if (await state.read()).tasks:
        raise Refusal("conflict", "command.goto: this thread has a step that cannot be dropped.")


async def _prepare(
    server: Server, user: User, call: Invocation
) -> tuple[StartPoint, Served, Request]:
    point = await _find_start_point(server, user, call)
    served = server.graph_of(point.thread, call.start.graph)
    return point, served, _request(served, user, call)


def _request(served: Served, user: User, call: Invocation) -> Request:
    request = request_for(served, user, call.start)
    request["state_from_checkpoints"] = True
    if call.assistant_id:
        request["assistant_id"] = call.assistant_id
    input_rules.check_tags(user, call.config.get("tags", ()))
    return {**request, **call.config}


async def _find_start_point(server: Server, user: User, call: Invocation) -> StartPoint:
    def read(sql: Connection) -> StartPoint:
        head = read_head(sql, user, call.thread_id, call.checkpoint_id)
        thread = permissions.own(user, head.thread, "thread")
        if call.checkpoint_id is None or call.checkpoint_id == head.checkpoint_id:
            return head
        return read_checkpoint(sql, user, thread, call.checkpoint_id)

    return await server.database.read(read)


def _plan(
    call: Invocation,
    point: StartPoint,
    served: Served,
    request: Request,
    placement: Placement | None,
) -> Plan:
    def require_same_head(transaction: Transaction, thread: Thread) -> None:
        if thread.head_run_id != point.thread.head_run_id:
            raise _moved()

    is_fixed_to_head = placement is not None and point.is_head
    return Plan(
        call.thread_id,
        request,
        placement,
        graph=served.name,
        supersedes=NOT_EXECUTING,
        if_busy=call.start.if_busy,
        minds_scheduled_runs=True,
        recheck=require_same_head if is_fixed_to_head else None,
        origin=point.checkpoint_id if placement else None,
    )


def _moved() -> Refusal:
    return Refusal("conflict", "The thread has moved on meanwhile. Try again.")
