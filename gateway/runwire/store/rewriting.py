"""Changing one message in a run's stored events and snapshot. Each event keeps its `seq`."""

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
