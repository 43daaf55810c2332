"""`update_state`: changing a thread's state, at its head or on a new branch."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.authorization import ProposedRun, for_run
from runwire.commands.branch import WAITING, plan_replay
from runwire.commands.context import Server
from runwire.commands.create_run import REQUEST_HEADERS, create_run, require_room
from runwire.commands.run_options import Options, with_options
from runwire.commands.sharing import record_contributor, taken_over
from runwire.commands.start_point import StartPoint, read_head
from runwire.commands.updates import checked_update, show_update
from runwire.delivery.waiting import until
from runwire.graphs.approvals.approval_cards import NewApproval
from runwire.graphs.state.thread_state import ThreadState, thread_state
from runwire.runs import lifecycle
from runwire.runs.transaction import Transaction
from runwire.store import approvals, checkpoints, runs
from runwire.store.rows import Approval, CheckpointRef, Run, Thread
from runwire.store.webhooks import Callback
from runwire_protocol import ENDED, Refusal, commands
from runwire_protocol.results import Updated

WaitAt = Callable[[ThreadState, StartPoint, Sequence[Approval]], Awaitable[list[NewApproval]]]
"""From the edited state, the old head and the approvals that were open, to those to ask instead."""


async def update_state(
    server: Server,
    user: User,
    command: commands.UpdateState,
    *,
    wait_at: WaitAt | None = None,
    options: Options | None = None,
    callback: Callback | None = None,
) -> Updated:
    """A waiting run loses its open approvals and goes on, unless `wait_at` gives it new ones.

    It goes on with `options` laid over its own, and `callback` is for that leg.
    """

    def read(sql: Connection) -> tuple[StartPoint, list[Approval]]:
        head = read_head(sql, user, command.thread_id, command.checkpoint_id)
        permissions.own(user, head.thread, "thread")
        policy = server.catalog.exposure(head.thread.graph or "").policy
        permissions.require_setting_values(user, policy, "Changing state")
        queue = runs.queue(sql, head.thread.id)
        require_room(queue, WAITING)
        return head, open_approvals_of(sql, queue)

    head, open_approvals = await server.database.read(read)
    await server.require_usable_id(command.thread_id)
    steers = command.as_node is not None or bool(command.ns)
    values = await checked_update(
        server, user, head.thread, command.values, "values", steers=steers
    )
    if command.expected_checkpoint_id not in (None, head.checkpoint_id):
        raise _moved()
    if command.checkpoint_id not in (None, head.checkpoint_id):
        return await _on_a_branch(server, user, command, head)

    runner = user
    headers = REQUEST_HEADERS.get(None)
    if open_approvals:
        # The edit lets the waiting run go on, which is the `create_run` handler's to allow.
        proposed = ProposedRun(command={"update": command.values})
        runner, _ = await for_run(server, user, head.thread.id, proposed)
        permissions.own(runner, head.thread, "thread")
    served = server.catalog.get(head.thread.graph)
    new_approvals: list[NewApproval] = []
    async with thread_state(
        served, head.thread.id, head.checkpoint_id, head.request, "threads.update"
    ) as state:
        checkpoint_id = await state.update(values, "values", command.as_node, command.ns)
        if wait_at and open_approvals:
            new_approvals = await wait_at(state, head, open_approvals)

    def record(transaction: Transaction) -> None:
        thread = permissions.own(user, transaction.thread(head.thread.id), "thread")
        require_room(transaction.queue(thread), WAITING)
        run = _unmoved_head_run(transaction, thread, head)
        (run or thread).checkpoint_id = state.branch_head.head
        thread.graph = served.name
        thread.updated_at = transaction.now
        saved = state.branch_head.saved
        refs = [CheckpointRef(thread.id, each, thread.head_run_id) for each in saved]
        checkpoints.add(transaction.sql, refs)
        record_contributor(thread, user)
        if run is None or run.status != "waiting":
            return
        if server.auth or options:
            request = runs.request(transaction.sql, run)
            its_approvals = transaction.approvals(run)
            request = with_options(request, options or {}, served, user, run, its_approvals)
            if server.auth:
                request = taken_over(request, runner, headers, its_approvals)
            runs.save_request(transaction.sql, run, request)
        withdrawn = [each for each in transaction.approvals(run) if each.decision is None]
        lifecycle.withdraw(transaction, run)
        show_update(transaction, run, values)
        for approval in new_approvals:
            lifecycle.ask(transaction, run, approval)
        lifecycle.proceed(transaction, run)
        if callback:
            lifecycle.call_back(transaction, run, {**callback, "approval_id": withdrawn[0].id})

    await server.journal.change(record)
    return Updated(checkpoint_id=checkpoint_id)


def open_approvals_of(sql: Connection, queue: Sequence[Run]) -> list[Approval]:
    return [each for run in queue for each in approvals.of_run(sql, run) if not each.decision]


async def _on_a_branch(
    server: Server, user: User, command: commands.UpdateState, head: StartPoint
) -> Updated:
    """Branch as `replay` does, with a run that ends at once and so executes nothing."""
    if command.ns:
        raise Refusal("invalid", "ns: a subgraph can be edited only at the thread's head.")
    replay = commands.Replay(
        thread_id=head.thread.id,
        checkpoint_id=str(command.checkpoint_id),
        update=command.values or {},
        as_node=command.as_node,
    )
    plan = await plan_replay(server, user, replay, field="values", executes=False)
    superseded: list[Run] = []

    def recheck(transaction: Transaction, thread: Thread) -> None:
        nonlocal superseded
        _unmoved_head_run(transaction, thread, head)
        superseded = transaction.queue(thread)

    await create_run(server, user, replay, replace(plan, recheck=recheck))
    # The caller's next command would find the thread busy until these are repaired.
    for run in superseded:
        await until(server.source, run.id, ENDED)
    assert plan.placement is not None
    return Updated(checkpoint_id=str(plan.placement.checkpoint_id))


def _unmoved_head_run(transaction: Transaction, thread: Thread, head: StartPoint) -> Run | None:
    """Lock the thread's head run, if it has one. Refuse if the head has moved since the edit."""
    run = transaction.run(thread.head_run_id, thread.id) if thread.head_run_id else None
    if (run or thread).checkpoint_id != head.checkpoint_id:
        raise _moved()
    return run


def _moved() -> Refusal:
    return Refusal("conflict", "The thread has moved on from the checkpoint that was expected.")
