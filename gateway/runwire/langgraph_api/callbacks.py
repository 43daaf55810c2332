"""A run's own `webhook`: asking for it, and what its receiver gets.

The body is read from the thread at each attempt, so the queue holds no copy of a conversation.
"""

from functools import partial
from typing import Any

from sqlalchemy import Connection

from runwire.commands.context import Server
from runwire.graphs.state.thread_state import thread_state
from runwire.json_values import exact
from runwire.langgraph_api import models
from runwire.langgraph_api.api_runs import ApiRun
from runwire.langgraph_api.streams.modes import failure
from runwire.runs import lifecycle
from runwire.runs.transaction import Transaction
from runwire.store import approvals, runs, snapshots, webhooks
from runwire.store.rows import Approval
from runwire.store.webhooks import Callback, Webhook

_KWARGS = {"context", "stream_mode", "interrupt_before", "interrupt_after"}


def asked_for(server: Server, body: models.NewRun) -> Callback | None:
    """The request's `webhook`, or a refusal. `kwargs` has only what this same caller sent."""
    if not body.webhook:
        return None
    receiver = server.webhooks.receivers.of_callback(body.webhook)
    config = {**body.config.settings, "configurable": body.config.configurable}
    kwargs = {**body.model_dump(include=_KWARGS), "config": config}
    return Callback(url=body.webhook, receiver=receiver, kwargs=exact(kwargs), approval_id=None)


def after(opener: Approval | None, callback: Callback | None) -> Callback | None:
    """The same, for the leg that this approval's decision begins."""
    return {**callback, "approval_id": opener.id} if callback and opener else callback


async def add(server: Server, api_run: ApiRun, asked: Callback | None) -> None:
    """For a request that changes nothing else, since its leg had already begun or paused."""
    callback = after(api_run.opener, asked)
    if callback is None:
        return

    def add_to_run(transaction: Transaction) -> None:
        run = transaction.run(api_run.run.id, api_run.run.thread_id)
        if run and not run.deleted:
            lifecycle.call_back(transaction, run, callback)

    await server.journal.change(add_to_run)


async def keep_bodies(server: Server, thread_id: str) -> None:
    """Call this before deleting a thread that was made for one run, or its webhook goes too."""
    if not server.webhooks.receivers.hosts:
        return
    database = server.database
    for webhook in await database.read(partial(webhooks.queued_callbacks, thread_id=thread_id)):
        if body := await _from_thread(server, webhook):
            await database.write(partial(webhooks.keep_body, webhook_id=webhook.id, body=body))


async def describe(server: Server, webhook: Webhook) -> dict[str, Any] | None:
    kept = partial(webhooks.kept_body, webhook_id=webhook.id)
    return await _from_thread(server, webhook) or await server.database.read(kept)


async def _from_thread(server: Server, webhook: Webhook) -> dict[str, Any] | None:
    """None if the run is deleted, also if that begins while its state is being read."""
    read = partial(server.database.read, partial(_api_run, webhook))
    api_run = await read()
    if api_run is None:
        return None
    assert webhook.callback
    run = api_run.run
    body = {
        **api_run.describe(),
        "kwargs": webhook.callback["kwargs"],
        "run_started_at": api_run.opened_at,
        "run_ended_at": webhook.facts["at"],
        "values": {},
    }
    if checkpoint_id := webhook.facts["checkpoint_id"]:
        served = server.catalog.get(run.graph)
        async with thread_state(served, run.thread_id, checkpoint_id, api_run.request) as state:
            body["values"] = exact((await state.read()).values)
    if api_run.status == "error":
        body["error"] = failure({**(await snapshots.of_run(server.database, run))["error"]})
    return body if await read() else None


def _api_run(webhook: Webhook, sql: Connection) -> ApiRun | None:
    assert webhook.callback
    run = runs.get(sql, webhook.run_id)
    if run is None or run.deleted:
        return None
    its_approvals = approvals.of_run(sql, run)
    opener_id = webhook.callback["approval_id"]
    opener = next((each for each in its_approvals if each.id == opener_id), None)
    return ApiRun(run, runs.request(sql, run), its_approvals, opener)
