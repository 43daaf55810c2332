"""Letting a delayed run join its thread's queue, given what has changed since it was asked for."""

import structlog

from runwire.access import input_rules
from runwire.access.callers import as_caller, as_user
from runwire.access.identity import LOCAL, User
from runwire.commands.authorization import as_admitted
from runwire.commands.context import Server
from runwire.commands.usage import require_tokens_left
from runwire.graphs.loading import inputs
from runwire.runs import lifecycle
from runwire.runs.transaction import Transaction
from runwire.store import runs
from runwire.store.rows import Request, Run
from runwire_protocol import Refusal, events

log = structlog.get_logger()

_DAY = 24 * 3600


def end_delay(server: Server, run_id: str, transaction: Transaction) -> None:
    run = transaction.run(run_id)
    if run is None or not run.is_delayed or transaction.front(run.thread_id):
        return
    request = transaction.request(run)
    was_handed_over = request.get("delayed_for") == LOCAL.identity != run.owner
    if was_handed_over:
        try:
            request = _as_its_owners(server, run, request)
        except Refusal as refusal:
            log.warning("delayed_run_refused", run_id=run.id, cause=refusal.message)
            lifecycle.cancel(transaction, run, events.Cancelled(reason="requested"))
            return
        runs.save_request(transaction.sql, run, request)
    try:
        require_tokens_left(server, as_user(request["caller"]), transaction)
    except Refusal:
        run.due_at = (transaction.now // _DAY + 1) * _DAY  # When the daily limit resets.
        transaction.touch(run)
        log.info("delayed_run_put_off", run_id=run.id, thread_id=run.thread_id)
    else:
        lifecycle.join_queue(transaction, run)


def _as_its_owners(server: Server, run: Run, request: Request) -> Request:
    """Refuse one that could lead round a guard, since its owner has chosen the state before it."""
    owner = as_admitted(server, User(run.owner))
    served = server.catalog.get(run.graph)
    if served.policy.required_scopes:
        input_rules.check_context(owner, request["context"] or {}, served.policy)
        inputs.require_permitted(served, owner, request["input"])
    request = {**request, "caller": as_caller(owner)}
    request.pop("headers", None)
    return request
