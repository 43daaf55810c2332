"""`retry`, `fork` and `replay`: new runs that begin from an earlier point of a thread."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.commands.create_run import (
    Plan,
    Starting,
    create_run,
    require_not_draining,
    require_room,
)
from runwire.commands.repeats import earlier_run, once
from runwire.commands.replay_transcript import opening
from runwire.commands.run_options import Options, with_options
from runwire.commands.start import request_for, with_input
from runwire.commands.start_point import (
    StartPoint,
    approvals_before,
    approvals_in_turn,
    in_place_of,
    place,
    read_checkpoint,
    require_may_pass,
    retry_of,
    turn_of,
)
from runwire.commands.updates import checked_update
from runwire.graphs.loading import inputs
from runwire.graphs.state.replay import branch, branch_after_input
from runwire.graphs.state.retry import rewind
from runwire.graphs.state.thread_state import thread_state
from runwire.runs.transaction import Transaction
from runwire.store import checkpoints, runs, threads
from runwire.store.rows import NO_RETRY, Approval, Replayed, Request, Run, Thread
from runwire.store.webhooks import Callback
from runwire_protocol import Refusal, RunStatus, commands
from runwire_protocol.results import Started

WAITING: frozenset[RunStatus] = frozenset({"waiting"})
"""A branch takes the place of a run that waits for an answer, and of no other."""


async def retry(
    server: Server,
    user: User,
    command: commands.Retry,
    options: Options | None = None,
    callback: Callback | None = None,
) -> Started:
    build_plan = partial(_plan_retry, server, user, command, options or {}, callback)
    return await _branch(server, user, command, build_plan)


async def fork(server: Server, user: User, command: commands.Fork) -> Started:
    return await _branch(server, user, command, partial(_plan_fork, server, user, command))


async def start_over(
    server: Server, user: User, command: commands.Start, from_run_id: str
) -> Started:
    """`start`, in the place of an earlier turn. Unlike a fork, it keeps nothing of that request."""

    async def build_plan() -> Plan:
        plan = await _plan_turn_again(server, user, commands.Fork(from_run_id=from_run_id))
        served = server.catalog.get(command.graph)
        given = await inputs.normalised(command.input, "input")
        inputs.require_within_limits(served, given, "input")
        request = with_input(request_for(served, user, command), served, user, given)
        return replace(plan, request=request, graph=served.name)

    return await _branch(server, user, command, build_plan)


async def replay(server: Server, user: User, command: commands.Replay) -> Started:
    return await _branch(server, user, command, partial(plan_replay, server, user, command))


async def _branch(
    server: Server,
    user: User,
    command: Starting,
    build_plan: Callable[[], Awaitable[Plan]],
) -> Started:
    """Building these plans writes checkpoints, which a repeat of the command must not do."""

    async def attempt() -> Started:
        require_not_draining(server)
        earlier = await earlier_run(server, user, command, command.run_id)
        return earlier or await create_run(server, user, command, await build_plan())

    return await once(server, user, command, command.run_id, attempt)


def _own_turn(sql: Connection, user: User, run_id: str) -> Run:
    run = permissions.own(user, runs.get(sql, run_id), "run")
    if run.aside:
        raise Refusal("conflict", "This run is of another graph than its thread's. Start it anew.")
    return run


async def _plan_retry(
    server: Server, user: User, command: commands.Retry, options: Options, callback: Callback | None
) -> Plan:
    def read(sql: Connection) -> tuple[Run, Request, list[Approval]]:
        source = _own_turn(sql, user, command.from_run_id)
        if source.status != "failed":
            raise Refusal("conflict", f"Only a failed run can be retried; this is {source.status}.")
        _require_unretried(sql, server, user, source)
        checkpoints.require_kept(sql, source.thread_id, source.cut_checkpoint_id)
        require_room(runs.queue(sql, source.thread_id), WAITING)
        return source, runs.request(sql, source), approvals_in_turn(sql, source)

    failed, request, in_turn = await server.database.read(read)
    served = server.catalog.get(failed.graph)
    request = with_options(request, options, served, user, failed, in_turn)
    request.pop("message", None)
    # A run that failed before its input was saved is given that input again.
    checkpoint_id = failed.base_checkpoint_id
    new_checkpoint_ids: list[str] = []
    if failed.cut_checkpoint_id is not None:
        request.pop("input", None)
        async with thread_state(
            served, failed.thread_id, failed.cut_checkpoint_id, request, "threads.update"
        ) as state:
            await rewind(state, [each for each in in_turn if each.run_id == failed.id])
        request["retry"] = True
        checkpoint_id = state.branch_head.head
        new_checkpoint_ids = state.branch_head.saved

    def still_unretried(transaction: Transaction, thread: Thread) -> None:
        _require_unretried(transaction.sql, server, user, failed)

    return Plan(
        failed.thread_id,
        request,
        place(failed, checkpoint_id, follows=True, same_turn=True),
        supersedes=WAITING,
        recheck=still_unretried,
        origin=failed.cut_checkpoint_id or failed.base_checkpoint_id,
        new_checkpoint_ids=new_checkpoint_ids,
        callback=callback,
    )


def _require_unretried(sql: Connection, server: Server, user: User, failed: Run) -> None:
    """Refuse a second retry of one run.

    It would carry out again what was approved once. And the checkpoints of its subgraphs have moved
    on with the first retry.
    """
    if failed.cut_checkpoint_id == NO_RETRY:
        raise Refusal(
            "conflict", "This run's one retry was deleted, or is its original's. Fork it."
        )
    if retried := retry_of(sql, failed):
        require_may_pass(server, user, failed, approvals_in_turn(sql, failed))
        raise Refusal("conflict", f"This run was retried as {retried.id}. Retry or fork that one.")


async def _plan_fork(server: Server, user: User, command: commands.Fork) -> Plan:
    def read_replay(sql: Connection) -> commands.Replay | None:
        source = _own_turn(sql, user, command.from_run_id)
        replayed = runs.request(sql, source).get("replayed")
        if replayed is None:
            return None
        return commands.Replay(thread_id=source.thread_id, **replayed["command"])

    if command.message is None and (again := await server.database.read(read_replay)):
        return await plan_replay(server, user, again)
    return await _plan_turn_again(server, user, command)


async def _plan_turn_again(server: Server, user: User, command: commands.Fork) -> Plan:
    def read(sql: Connection) -> tuple[Run, Request]:
        source = _own_turn(sql, user, command.from_run_id)
        require_room(runs.queue(sql, source.thread_id), WAITING)
        turn = turn_of(sql, source)
        return turn, runs.request(sql, turn)

    turn, request = await server.database.read(read)
    if not turn.placed or "input" not in request:
        raise Refusal("conflict", "This run never began a turn. Send its message with `start`.")
    served = server.catalog.get(turn.graph)
    if command.message is not None:
        given = inputs.with_message(served, request["input"], command.message)
        request = with_input(request, served, user, await inputs.normalised(given, "input"))
    placement = in_place_of(turn)
    return Plan(
        turn.thread_id, request, placement, supersedes=WAITING, origin=turn.base_checkpoint_id
    )


async def plan_replay(
    server: Server,
    user: User,
    command: commands.Replay,
    *,
    field: str = "update",
    executes: bool = True,
) -> Plan:
    """Write a branch's first checkpoints. `field` is what a refusal calls the command's update."""

    def read(sql: Connection) -> tuple[StartPoint, list[Approval]]:
        thread = permissions.own(user, threads.get(sql, command.thread_id), "thread")
        permissions.require_state_write(user, "`replay`")
        point = read_checkpoint(sql, user, thread, command.checkpoint_id)
        require_room(runs.queue(sql, thread.id), WAITING)
        if point.source is None:
            return point, []
        in_turn = approvals_in_turn(sql, point.source)
        require_may_pass(server, user, point.source, approvals_before(point, in_turn))
        return point, in_turn

    point, in_turn = await server.database.read(read)
    edits = command.update is not None or command.as_node is not None
    update = None
    if edits:
        update = await checked_update(server, user, point.thread, command.update, field)
    request = point.request.copy()
    request.pop("input", None)
    request.pop("retry", None)
    served = server.catalog.get(point.thread.graph)
    async with thread_state(
        served, point.thread.id, command.checkpoint_id, request, "threads.update"
    ) as state:
        past = await state.read_past(command.checkpoint_id)
        if past is None:
            raise Refusal("not_found", "The checkpointer no longer has this checkpoint.")
        input_is_due = past.next == ("__start__",)
        edit = partial(state.update, update, field) if edits else None
        if input_is_due and executes and command.as_node is None:
            await branch_after_input(state, edit)
        else:
            await branch(state, in_turn, edit, command.as_node)
        shown = await opening(server, point, state, update)
        if edits and executes and (await state.read()).next:
            request["replayed"] = _replayed(command, request.get("replayed"))
    request.pop("message", None)
    input_dropped = input_is_due and not executes
    if shown.message and not input_dropped:
        request["message"] = shown.message
    head = state.branch_head.head
    return Plan(
        point.thread.id,
        request,
        place(shown.sibling or point.source, head, follows=not shown.sibling, same_turn=True),
        supersedes=WAITING,
        new_checkpoint_ids=state.branch_head.saved,
        origin=command.checkpoint_id,
        carried=shown.carried,
        update=shown.added,
        executes=executes,
    )


def _replayed(command: commands.Replay, earlier: Replayed | None) -> Replayed:
    """`earlier` is that of the run whose checkpoint this is. The transcript has edited messages."""
    values = {key: value for key, value in (command.update or {}).items() if key != "messages"}
    return Replayed(
        command=command.model_dump(include={"checkpoint_id", "update", "as_node"}),
        edits={**(earlier["edits"] if earlier else {}), **values},
    )
