"""The one way to start a run: build a `Plan`, and give it to `create_run`.

`start`, `retry`, `fork`, `replay`, `update_state` on a branch and the LangGraph API differ only in
their plans. A fork, for example, is a turn's own request again, in that turn's place:

    plan = Plan(turn.thread_id, request, in_place_of(turn), supersedes={"waiting"})
    await create_run(server, user, command, plan)

All that must hold under the thread's lock is checked here: who owns the thread, whether it is busy,
how many runs its owner has, and how many tokens the caller has spent.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from runwire.access import permissions
from runwire.access.callers import as_caller
from runwire.access.identity import LocalUser, User
from runwire.commands.context import Server
from runwire.commands.repeats import digest_of, once
from runwire.commands.sharing import amended, record_contributor
from runwire.commands.start_point import Placement, in_place_of, turn_to_undo
from runwire.commands.updates import show_update
from runwire.commands.uploads import attach
from runwire.commands.usage import require_tokens_left
from runwire.graphs.loading import inputs
from runwire.long_work import give_way
from runwire.runs import lifecycle, queues
from runwire.runs.draft import NeedsTransaction
from runwire.runs.transaction import Transaction
from runwire.store import checkpoints
from runwire.store.rows import CheckpointRef, Request, Run, Thread
from runwire.store.webhooks import Callback
from runwire.tracing.tracer import tracer
from runwire_protocol import Refusal, RunStatus, commands, events
from runwire_protocol.results import Started
from runwire_protocol.snapshot import MessageItem

Starting = commands.Start | commands.Retry | commands.Fork | commands.Replay

REQUEST_HEADERS: ContextVar[dict[str, str]] = ContextVar("request_headers")
"""Those of the request or socket in hand that the project's `configurable_headers` asks for."""

FROM_INSIDE: ContextVar[bool] = ContextVar("from_inside", default=False)
"""Whether the project's own code sent the request. It has no other server to turn to in a drain."""

_CARRIED_FIELDS = {"message_id", "node", "role", "text", "blocks", "ns", "finish_reason"}


@dataclass(frozen=True)
class Plan:
    """A run that is ready to be created."""

    thread_id: str
    request: Request
    placement: Placement | None = None

    graph: str | None = None
    """If given, the thread must be this graph's or new. It gets a title too, if it has none."""
    thread_is_new: bool = False
    """Whether this transaction made the thread, which saves looking for its runs."""
    supersedes: Collection[RunStatus] = ()
    """Unfinished runs with these statuses do not make the thread busy. They are cancelled."""
    if_busy: commands.IfBusy = "reject"
    minds_scheduled_runs: bool = False
    """Whether `reject` finds the thread busy for a run that its transcript does not show."""
    delay: float = 0
    """Seconds before it joins its thread's queue. It then has no `placement`."""
    may_be_aside: bool = False
    """Whether, in another graph's thread, it runs beside the conversation and is not refused."""
    recheck: Callable[[Transaction, Thread], None] | None = None
    """Called under the thread's lock, to refuse if what the plan relies on has changed."""

    origin: str | None = None
    """The earlier checkpoint that it goes back to, which may have been pruned."""
    new_checkpoint_ids: Sequence[str] = ()
    """Those that were written to prepare for the run, and belong to it."""
    carried: Sequence[MessageItem] = ()
    """Messages of the turn that it does again, with which its transcript opens."""
    update: dict[str, Any] | None = None
    """A change of state that is already in those checkpoints. Its messages are shown."""
    executes: bool = True
    """If not, the run only marks a branch, and is completed at once."""
    callback: Callback | None = None
    """The run's own `webhook`."""


async def create_run(
    server: Server, user: User, command: Starting, plan: Plan | Callable[[Transaction], Plan]
) -> Started:
    """Create the run that `command` asks for, or return it if this is a repeat.

    A plan that can be built only under the thread's lock is given as a function.
    """
    run_id = command.run_id or str(uuid4())
    await server.quotas.pace_start(user)
    await give_way()
    digest = digest_of(command)
    await give_way()
    thread_id = plan.thread_id if isinstance(plan, Plan) else getattr(command, "thread_id", None)
    headers = REQUEST_HEADERS.get(None)
    tracer().note(run_id=run_id)
    trace = tracer().carrier()

    def admit(transaction: Transaction) -> Started:
        ready = plan if isinstance(plan, Plan) else plan(transaction)
        thread = permissions.own(user, transaction.thread(ready.thread_id), "thread")
        aside = ready.may_be_aside and thread.graph not in (None, ready.graph)
        if ready.graph is not None and not aside:
            thread.graph = server.graph_of(thread, ready.graph).name
            thread.assistant_id = ready.request.get("assistant_id")
            thread.title = thread.title or lifecycle.title(ready.request)
        _deal_with_delayed(transaction, user, thread, ready)
        queue = _runs_ahead(transaction, thread, ready)
        placement = _make_way(transaction, user, thread, queue, ready)
        require_under_limit(server, user, transaction, thread)
        if ready.executes:
            require_tokens_left(server, user, transaction)

        run = _new_run(transaction, thread, run_id, digest, placement)
        run.due_at = transaction.now + ready.delay if ready.delay else None
        if aside:
            run.graph = str(ready.graph)
            run.aside = True
            require_same_cipher(transaction, thread, run.graph)
        request = amended({**ready.request, "caller": as_caller(user)}, user, headers)
        request.pop("trace", None)  # That of the run which this one does again.
        if trace:
            request["trace"] = trace
        if ready.delay:
            request["delayed_for"] = thread.owner
        if "input" in request:
            request["input"] = attach(server, user, transaction, thread, request["input"])
        record_contributor(thread, user)
        is_first = all(ahead.ended_at is not None for ahead in queue)
        for ahead in queue:
            ahead.has_next = True
        lifecycle.admit(transaction, thread, run, request, first=is_first)
        _record_preparation(transaction, run, ready)
        if ready.callback:
            lifecycle.call_back(transaction, run, ready.callback)
        if not ready.executes:
            _complete_at_once(transaction, run, ready)
        return Started(run_id=run.id, thread_id=run.thread_id)

    async def attempt() -> Started:
        only_marks_branch = isinstance(plan, Plan) and not plan.executes
        if not only_marks_branch:
            require_not_draining(server)
        with suppress(NeedsTransaction):
            return await server.starter.start(thread_id, admit)
        return await queues.change(server.journal, admit)

    return await once(server, user, command, run_id, attempt)


def require_not_draining(server: Server) -> None:
    if server.draining and not FROM_INSIDE.get():
        raise Refusal("unavailable", "This server is shutting down. Try again.")


def require_room(
    queue: Sequence[Run], supersedes: Collection[RunStatus], if_busy: commands.IfBusy = "reject"
) -> None:
    """Refuse a busy thread for a run whose place is already fixed, since that one cannot queue."""
    if _is_busy(queue, supersedes) and if_busy in ("reject", "enqueue"):
        raise Refusal("thread_busy", "This thread has a run under way. Wait for it, or cancel it.")


def supersede(transaction: Transaction, user: User, queue: Sequence[Run]) -> None:
    queues.cancel_all(transaction, queue, events.Cancelled(reason="superseded", by=user.identity))


def _is_busy(queue: Sequence[Run], supersedes: Collection[RunStatus]) -> bool:
    return any(run.status not in supersedes for run in queue)


def _deal_with_delayed(transaction: Transaction, user: User, thread: Thread, plan: Plan) -> None:
    if plan.if_busy in ("interrupt", "rollback"):
        supersede(transaction, user, transaction.delayed(thread))
    elif plan.if_busy == "reject" and plan.minds_scheduled_runs and transaction.delayed(thread):
        raise Refusal("thread_busy", "This thread has a delayed run. Wait for it, or cancel it.")


def _runs_ahead(transaction: Transaction, thread: Thread, plan: Plan) -> list[Run]:
    """The thread's queue, or only its front if that shows that none of it will be cancelled."""
    front = [] if plan.thread_is_new else transaction.front(thread.id)
    leaves_them = plan.if_busy in ("enqueue", "reject") and _is_busy(front, plan.supersedes)
    return front if leaves_them or not front else transaction.queue(thread)


def _make_way(
    transaction: Transaction, user: User, thread: Thread, queue: list[Run], plan: Plan
) -> Placement | None:
    """Deal with the thread's unfinished runs as the plan says, and return the new run's place."""
    if plan.placement:
        require_room(queue, plan.supersedes, plan.if_busy)
    checkpoints.require_kept(transaction.sql, thread.id, plan.origin)
    if plan.recheck:
        plan.recheck(transaction, thread)
    if plan.placement or not _is_busy(queue, plan.supersedes):
        supersede(transaction, user, [] if plan.delay else queue)
        return plan.placement
    if plan.if_busy == "enqueue":
        return None
    if plan.if_busy == "reject":
        if not plan.minds_scheduled_runs and _only_other_graphs_work(transaction, thread, queue):
            return None
        raise Refusal("thread_busy", f"This thread has an unfinished run, {queue[0].id}.")
    # A run that an earlier message has already stopped keeps the place which that message gave it.
    turns = [run for run in queue if not run.aside] or queue
    stopped = next((run for run in turns if run.status != "cancelling"), turns[0])
    supersede(transaction, user, queue)
    if plan.if_busy != "rollback" or not stopped.placed or stopped.aside:
        return None
    turn = turn_to_undo(transaction.sql, stopped)
    if plan.delay or plan.may_be_aside:  # Such a run takes its place only when it begins.
        thread.head_run_id = turn.parent_run_id
        return None
    return in_place_of(turn)


def _only_other_graphs_work(transaction: Transaction, thread: Thread, front: list[Run]) -> bool:
    """A person can neither see nor stop such runs, so their turn waits and is not refused."""
    return front[0].aside and all(
        run.aside and run.status != "waiting" for run in transaction.queue(thread)
    )


def require_under_limit(
    server: Server, user: User, transaction: Transaction, thread: Thread
) -> None:
    if isinstance(user, LocalUser):
        return
    limit = server.settings.max_unfinished_runs
    if not transaction.has_room(thread.owner, limit):
        raise Refusal("limit_exceeded", f"You have {limit} unfinished runs, which is the most.")


def _new_run(
    transaction: Transaction, thread: Thread, run_id: str, digest: str, placement: Placement | None
) -> Run:
    assert thread.graph is not None
    run = Run(
        key=0,
        id=run_id,
        thread_id=thread.id,
        owner=thread.owner,
        graph=thread.graph,
        digest=digest,
        turn_run_id=run_id,
        created_at=transaction.now,
        updated_at=transaction.now,
    )
    if placement:
        run.placed = True
        run.parent_run_id = placement.parent_run_id
        run.turn_run_id = placement.turn_run_id or run_id
        run.base_checkpoint_id = run.checkpoint_id = placement.checkpoint_id
    return run


def require_same_cipher(transaction: Transaction, thread: Thread, graph: str) -> None:
    """Refuse a graph that could not run in this thread, since a thread has one key."""
    key_of = transaction.keyring.ids_by_graph.get
    if thread.graph and key_of(graph) != key_of(thread.graph):
        raise Refusal(
            "conflict", f"This thread's graph {thread.graph!r} has another cipher than {graph!r}."
        )


def _record_preparation(transaction: Transaction, run: Run, plan: Plan) -> None:
    if plan.new_checkpoint_ids:
        refs = [CheckpointRef(run.thread_id, each, run.id) for each in plan.new_checkpoint_ids]
        checkpoints.add(transaction.sql, refs)
    for message in plan.carried:
        fields = {key: value for key, value in message.items() if key in _CARRIED_FIELDS}
        transaction.log(run, "message", fields)
    show_update(transaction, run, plan.update)


def _complete_at_once(transaction: Transaction, run: Run, plan: Plan) -> None:
    parent = {"parent_run_id": run.parent_run_id} if run.parent_run_id else {}
    transaction.move(run, "running", **parent)
    shown = [*plan.carried, *inputs.transcript_messages(plan.update)]
    replies = [message["text"] for message in shown if message["role"] == "assistant"]
    done = {
        "ok": True,
        "thread_id": run.thread_id,
        "answer": replies[-1] if replies else "",
        "checkpoint_id": run.checkpoint_id,
    }
    lifecycle.end(transaction, run, "done", done)
