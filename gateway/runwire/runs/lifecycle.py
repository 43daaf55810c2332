"""The steps of a run's life. Each is part of a `Transaction`, and keeps these true:

- only the oldest run in a thread's queue has a leg, and it has one unless it is waiting;
- a delayed run is in no queue, and joins its thread's only when that is empty;
- `run.lease` is set exactly while a server holds that leg;
- an ended run has no open approval.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

from runwire.graphs.approvals.approval_cards import NewApproval
from runwire.graphs.execution.runner import ClaimedLeg
from runwire.graphs.loading import inputs
from runwire.runs.transaction import Transaction
from runwire.store import legs, log, runs, tool_executions
from runwire.store.rows import Approval, Leg, Request, Run, Thread
from runwire.store.webhooks import Callback
from runwire.webhooks.queue import add_callback, queue_callbacks
from runwire_protocol import Refusal, events

_TITLE_CHARS = 80

_OF_THE_ANSWER = ("by", "value", "verdicts", "answer_id")


def admit(
    transaction: Transaction, thread: Thread, run: Run, request: Request, *, first: bool
) -> None:
    """Create a run. `first` says that its thread has no unfinished run ahead of it."""
    if not transaction.add_run(run, request):
        raise Refusal("conflict", "This run_id was taken by a different request.")
    created: dict[str, Any] = {"thread_id": thread.id, "graph": run.graph}
    if message := inputs.said(request):
        created["message"] = message
    if request["metadata"] is not None:
        created["metadata"] = request["metadata"]
    transaction.log(run, "created", {**created, "at": transaction.at})
    thread.updated_at = transaction.now
    if run.placed:
        thread.head_run_id = run.id
    if first and not run.is_delayed:
        transaction.add_leg(Leg(run.key, transaction.now))


def join_queue(transaction: Transaction, run: Run) -> None:
    """End a run's delay. Its thread's queue must be empty, since queues are in order of key."""
    run.due_at = transaction.now  # It orders those that join behind the same key.
    run.behind_key = runs.newest_key(transaction.sql, run.thread_id)
    transaction.thread_of(run).updated_at = transaction.now
    transaction.add_leg(Leg(run.key, transaction.now))
    transaction.touch(run)


def title(request: Request) -> str:
    """The beginning of what the person said, or of the first text in the input."""
    text = _first_text(request)
    return " ".join(text[: 4 * _TITLE_CHARS].split())[:_TITLE_CHARS]


def _first_text(request: Request) -> str:
    if "message" in request:
        return request["message"]["text"]
    given = request.get("input")
    if not isinstance(given, dict):
        return ""
    return next((value for value in given.values() if isinstance(value, str)), "")


def claim(
    transaction: Transaction, leg: Leg, run: Run, thread: Thread, server_id: str, seconds: float
) -> ClaimedLeg:
    """Lease a queued leg, and give it the answers that wait in the run's inbox."""
    run = transaction.hold(run)
    thread = transaction.hold_thread(thread)
    run.lease = f"{server_id}.{secrets.token_hex(8)}"
    run.batch = 0
    transaction.lease(run, seconds)
    earlier = log.snapshot(transaction.sql, run) if run.seq > 1 else None
    if not run.placed:
        _follow_head(transaction, run, thread)
    if run.status == "queued":
        parent_is_logged = earlier is not None and "parent_run_id" in earlier
        if run.parent_run_id and not parent_is_logged:
            transaction.move(run, "running", parent_run_id=run.parent_run_id)
        else:
            transaction.move(run, "running")
    # Copies, so that the leg sees which answers were still in the inbox.
    found = [Approval(**vars(approval)) for approval in transaction.approvals(run)]
    for approval in transaction.approvals(run):
        if approval.delivery == "inbox" and run.status == "running":
            approval.delivery = "taken"
    request = transaction.request(run)
    is_retry = request.get("retry", False)
    if is_retry:
        tool_executions.hand_to_retry(transaction.sql, run)
    executions = tool_executions.of_run(transaction.sql, run) if earlier or is_retry else []
    return ClaimedLeg(
        run, leg, request, found, earlier, thread.metadata, executions, thread.has_uploads
    )


def _follow_head(transaction: Transaction, run: Run, thread: Thread) -> None:
    """Start a run that has waited in its thread's queue from where the thread now stands."""
    run.placed = True
    if run.aside:
        return
    run.parent_run_id = thread.head_run_id
    run.base_checkpoint_id = (
        transaction.checkpoint_of_head(thread) if thread.head_run_id else thread.checkpoint_id
    )
    run.checkpoint_id = run.base_checkpoint_id
    thread.head_run_id = run.id


def pause(transaction: Transaction, run: Run, due: Sequence[NewApproval]) -> None:
    """End a leg whose graph waits for approvals. Those that the run already has are kept."""
    if run.status == "cancelling":
        release(transaction, run, crashed=False)
        return
    to_ask = {each.place["question"]: each for each in due}
    for approval in transaction.approvals(run):
        is_open = approval.decision is None
        is_undelivered = is_open or approval.delivery == "inbox" or _expired(approval)
        if approval.delivery == "taken":
            approval.delivery = "spent"
        elif is_undelivered:
            still_due = to_ask.pop(approval.place["question"], None)
            if is_open and not still_due:
                decide(transaction, run, approval, "withdrawn")
    for new in to_ask.values():
        ask(transaction, run, new)
    run.lease = None
    legs.remove(transaction.sql, run)
    transaction.move(run, "waiting")
    proceed(transaction, run)


def proceed(transaction: Transaction, run: Run) -> None:
    """Let a waiting run go on if its approvals allow."""
    approvals = transaction.approvals(run)
    if run.status != "waiting":
        return
    if any(map(_expired, approvals)):
        cancel(transaction, run, events.Cancelled(reason="approval_expired"))
        return
    open_kinds = {approval.card["kind"] for approval in approvals if approval.decision is None}
    answered = any(approval.delivery == "inbox" for approval in approvals)
    has_reason_to_continue = answered or not open_kinds
    # LangGraph passes every breakpoint when it continues, so other answers wait for them.
    if has_reason_to_continue and "breakpoint" not in open_kinds:
        transaction.move(run, "queued")
        transaction.add_leg(Leg(run.key, transaction.now))


def call_back(transaction: Transaction, run: Run, callback: Callback) -> None:
    """Have a run call back when it next pauses or ends, or now if it is paused or has ended."""
    add_callback(transaction.sql, run, callback)
    transaction.queued_webhooks |= queue_callbacks(transaction.sql, run, transaction.now)


def decide(
    transaction: Transaction, run: Run, approval: Approval, outcome: events.Outcome, **more: Any
) -> None:
    decision = {"approval_id": approval.id, "outcome": outcome, **more, "at": transaction.at}
    if approval.required_scope:
        decision["required_scope"] = approval.required_scope
    approval.decision = cast(events.Decision, decision)
    transaction.log(run, "decision", decision)
    transaction.touch(run)


def withdraw(transaction: Transaction, run: Run) -> None:
    for approval in transaction.approvals(run):
        if approval.decision is None:
            decide(transaction, run, approval, "withdrawn")


def withdraw_answers(transaction: Transaction, run: Run, approval_ids: Collection[str]) -> None:
    """These were answered, but the graph did not ask the same question again."""
    for approval in transaction.approvals(run):
        if approval.id in approval_ids and approval.decision and approval.answer:
            decision: Mapping[str, Any] = approval.decision
            approval.answer = {**approval.answer, "at": decision["at"]}
            kept = {key: decision[key] for key in _OF_THE_ANSWER if key in decision}
            decide(transaction, run, approval, "withdrawn", **kept)


def expire(transaction: Transaction, run: Run) -> None:
    for approval in transaction.approvals(run):
        if approval.decision is None and is_overdue(approval, transaction.now):
            decide(transaction, run, approval, "expired")
    proceed(transaction, run)


def is_overdue(approval: Approval, now: float) -> bool:
    return approval.expires_at is not None and approval.expires_at <= now


def cancel(transaction: Transaction, run: Run, why: events.Cancelled) -> None:
    """Begin to stop a run. If it may have touched the thread's state, a leg must repair that."""
    if run.ended_at is not None or run.status == "cancelling":
        return
    if not run.placed:
        end(transaction, run, "cancelled", why)
        return
    withdraw(transaction, run)
    if run.status == "waiting":
        transaction.add_leg(Leg(run.key, transaction.now, repair=True))
    elif run.status == "queued":
        legs.save(transaction.sql, run, repair=True, queued_at=transaction.now)
    run.cancel = why
    transaction.move(run, "cancelling")


def release(transaction: Transaction, run: Run, *, crashed: bool) -> None:
    """Put a live leg back in the queue, for any server to continue."""
    leg = legs.get(transaction.sql, run)
    assert leg is not None
    repair = run.status == "cancelling"
    crashes = leg.crashes + crashed
    legs.save(transaction.sql, run, lease=None, repair=repair, crashed=crashed, crashes=crashes)
    run.lease = None
    if repair:
        transaction.touch(run)
    else:
        transaction.move(run, "queued")


def take_over(
    run_id: str, lease: str, transaction: Transaction, *, lapsed_only: bool = False
) -> bool:
    """Queue a leg again whose owner died, unless that has happened or it has renewed after all."""
    run = transaction.run(run_id)
    if run is None or run.lease != lease:
        return False
    if lapsed_only and not legs.has_lapsed(transaction.sql, run):
        return False
    release(transaction, run, crashed=True)
    return True


def end(transaction: Transaction, run: Run, event: str, data: Mapping[str, Any]) -> None:
    """End a run, and give the next in its thread's queue a leg."""
    front = transaction.front(run.thread_id)
    withdraw(transaction, run)
    run.lease = None
    legs.remove(transaction.sql, run)
    transaction.end(run, event, {**data, "usage": run.usage} if run.usage else data)
    if len(front) > 1:
        _queue_next_run(transaction, transaction.thread_of(run), front)


def _queue_next_run(transaction: Transaction, thread: Thread, front: Sequence[Run]) -> None:
    """Give the thread's oldest unfinished run a leg, unless it has one or waits for an answer."""
    unfinished = [run for run in front if run.ended_at is None] or transaction.queue(thread)
    following = next(iter(unfinished), None)
    if following is None or following.status == "waiting":
        return
    if legs.get(transaction.sql, following) is None:
        # A run with a fixed start point may have been cancelled before its turn came.
        repair = following.status == "cancelling"
        transaction.add_leg(Leg(following.key, transaction.now, repair=repair))
        transaction.touch(following)


def ask(transaction: Transaction, run: Run, new: NewApproval) -> None:
    approval_id = secrets.token_urlsafe(16)
    card = cast(events.Interrupt, {"approval_id": approval_id, **new.card})
    approval = Approval(
        key=0,
        id=approval_id,
        run_id=run.id,
        thread_id=run.thread_id,
        owner=run.owner,
        graph=run.graph,
        card=card,
        place=new.place,
        required_scope=card.get("required_scope"),
        created_at=transaction.now,
        expires_at=new.expires_at,
    )
    transaction.add_approval(run, approval)
    transaction.log(run, "interrupt", card)


def _expired(approval: Approval) -> bool:
    return approval.decision is not None and approval.decision["outcome"] == "expired"
