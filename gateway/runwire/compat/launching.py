"""From a request for a run to the command that it means."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands import answering, branching, invoking, stopping, threads, updates
from runwire.commands.gateway import Gateway
from runwire.commands.heads import Head, read_head
from runwire.commands.starting import graph_of
from runwire.compat import bodies, interrupts, legs
from runwire.compat.assistants import served_as
from runwire.compat.bodies import Unsupported
from runwire.compat.legs import Leg
from runwire.store import approvals, runs
from runwire.store.rows import Approval, Run
from runwire_protocol import Refusal, commands

_RAW_MODES = {
    "messages-tuple": "messages",
    **{mode: mode for mode in ("messages", "updates", "tools", "tasks", "debug", "events")},
}
_FROM_CHECKPOINTS = {"values": "values", "checkpoints": "checkpoints"}
"""Modes that are logged only for subgraphs. The root graph's are read from its checkpoints."""


async def launch(gateway: Gateway, user: User, thread_id: str | None, body: bodies.NewRun) -> Leg:
    """Start a leg. Without a thread it gets a new one."""
    graph = served_as(gateway, body.assistant_id).name
    if body.checkpoint.checkpoint_ns:
        raise Unsupported("checkpoint.checkpoint_ns")
    if body.command.answers and body.command.goto:
        raise Unsupported("command.goto together with command.resume")
    made = thread_id is None
    if thread_id is None or body.if_not_exists == "create":
        create = partial(threads.create_thread, graph=None, metadata={}, exist_ok=True)
        thread_id = (await create(gateway, user, thread_id)).id
    try:
        return await _launch(gateway, user, thread_id, graph, body)
    except Refusal:
        if made:
            await discard(gateway, user, thread_id)
        raise


async def discard(gateway: Gateway, user: User, thread_id: str) -> None:
    """Delete the thread that was made for a run that named none."""
    with suppress(Refusal):
        await stopping.delete_thread(gateway, user, commands.DeleteThread(thread_id=thread_id))


async def _launch(
    gateway: Gateway, user: User, thread_id: str, graph: str, body: bodies.NewRun
) -> Leg:
    def read(sql: Connection) -> tuple[Head, Leg | None]:
        return read_head(sql, user, thread_id, body.starts_at), legs.current(sql, thread_id)

    head, leg = await gateway.database.read(read)
    graph_of(gateway, head.thread, graph)
    steering, given = body.command, _without_placeholders(body.input)
    if given and (steering.answers or steering.goto or steering.update):
        raise Refusal("invalid", "input: give either this or `command`.")
    if steering.answers:
        return await answer(
            gateway, user, thread_id, steering.resume, steering.update, body.starts_at
        )
    at = None if body.starts_at == head.checkpoint_id else body.starts_at
    start = _start(graph, body, {} if given is None else given)
    call = invoking.Invocation(thread_id, start, at, body.config.recursion_limit)
    waits = at is None and leg is not None and leg.run.status == "waiting"
    if steering.update and waits and not steering.goto:
        edit = commands.UpdateState(thread_id=thread_id, values=steering.update)
        await updates.update_state(gateway, user, edit)
        assert leg is not None
        return await _last_leg(gateway, leg.run)
    if steering.goto or steering.update:
        targets = [(target.node, target.input) for target in steering.goto]
        started = await invoking.go_to(gateway, user, call, targets, steering.update)
    elif given is not None:
        started = await invoking.begin(gateway, user, call)
    elif at is None and leg and (continued := await _continue(gateway, user, head, leg)):
        return continued
    else:
        started = await invoking.carry_on(gateway, user, call)
    return await _find(gateway, user, thread_id, started["run_id"])


async def answer(
    gateway: Gateway,
    user: User,
    thread_id: str,
    resume: Any,
    update: dict[str, Any] | None,
    checkpoint_id: str | None = None,
    *,
    by_id: bool = False,
) -> Leg:
    """Decide the approvals that `resume` names or, if it is a bare answer, the one that is open."""

    def read(sql: Connection) -> list[Approval]:
        thread = read_head(sql, user, thread_id).thread
        return approvals.of_thread(sql, thread.id, thread.created_at)

    asked = await gateway.database.read(read)
    if by_id or interrupts.names_any(asked, resume):
        pairs = interrupts.paired(asked, resume)
    else:
        pairs = [(_meant(gateway, user, asked, checkpoint_id), resume)]
    answers = {each.id: interrupts.plain(each, value) for each, value in pairs}
    first = next(each for each in asked if each.id in answers)
    if first.decision is None:  # As in LangGraph, going on passes a breakpoint.
        answers = {each.id: None for each in _breakpoints(asked)} | answers
    command = commands.Resume.parse({"answers": answers, "update": update})
    await answering.resume(gateway, user, command)
    return await _find(gateway, user, thread_id, f"{first.run_id}.{first.id}")


def _meant(
    gateway: Gateway, user: User, asked: Sequence[Approval], checkpoint_id: str | None
) -> Approval:
    """The approval that a bare answer is for. A checkpoint, if given, must be where it asks."""
    here = [
        each
        for each in asked
        if each.decision is None and checkpoint_id in (None, each.place["root_checkpoint_id"])
    ]
    here = [each for each in here if not interrupts.is_breakpoint(each)] or here
    if not here:
        raise Refusal("conflict", "command.resume: no interrupt is waiting for this answer.")
    permissions.require_decider(user, here[0], gateway.catalog.exposure(here[0].graph).policy)
    if len(here) > 1 or (here[0].required_scope and checkpoint_id is None):
        why = "several interrupts are open" if len(here) > 1 else "this approval is guarded"
        raise Refusal("conflict", f"command.resume: {why}, so send {{interrupt id: answer}}.")
    return here[0]


async def _continue(gateway: Gateway, user: User, head: Head, leg: Leg) -> Leg | None:
    """What no input means for a thread whose last run has not simply finished."""
    run = leg.run
    if run.status == "waiting" and (stops := _breakpoints(leg.approvals)):
        answers = dict.fromkeys(each.id for each in stops)
        await answering.resume(gateway, user, commands.Resume(answers=answers))
        return await _find(gateway, user, run.thread_id, f"{run.id}.{stops[0].id}")
    permissions.own(user, head.thread, "thread")
    if run.status == "waiting":
        return leg  # LangGraph would only ask again, and its stream already ends with that.
    if leg.opener and not leg.opener.delivery and leg.live:
        return leg  # A state write has already let the run go on.
    if run.status == "failed" and run.id == head.thread.head_run_id:
        started = await branching.retry(gateway, user, commands.Retry(from_run_id=run.id))
        return await _find(gateway, user, run.thread_id, started["run_id"])
    return None


def _breakpoints(asked: Sequence[Approval]) -> list[Approval]:
    return [each for each in asked if each.decision is None and interrupts.is_breakpoint(each)]


def _start(graph: str, body: bodies.NewRun, given: Any) -> commands.Start:
    raw = _RAW_MODES | (_FROM_CHECKPOINTS if body.stream_subgraphs else {})
    options = body.model_dump(include={"stream_mode", "stream_subgraphs", "multitask_strategy"})
    # Clients echo the thread's id there, and a calling graph all of its own workings.
    configured = {
        k: v for k, v in body.config.configurable.items() if not permissions.is_reserved(k)
    }
    return commands.Start.parse(
        {
            "graph": graph,
            "input": given,
            "context": configured | body.context or None,
            "metadata": {**body.config.metadata, **body.metadata, legs.OPTIONS: options},
            "modes": sorted({raw[mode] for mode in body.stream_mode if mode in raw}),
            "if_busy": body.multitask_strategy,
            "interrupt_before": body.interrupt_before,
            "interrupt_after": body.interrupt_after,
        }
    )


def _without_placeholders(given: Any) -> Any:
    """Agent Chat UI makes up results for open tool calls. Repair gives them true ones."""

    def made_up(message: Any) -> bool:
        is_result = isinstance(message, dict) and message.get("type") == "tool"
        return is_result and str(message.get("id")).startswith("do-not-render-")

    if isinstance(given, dict) and isinstance(given.get("messages"), list):
        return {**given, "messages": [each for each in given["messages"] if not made_up(each)]}
    return given


async def _find(gateway: Gateway, user: User, thread_id: str, leg_id: str) -> Leg:
    return await gateway.database.read(
        partial(legs.find, user=user, thread_id=thread_id, leg_id=leg_id)
    )


async def _last_leg(gateway: Gateway, run: Run) -> Leg:
    return await gateway.database.read(
        lambda sql: legs.of_run(sql, runs.get(sql, run.id) or run)[-1]
    )
