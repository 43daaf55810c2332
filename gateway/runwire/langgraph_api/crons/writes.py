"""Creating and changing crons."""

import time
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from runwire.access import permissions
from runwire.access.callers import as_caller
from runwire.access.grants import Edits
from runwire.access.identity import User
from runwire.commands import record_access
from runwire.commands.authorization import as_id, record_rule
from runwire.commands.context import Server
from runwire.commands.create_run import REQUEST_HEADERS, require_same_cipher
from runwire.commands.record_access import access_to
from runwire.commands.uploads import attach
from runwire.graphs.attachments import references
from runwire.json_values import exact
from runwire.langgraph_api import assistants
from runwire.langgraph_api.crons.models import CronPatch, NewCron
from runwire.langgraph_api.crons.runs import prepare
from runwire.langgraph_api.ignored_fields import Ignored
from runwire.langgraph_api.models import NewTurn
from runwire.runs.timetable import due_after
from runwire.runs.transaction import Transaction
from runwire.schedules.firing import Prepared
from runwire.store import crons, tables
from runwire.store.rows import Cron
from runwire.uploads.attaching import may_name_uploads
from runwire_protocol import Refusal

_TIMING = {"schedule", "timezone", "end_time", "enabled"}


async def create(
    server: Server, user: User, thread_id: str | None, body: NewCron, ignored: Ignored
) -> Cron:
    assistant = await assistants.find(server, user, body.assistant_id)
    now = time.time()
    cron = Cron(
        id=str(uuid4()),
        owner=user.identity,
        graph=assistant.graph,
        assistant_id=assistant.id,
        thread_id=thread_id,
        schedule=body.schedule,
        timezone=None,
        end_time=None,
        enabled=True,
        keeps_threads=False,
        metadata={},
        payload={},
        caller=as_caller(user),
        headers=REQUEST_HEADERS.get(None),
        created_at=now,
        updated_at=now,
    )
    value = _value(cron, body) | {"user_id": user.identity}
    await record_rule(server, user, "crons", "create", value)
    cron = _patched(cron, body, value)
    cron.due_at = due_after(cron, now)
    ready = await prepare(server, user, cron, ignored)

    def add(transaction: Transaction) -> None:
        _tie_to_thread(server, transaction, cron, ready)
        limit = server.settings.max_crons
        record_access.require_room(transaction.sql, tables.crons, user, "cron", limit)
        crons.add(transaction.sql, cron)

    await server.journal.change(add)
    server.rescheduled.set()
    return cron


async def update(
    server: Server, user: User, cron_id: str, body: CronPatch, ignored: Ignored
) -> Cron:
    """Whoever changes what a cron runs becomes its user. Changing only its times needs no check."""
    value = _value(None, body)
    access = await access_to(server, user, "cron", as_id(cron_id), "update", value)
    old = access.require(await server.database.read(partial(crons.get, cron_id=cron_id)))
    server.database.keyring.require(old.key_id)
    cron = replace(_patched(old, body, value), updated_at=time.time())
    ready = None
    if _sent(body) or (cron.payload, cron.metadata) != (old.payload, old.metadata):
        cron = replace(cron, caller=as_caller(user), headers=REQUEST_HEADERS.get(None))
        ready = await prepare(server, user, cron, ignored)

    def save(transaction: Transaction) -> None:
        if ready:
            _tie_to_thread(server, transaction, cron, ready)
        stored = access.require(crons.get(transaction.sql, cron_id, lock=True))
        if (stored.updated_at, stored.graph) != (old.updated_at, old.graph):
            raise Refusal("conflict", "This cron has been changed meanwhile. Try again.")
        same_times = all(getattr(cron, name) == getattr(old, name) for name in _TIMING)
        cron.due_at = stored.due_at if same_times else due_after(cron, time.time())
        crons.save(transaction.sql, cron)

    await server.journal.change(save)
    server.rescheduled.set()
    return cron


def _tie_to_thread(server: Server, transaction: Transaction, cron: Cron, ready: Prepared) -> None:
    """Lock the cron's thread, so that its deletion finds the cron. It also keeps the uploads."""
    given = ready.request["input"]
    if cron.thread_id:
        thread = permissions.own(ready.user, transaction.thread(cron.thread_id), "thread")
        require_same_cipher(transaction, thread, cron.graph)
        attach(server, ready.user, transaction, thread, given, cron.graph)
    elif may_name_uploads(given) and references.ids_within(given):
        raise Refusal("invalid", "input: uploads go with a thread, so this cron needs one.")


def _sent(body: CronPatch) -> dict[str, Any]:
    """What a request says of the cron's runs."""
    return body.model_dump(include=set(NewTurn.model_fields), exclude_unset=True)


def _value(new: Cron | None, body: CronPatch) -> dict[str, Any]:
    """The SDK's `CronsCreate` or `CronsUpdate`. Handlers stamp metadata in either of two places."""
    payload = {"metadata": {}, **_sent(body)}
    value = {"payload": payload, "schedule": body.schedule, "metadata": deepcopy(body.metadata)}
    if new is None:
        return value
    payload["assistant_id"] = new.assistant_id
    thread_id = new.thread_id and as_id(new.thread_id)
    return {**value, "cron_id": as_id(new.id), "thread_id": thread_id, "end_time": body.end_time}


def _patched(cron: Cron, body: CronPatch, value: dict[str, Any]) -> Cron:
    """With a request's changes as its handler left them. Metadata is merged."""
    payload = exact(value["payload"])
    payload.pop("assistant_id", None)
    stamps = Edits.between(body.metadata, value["metadata"])
    metadata = stamps.applied_to(payload.pop("metadata", None)) or {}
    timing = {name: getattr(body, name) for name in _TIMING & body.model_fields_set}
    if timing.get("end_time"):
        timing["end_time"] = timing["end_time"].timestamp()
    cron = replace(
        cron, payload=cron.payload | payload, metadata=cron.metadata | metadata, **timing
    )
    if "on_run_completed" in body.model_fields_set:
        cron.keeps_threads = body.on_run_completed == "keep"
    record_access.require_within_limits("cron", cron.metadata, cron.payload)
    return cron
