"""Writing assistants. Each change makes a version, and any version can be made the current one.

An assistant may hold only what its writer could send with a run. A run checks it again, for its own
caller, so sharing an assistant lends nobody its writer's rights.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection

from runwire.access import input_rules
from runwire.access.identity import User
from runwire.commands import record_access
from runwire.commands.authorization import as_id, for_thread
from runwire.commands.context import Server
from runwire.commands.delete_thread import delete_thread
from runwire.commands.record_access import Access, access_to
from runwire.json_values import exact
from runwire.langgraph_api.assistant_models import AssistantPatch, NewAssistant
from runwire.langgraph_api.assistants import graph_named, served_as
from runwire.store import assistants, crons, tables
from runwire.store.batches import in_batches
from runwire.store.keyring import keyring_of
from runwire.store.rows import Assistant
from runwire_protocol import Refusal, commands

_FOR_HANDLERS = {"graph_id", "config", "context", "metadata", "called"}


async def create(server: Server, user: User, body: NewAssistant) -> Assistant:
    assistant_id = body.assistant_id or str(uuid4())
    value = _value(body) | {"if_exists": body.if_exists}
    access = await _access(server, user, assistant_id, "create", value)
    now = time.time()
    definition: dict[str, Any] = {"config": {}, "context": {}, "description": None}
    blank = Assistant(assistant_id, 1, user.identity, "", "Untitled", {}, definition, now, now)
    new = _patched(server, blank, _as_edited(body, value))
    _require_permitted(server, user, new)

    def add(sql: Connection) -> Assistant:
        found = assistants.get(sql, assistant_id)
        if found is None:
            limit = server.settings.max_assistants
            record_access.require_room(sql, tables.assistants, user, "assistant", limit)
            if assistants.add(sql, new):
                return new
        if body.if_exists == "raise":
            raise Refusal("conflict", "assistant_id: there is already such an assistant.")
        return access.require(found or assistants.get(sql, assistant_id))

    return await _write(server, add)


async def update(server: Server, user: User, assistant_id: str, body: AssistantPatch) -> Assistant:
    value = _value(body)
    access = await _access(server, user, assistant_id, "update", value)
    patch = _as_edited(body, value)

    def add_version(sql: Connection) -> Assistant:
        current = access.require(assistants.get(sql, assistant_id, lock=True))
        keyring_of(sql.dialect).require(current.key_id)
        changed = replace(_patched(server, current, patch), updated_at=time.time())
        _require_permitted(server, user, changed)
        assistants.add_version(sql, changed)
        return changed

    return await _with_its_crons(server, await _write(server, add_version))


async def set_latest(server: Server, user: User, assistant_id: str, number: int) -> Assistant:
    access = await _access(server, user, assistant_id, "update", {"version": number})

    def choose(sql: Connection) -> Assistant:
        current = access.require(assistants.get(sql, assistant_id, lock=True))
        version = assistants.version(sql, assistant_id, number)
        if version is None:
            raise Refusal("not_found", f"This assistant has no version {number}.")
        keyring_of(sql.dialect).require(version.key_id)
        chosen = replace(version, owner=current.owner, updated_at=time.time())
        _require_permitted(server, user, chosen)
        assistants.save(sql, chosen)
        return chosen

    return await _with_its_crons(server, await _write(server, choose))


async def delete(server: Server, user: User, assistant_id: str, *, with_threads: bool) -> None:
    """The assistant goes last, so that a request which is cut short can be sent again."""
    database = server.database
    access = await _access(server, user, assistant_id, "delete")
    access.require(await database.read(partial(assistants.get, assistant_id=assistant_id)))
    erasing = partial(crons.erase_some, assistant_id=assistant_id)
    await in_batches(partial(database.write, erasing))
    if with_threads:
        await _delete_threads(server, user, assistant_id)
    erasing = partial(assistants.erase_some, assistant_id=assistant_id)
    await in_batches(partial(database.write, erasing))
    database.erased()
    await database.flush()


async def _delete_threads(server: Server, user: User, assistant_id: str) -> None:
    """Those that the caller may delete. Others who were given the assistant keep theirs."""
    page = partial(assistants.thread_ids, assistant_id=assistant_id, limit=200)
    thread_id = ""
    while thread_ids := await server.database.read(partial(page, after=thread_id)):
        for thread_id in thread_ids:
            try:
                allowed = await for_thread(server, user, thread_id, "delete")
                await delete_thread(server, allowed, commands.DeleteThread(thread_id=thread_id))
            except Refusal as refusal:
                if refusal.code not in ("not_found", "forbidden"):
                    raise


async def _access(
    server: Server, user: User, assistant_id: str, action: str, value: dict[str, Any] | None = None
) -> Access:
    if graph_named(server, assistant_id):
        raise Refusal(
            "conflict", "A graph's own assistant is fixed. Create another from the graph."
        )
    return await access_to(server, user, "assistant", as_id(assistant_id), action, value)


async def _write(server: Server, query: Callable[[Connection], Assistant]) -> Assistant:
    written = await server.database.write(query)
    await server.database.flush()
    return written


async def _with_its_crons(server: Server, assistant: Assistant) -> Assistant:
    """If it has another graph now, its crons need that one's servers, and its key."""
    moving = partial(crons.move_some, assistant_id=assistant.id, graph=assistant.graph)
    await in_batches(partial(server.database.write, moving))
    return assistant


def _value(body: AssistantPatch) -> dict[str, Any]:
    """The SDK's `AssistantsCreate` or `AssistantsUpdate`."""
    given = body.model_dump(include=_FOR_HANDLERS, exclude_unset=True, by_alias=True)
    return {"graph_id": None, "name": None, "config": {}, "context": {}, "metadata": {}, **given}


def _as_edited(body: AssistantPatch, value: dict[str, Any]) -> AssistantPatch:
    """The request as a project's handler left it. An empty object that was sent clears its key."""
    sent = body.model_dump(exclude_unset=True, by_alias=True)
    edited = {key: value[key] for key in _value(body) if value.get(key) or key in sent}
    return AssistantPatch.read(exact({**edited, "description": body.description}))


def _patched(server: Server, assistant: Assistant, patch: AssistantPatch) -> Assistant:
    """Metadata is merged, and anything else replaced. Context and `configurable` are one thing."""
    definition = dict(assistant.definition)
    given = patch.model_fields_set
    if "config" in given:
        of_config = {"metadata", *patch.config.settings}
        definition["config"] = patch.config.model_dump(include=of_config, exclude_defaults=True)
    if "context" in given or "configurable" in patch.config.model_fields_set or patch.whole_context:
        definition["context"] = patch.whole_context
    if patch.description is not None:
        definition["description"] = patch.description
    return replace(
        assistant,
        graph=served_as(server, patch.graph_id).name if patch.graph_id else assistant.graph,
        name=patch.called or assistant.name,
        metadata=assistant.metadata | patch.metadata,
        definition=definition,
    )


def _require_permitted(server: Server, user: User, assistant: Assistant) -> None:
    definition = assistant.definition
    policy = server.catalog.get(assistant.graph).policy
    input_rules.check_context(user, definition["context"], policy)
    input_rules.check_tags(user, definition["config"].get("tags", ()))
    record_access.require_within_limits("assistant", assistant.metadata, definition)
