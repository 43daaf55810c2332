"""Changing a message or the parent in a run's stored events and snapshot. Each keeps its `seq`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import orjson
from sqlalchemy import Connection, delete

from runwire.store import log
from runwire.store.rows import Chunk, Run
from runwire.store.tables import chunks

Change = Callable[[Mapping[str, Any]], Any]


def rewrite_message(sql: Connection, run: Run, message_id: str, change: Change) -> Any | None:
    """Return the message as it now is, or None if the run does not show it."""
    snapshot = log.snapshot(sql, run)
    messages = snapshot["messages"]
    at = next((n for n, each in enumerate(messages) if each["message_id"] == message_id), None)
    if at is None:
        return None
    messages[at] = change(messages[at])
    log.save_snapshot(sql, run, snapshot)

    mention = orjson.dumps(message_id)
    after = 0
    while page := log.page(sql, run, after):
        for chunk in page:
            if mention in chunk.body:
                lines = [_rewritten(line, message_id, change) for line in chunk.body.split(b"\n")]
                _replace(sql, run, replace(chunk, body=b"\n".join(lines)))
        after = page[-1].last_seq
    return messages[at]


def rewrite_parent(sql: Connection, run: Run) -> None:
    """Have it name the parent that its row has now. Its first `running` event does so."""

    def with_parent(data: Any) -> Any:
        rest = {key: value for key, value in data.items() if key != "parent_run_id"}
        return rest | ({"parent_run_id": run.parent_run_id} if run.parent_run_id else {})

    def rewritten(line: bytes) -> bytes:
        if b'"parent_run_id"' not in line or log.event_name(line) != "status":
            return line
        envelope = orjson.loads(line)
        return orjson.dumps({**envelope, "data": with_parent(envelope["data"])})

    log.save_snapshot(sql, run, with_parent(log.snapshot(sql, run)))
    after = 0
    while page := log.page(sql, run, after):
        for chunk in page:
            lines = chunk.body.split(b"\n")
            if (changed := [*map(rewritten, lines)]) != lines:
                _replace(sql, run, replace(chunk, body=b"\n".join(changed)))
                return
        after = page[-1].last_seq


def _rewritten(line: bytes, message_id: str, change: Change) -> bytes:
    name = log.event_name(line)
    if name not in ("created", "message"):
        return line
    envelope = orjson.loads(line)
    holder, key = (envelope["data"], "message") if name == "created" else (envelope, "data")
    if holder.get(key, {}).get("message_id") == message_id:
        holder[key] = change(holder[key])
    return orjson.dumps(envelope)


def _replace(sql: Connection, run: Run, chunk: Chunk) -> None:
    old = (chunks.c.run_key == run.key) & (chunks.c.last_seq == chunk.last_seq)
    sql.execute(delete(chunks).where(old))
    log.add(sql, [(run, [chunk])])
