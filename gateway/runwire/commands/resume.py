"""`resume`: deciding approvals, once. `graphs/approvals/questions.py` gives a graph the answer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.commands.create_run import REQUEST_HEADERS
from runwire.commands.run_options import Options, with_options
from runwire.commands.sharing import record_contributor, taken_over
from runwire.commands.start_point import read_head
from runwire.commands.updates import checked_update, show_update
from runwire.commands.uploads import attach
from runwire.graphs.approvals import card_texts
from runwire.graphs.loading import inputs
from runwire.graphs.state.thread_state import thread_state
from runwire.json_values import digest
from runwire.runs import answers, lifecycle
from runwire.runs.transaction import Transaction
from runwire.store import approvals, runs
from runwire.store.rows import Answer, Approval, Run
from runwire.store.webhooks import Callback
from runwire.tracing.tracer import tracer
from runwire_protocol import Refusal, commands
from runwire_protocol.results import Recorded


async def resume(
    server: Server,
    user: User,
    command: commands.Resume,
    options: Options | None = None,
    *,
    once: bool = False,
    goto: Sequence[tuple[str, Any]] = (),
    callback: Callback | None = None,
) -> Recorded:
    """With `once`, even the same person's same answer is refused if it is already recorded.

    `goto` has nodes to run beside those that asked, each with its input or None. `callback` is for
    the leg that the answers begin.
    """

    def find(sql: Connection) -> Approval:
        named = [
            permissions.visible_approval(user, approvals.get(sql, id_)) for id_ in command.answers
        ]
        if len({approval.run_id for approval in named}) > 1:
            raise Refusal("invalid", "answers: they must all belong to one run.")
        policy = server.catalog.exposure(named[0].graph).policy
        for approval in named:
            permissions.require_decider(user, approval, policy)
        return named[0]

    first = await server.database.read(find)
    if first.decision is None and not server.database.shared:
        server.catalog.get(first.graph)  # Refuses if it is not served, as no other server can.
    update = None
    if command.update or goto:
        update = await _checked_update(server, user, first, command.update, goto)
    headers = REQUEST_HEADERS.get(None)
    tracer().note(run_id=first.run_id)
    trace = tracer().carrier()

    def update_request(transaction: Transaction, run: Run, decided: list[Approval]) -> None:
        # A reviewer who only decides guarded approvals does not become the run's user.
        only_reviews = all(approval.required_scope for approval in decided)
        acts_on_run = update or goto or not only_reviews
        changes_hands = acts_on_run and (server.auth or headers is not None)
        if not (options or changes_hands):
            return
        request = runs.request(transaction.sql, run)
        its_approvals = transaction.approvals(run)
        if options:
            served = server.catalog.get(run.graph)
            changed = with_options(request, options, served, user, run, its_approvals)
            changes_hands = changes_hands or changed is not request
            request = changed
        if changes_hands:
            request = taken_over(request, user, headers, its_approvals)
            record_contributor(transaction.thread_of(run), user)
        runs.save_request(transaction.sql, run, request)

    def decide(transaction: Transaction) -> Recorded:
        # The run's lock makes this the only decision on any server, and orders it against a cancel.
        run = transaction.run(first.run_id, first.thread_id)
        if run is None or run.deleted:
            raise Refusal("not_found", "There is no such approval.")
        named = [
            approval for approval in transaction.approvals(run) if approval.id in command.answers
        ]
        sent = {each.id: _answer(command.answers[each.id], command.update) for each in named}
        for approval in named:
            repeat = None if once else sent[approval.id]
            _require_open_or_repeat(approval, repeat, command.answer_id, user, transaction.now)
        fresh = [approval for approval in named if approval.decision is None]
        policy = server.catalog.exposure(run.graph).policy
        thread = transaction.thread_of(run)
        for approval in fresh:  # Again, since only the lock fixes who has contributed.
            permissions.require_decider(user, approval, policy, thread.contributors or ())
        none_is_repeat = len(fresh) == len(named)
        if update and none_is_repeat:
            sent[fresh[0].id]["update"] = update
        if goto and none_is_repeat:
            sent[fresh[0].id]["goto"] = [*goto]
        for approval in fresh:
            if trace:
                sent[approval.id]["trace"] = trace
            _record_answer(
                server, transaction, run, approval, sent[approval.id], command.answer_id, user
            )
        if fresh:
            update_request(transaction, run, fresh)
            lifecycle.proceed(transaction, run)
        if callback:
            lifecycle.call_back(transaction, run, callback)
        return Recorded(run_id=run.id)

    return await server.journal.change(decide)


async def _checked_update(
    server: Server,
    user: User,
    approval: Approval,
    update: dict[str, Any] | None,
    goto: Sequence[tuple[str, Any]],
) -> dict[str, Any] | None:
    permissions.require_owner(user, approval, "thread")
    head = await server.database.read(partial(read_head, user=user, thread_id=approval.thread_id))
    if approval.graph != head.thread.graph:  # It would be checked by the wrong graph's policy.
        raise Refusal(
            "conflict", "This run is of another graph than its thread's, and takes only answers."
        )
    checked = await checked_update(server, user, head.thread, update, steers=bool(goto))
    served = server.catalog.get(approval.graph)
    inputs.check_nodes(served, "goto", [node for node, _ in goto])
    if checked and approval.decision is None:
        async with thread_state(served, head.thread.id, head.checkpoint_id, head.request) as state:
            await state.check_answers_update(checked)
    return checked


def digest_of_answer(value: Any, update: dict[str, Any] | None) -> str:
    return digest([value, update])


def _answer(value: Any, update: dict[str, Any] | None) -> Answer:
    return Answer(value=value, digest=digest_of_answer(value, update))


def _require_open_or_repeat(
    approval: Approval, answer: Answer | None, answer_id: str | None, user: User, now: float
) -> None:
    """Refuse an answer that is too late, unless it is the very one that is already recorded."""
    decision = approval.decision
    if decision is None:
        if lifecycle.is_overdue(approval, now):
            raise _expired()
        return
    if decision["outcome"] == "expired":
        raise _expired()
    same_person = decision.get("by") == user.identity
    same_answer = answer and approval.answer and approval.answer["digest"] == answer["digest"]
    same_sending = answer_id in (None, decision.get("answer_id"))
    if not (same_person and same_answer and same_sending):
        raise Refusal("already_decided", f"This approval was already {decision['outcome']}.")


def _expired() -> Refusal:
    return Refusal("approval_expired", "This approval has expired.")


def _record_answer(
    server: Server,
    transaction: Transaction,
    run: Run,
    approval: Approval,
    answer: Answer,
    answer_id: str | None,
    user: User,
) -> None:
    """Check the answer, log the decision, and leave the answer for the run's next leg."""
    value = answer["value"]
    since = transaction.thread_of(run).created_at
    in_thread = partial(approvals.of_thread, transaction.sql, run.thread_id, since)
    verdicts = answers.check(answers.with_known_schemas(approval, in_thread), value)
    value = attach(server, user, transaction, transaction.thread_of(run), value)
    answer["value"] = answers.as_delivered(approval, value)
    policy = server.catalog.exposure(run.graph).policy
    more = {
        "verdicts": verdicts,
        "answer_id": answer_id,
        **card_texts.after_answer(policy, approval, answer["value"], verdicts),
    }
    known = {key: each for key, each in more.items() if each}
    lifecycle.decide(transaction, run, approval, "answered", **known, value=value, by=user.identity)
    answer["after"] = run.seq
    approval.answer = answer
    approval.delivery = "inbox"
    show_update(transaction, run, answer.get("update"))
