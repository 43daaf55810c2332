"""Letting a paused or failed run go on: with answers, with an update, or with no input at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.constants import END
from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands import bare_answers
from runwire.commands.branch import retry
from runwire.commands.context import Server
from runwire.commands.resume import resume
from runwire.commands.run_options import Options, laid_over
from runwire.commands.start_point import StartPoint, read_head
from runwire.commands.update_state import update_state
from runwire.langgraph_api import api_runs, callbacks, interrupts, models
from runwire.langgraph_api.api_runs import ApiRun
from runwire.store import approvals
from runwire.store.rows import Api, Approval
from runwire.store.webhooks import Callback
from runwire_protocol import Refusal, commands


@dataclass(frozen=True)
class Bare:
    """What is known of a request whose answer may name no interrupt."""

    checkpoint_id: str | None
    arrived: float


async def answer(
    server: Server,
    user: User,
    thread_id: str,
    graph: str,
    given: Any,
    steering: models.Steering,
    options: Options,
    bare: Bare | None = None,
    callback: Callback | None = None,
) -> ApiRun:
    """Decide the approvals that `given` names or, if it is a bare answer, the one that is open.

    Only those of `graph` count, since a project's handlers were asked about that one.
    """
    update = steering.update
    goto = [(node, sent) for node, sent in steering.targets if node != END]

    def read(sql: Connection) -> list[Approval]:
        thread = read_head(sql, user, thread_id).thread
        every = approvals.of_thread(sql, thread.id, thread.created_at)
        of_graph = [each for each in every if each.graph == graph]
        if not of_graph:
            server.graph_of(thread, graph)  # Refuses if it is not the thread's.
        return of_graph

    in_thread = await server.database.read(read)
    if interrupts.names_any(in_thread, given):
        bare = None
    if bare is None:
        pairs = interrupts.paired(in_thread, given)
    else:
        only = _approval_for_bare_answer(server, user, in_thread, bare.checkpoint_id)
        if not await _is_meant(server, user, in_thread, only, (given, update), bare):
            raise _needs_id("you had not been sent the interrupt that is open")
        pairs = [(only, given)]
    answers = {each.id: interrupts.plain(each, value) for each, value in pairs}
    first = next(each for each in in_thread if each.id in answers)
    if first.decision is None:  # As in LangGraph, going on passes a breakpoint.
        answers = {each.id: None for each in _open_breakpoints(in_thread)} | answers
    command = commands.Resume.parse({"answers": answers, "update": update})
    callback = callbacks.after(first, callback)
    once = bare is not None
    await resume(server, user, command, options, once=once, goto=goto, callback=callback)
    return await api_runs.find(server, user, thread_id, f"{first.run_id}.{first.id}")


def _approval_for_bare_answer(
    server: Server, user: User, in_thread: Sequence[Approval], checkpoint_id: str | None
) -> Approval:
    """The approval that a bare answer is for. A checkpoint, if given, must be where it asks."""
    candidates = [
        each
        for each in in_thread
        if each.decision is None and checkpoint_id in (None, each.place["root_checkpoint_id"])
    ]
    candidates = [each for each in candidates if not interrupts.is_breakpoint(each)] or candidates
    if not candidates:
        raise Refusal("conflict", "command.resume: no interrupt is waiting for this answer.")
    permissions.require_decider(
        user, candidates[0], server.catalog.exposure(candidates[0].graph).policy
    )
    if len(candidates) > 1:
        raise _needs_id("several interrupts are open")
    if candidates[0].required_scope and checkpoint_id is None:
        raise _needs_id("this approval is guarded")
    return candidates[0]


async def _is_meant(
    server: Server,
    user: User,
    in_thread: Sequence[Approval],
    approval: Approval,
    sent: tuple[Any, dict[str, Any] | None],
    bare: Bare,
) -> bool:
    """Whether a bare answer, sent with this update, is known to be for this approval."""
    here = [each for each in in_thread if each.place["root_checkpoint_id"] == bare.checkpoint_id]
    checkpoint_names_it = bool(here) and not any(each.answer for each in here)
    if checkpoint_names_it or interrupts.is_breakpoint(approval):  # Which is sent as no interrupt.
        return True
    value, update = sent
    value = interrupts.plain(approval, value)
    apis: tuple[Api, ...] = ("runwire", "langgraph")
    if await bare_answers.repeats_last_answer(server, user, in_thread, approval, value, update):
        # That the same person has a console open does not make a repeat a new answer.
        apis = ("langgraph",)
    return await bare_answers.was_sent(server, user, in_thread, approval, bare.arrived, apis)


def _needs_id(why: str) -> Refusal:
    return Refusal("conflict", f"command.resume: {why}, so send {{interrupt id: answer}}.")


async def go_on(
    server: Server,
    user: User,
    head: StartPoint,
    api_run: ApiRun,
    options: Options,
    callback: Callback | None,
) -> ApiRun | None:
    """What no input means for a thread whose last run has not simply finished."""
    run = api_run.run
    stops = _open_breakpoints(api_run.approvals)
    if run.status == "waiting" and stops:
        answers = dict.fromkeys(each.id for each in stops)
        callback = callbacks.after(stops[0], callback)
        await resume(server, user, commands.Resume(answers=answers), options, callback=callback)
        return await api_runs.find(server, user, run.thread_id, f"{run.id}.{stops[0].id}")
    permissions.own(user, head.thread, "thread")
    if run.status == "waiting":
        await callbacks.add(server, api_run, callback)
        return api_run  # LangGraph would only ask again, and its stream already ends with that.
    opened_by_edit = api_run.opener is not None and not api_run.opener.delivery
    if opened_by_edit and api_run.live:
        _require_same_options(api_run, options)
        await callbacks.add(server, api_run, callback)
        return api_run  # A state write has already let the run go on.
    if run.status == "failed" and run.id == head.thread.head_run_id:
        started = await retry(server, user, commands.Retry(from_run_id=run.id), options, callback)
        return await api_runs.find(server, user, run.thread_id, started["run_id"])
    return None


async def edit_and_go_on(
    server: Server,
    user: User,
    waiting: ApiRun,
    update: dict[str, Any],
    options: Options,
    callback: Callback | None,
) -> ApiRun:
    """What `command.update` with no answer means for a run that waits."""
    edit = commands.UpdateState(thread_id=waiting.run.thread_id, values=update)
    await update_state(server, user, edit, options=options, callback=callback)
    return await api_runs.last(server, waiting.run)


def _require_same_options(api_run: ApiRun, options: Options) -> None:
    """A state write lets its run go on at once, before new options could reach it."""
    if laid_over(api_run.request, options) != api_run.request:
        raise Refusal("conflict", "A state write has already let this run go on, as it was set up.")


def _open_breakpoints(in_thread: Sequence[Approval]) -> list[Approval]:
    return [each for each in in_thread if each.decision is None and interrupts.is_breakpoint(each)]
