"""What a request for a run means. This API has one such request for all of these:

| The request has | It means |
|---|---|
| `command.resume` | Answer an approval, with any `update` and `goto` |
| `command.update` alone, while a run waits | Edit the state, and let that run go on |
| Any other `command.update`, or `command.goto` | A new run of the nodes named |
| `input` | A new turn, which `after_seconds` may put off |
| Nothing, at the head, and the last run paused or failed | Let it go on, or retry it |
| Nothing, at a subgraph's earlier checkpoint | A new run, in which it goes on from there |
| Nothing, otherwise | A new run of what is due at the checkpoint |
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.commands.create_run import Plan, create_run
from runwire.commands.delete_thread import delete_thread
from runwire.commands.start_point import StartPoint, read_head
from runwire.langgraph_api import api_runs, callbacks, models, resume, run_plans, threads
from runwire.langgraph_api.api_runs import ApiRun
from runwire.langgraph_api.assistants import served_as
from runwire.langgraph_api.ignored_fields import (
    Ignored,
    sift_context,
    sift_for_other_graph,
    sift_input,
    sift_results,
)
from runwire.langgraph_api.subgraph_starts import located
from runwire.store.webhooks import Callback
from runwire_protocol import Refusal, commands

_RAW_MODES = {
    "messages-tuple": "messages",
    **{mode: mode for mode in ("messages", "updates", "tools", "tasks", "debug", "events")},
}
_FROM_CHECKPOINTS = {"values": "values", "checkpoints": "checkpoints"}
"""Modes that are logged only for subgraphs. The root graph's are read from its checkpoints."""


async def launch(
    server: Server,
    user: User,
    thread_id: str | None,
    body: models.NewRun,
    ignored: Ignored,
    arrived: float,
) -> ApiRun:
    """Start a run or let one go on. Without a thread it gets a new one."""
    graph = served_as(server, body.assistant_id).name
    callback = callbacks.asked_for(server, body)
    needs_own_thread = thread_id is None
    if thread_id is None or body.if_not_exists == "create":
        thread, _ = await threads.create_thread(
            server, user, thread_id, graph=None, metadata={}, exist_ok=True
        )
        thread_id = thread.id
    else:
        await server.require_usable_id(thread_id)
    try:
        if body.after_seconds:
            return await _launch_later(server, user, thread_id, graph, body, callback, ignored)
        return await _launch_in_thread(
            server, user, thread_id, graph, body, callback, ignored, arrived
        )
    except Refusal:
        if needs_own_thread:
            await discard(server, user, thread_id)
        raise


async def discard(server: Server, user: User, thread_id: str) -> None:
    """Delete the thread that was made for a run that named none."""
    with suppress(Refusal):
        await callbacks.keep_bodies(server, thread_id)
        await delete_thread(server, user, commands.DeleteThread(thread_id=thread_id))


async def _launch_in_thread(
    server: Server,
    user: User,
    thread_id: str,
    graph: str,
    body: models.NewRun,
    callback: Callback | None,
    ignored: Ignored,
    arrived: float,
) -> ApiRun:
    def read(sql: Connection) -> tuple[StartPoint, ApiRun | None]:
        return read_head(sql, user, thread_id, body.starts_at), api_runs.current(sql, thread_id)

    body, within = await located(server, user, thread_id, body)
    head, current = await server.database.read(read)
    command = body.command
    # An answer may be for a delayed run, or a cron's, of another graph than the thread's.
    served = server.catalog.get(graph) if command.answers else server.graph_of(head.thread, graph)
    body = sift_context(served, user, body, ignored)
    given = _input_of(body, ignored)
    at_head = body.starts_at in (None, head.checkpoint_id)
    if within or not at_head:
        current = None  # A run from an earlier checkpoint does not continue it.
    is_waiting = current is not None and current.run.status == "waiting"
    continues_waiting_run = is_waiting and given is None and not command.goto

    if command.answers:
        bare = resume.Bare(body.starts_at, arrived)
        return await resume.answer(
            server, user, thread_id, graph, command.resume, command, body.options, bare, callback
        )
    if current and continues_waiting_run and command.update:
        return await resume.edit_and_go_on(
            server, user, current, command.update, body.options, callback
        )

    if current:
        given = await sift_results(served, head, given, ignored, waiting=is_waiting)
    checkpoint_id = None if at_head else body.starts_at
    given, history = await sift_input(served, user, head, checkpoint_id, given, ignored)
    call = replace(invocation(thread_id, graph, body, given), checkpoint_id=checkpoint_id)
    if command.goto or command.update:
        plan = await run_plans.plan_goto(server, user, call, command.targets, command.update)
    elif within:
        plan = await run_plans.plan_within_subgraph(server, user, call, within)
    elif given is not None:
        plan = await run_plans.plan_input(server, user, call, history)
    else:
        continued = current and await resume.go_on(
            server, user, head, current, body.options, callback
        )
        if continued:
            return continued
        plan = await run_plans.plan_no_input(server, user, call)
    started = await create_run(server, user, call.start, replace(plan, callback=callback))
    return await api_runs.find(server, user, thread_id, started["run_id"])


async def _launch_later(
    server: Server,
    user: User,
    thread_id: str,
    graph: str,
    body: models.NewRun,
    callback: Callback | None,
    ignored: Ignored,
) -> ApiRun:
    head = await server.database.read(partial(read_head, user=user, thread_id=thread_id))
    given = _input_of(body, ignored)
    if given is None or body.starts_at not in (None, head.checkpoint_id):
        # Either would be about the thread as it is now, which may have moved on by then.
        raise Refusal("invalid", "after_seconds: give `input`, and no `command` or `checkpoint`.")
    served = server.catalog.get(graph)
    body = sift_context(served, user, body, ignored)
    if head.thread.graph in (None, graph):
        given, history = await sift_input(served, user, head, None, given, ignored)
    else:
        given, history = await sift_for_other_graph(server, served, user, head, given, ignored)
    call = invocation(thread_id, graph, body, given)
    plan = Plan(
        thread_id,
        await run_plans.request_for_later(served, user, call, history),
        graph=graph,
        supersedes=run_plans.NOT_EXECUTING,
        if_busy=call.start.if_busy,
        minds_scheduled_runs=True,
        delay=body.after_seconds,
        may_be_aside=True,
        callback=callback,
    )
    started = await create_run(server, user, call.start, plan)
    server.rescheduled.set()
    return await api_runs.find(server, user, thread_id, started["run_id"])


def _input_of(body: models.NewRun, ignored: Ignored) -> Any:
    """The request's input, or None if it has a `command`, which takes its place."""
    given = _without_placeholders(body.input)
    command = body.command
    has_command = command.answers or command.goto or command.update
    if not has_command:
        return given
    if given:  # `@ag-ui/langgraph` sends the state back with an answer.
        ignored.names.append("input")
    return None


def invocation(thread_id: str, graph: str, body: models.NewRun, given: Any) -> run_plans.Invocation:
    raw = _RAW_MODES
    if body.stream_subgraphs:
        raw = _RAW_MODES | _FROM_CHECKPOINTS
    options = body.model_dump(include={"stream_mode", "stream_subgraphs", "multitask_strategy"})
    start = commands.Start.parse(
        {
            "graph": graph,
            "input": {} if given is None else given,
            "context": body.whole_context or None,
            "metadata": {**body.whole_metadata, api_runs.OPTIONS: options},
            "modes": sorted({raw[mode] for mode in body.stream_mode if mode in raw}),
            "if_busy": body.multitask_strategy,
            "interrupt_before": body.interrupt_before,
            "interrupt_after": body.interrupt_after,
        }
    )
    return run_plans.Invocation(thread_id, start, None, body.settings, body.written_assistant_id)


def _without_placeholders(given: Any) -> Any:
    """Agent Chat UI makes up results for open tool calls. Repair gives them true ones."""

    def made_up(message: Any) -> bool:
        is_result = isinstance(message, dict) and message.get("type") == "tool"
        return is_result and str(message.get("id")).startswith("do-not-render-")

    if isinstance(given, dict) and isinstance(given.get("messages"), list):
        return {**given, "messages": [each for each in given["messages"] if not made_up(each)]}
    return given
