"""Which webhooks a commit queues. They are stored in that commit, or not at all."""

import asyncio
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import orjson
from sqlalchemy import Connection

from runwire.json_values import digest, timestamp
from runwire.store import webhooks
from runwire.store.bulk import Row
from runwire.store.log import Event
from runwire.store.rows import Run
from runwire.store.webhooks import Callback
from runwire.webhooks.receivers import BACK_END, Receivers
from runwire_protocol import Refusal

# For each event, its webhook's type, and the only fields of its data that are passed on.
_TOLD = {
    "interrupt": ("approval.requested", ("approval_id", "kind", "required_scope", "expires_at")),
    "decision": ("approval.decided", ("approval_id", "outcome", "required_scope", "by")),
    "done": ("run.completed", ()),
    "error": ("run.failed", ("code",)),
    "cancelled": ("run.cancelled", ("reason",)),
}
_MAX_CALLBACKS = 100
"""That one run has at a time."""


class Queue:
    def __init__(self, receivers: Receivers, wait: float) -> None:
        """`wait` is how long a webhook is held, unless its event reaches the owner sooner."""
        self.changed = asyncio.Event()
        """Wakes this server's sender. Set it after the commit."""
        self.receivers = receivers
        self._wait = wait

    def rows(self, run: Run, events: Sequence[Event], now: float) -> list[Row]:
        """The webhooks for a run's newest events. `run` is as it stands after them."""
        # A run that is made in this commit has executed nothing. It marks a branch, or is a copy.
        is_new = run.seq == len(events)
        if self.receivers.back_end is None or is_new:
            return []
        numbered = enumerate(events, run.seq - len(events) + 1)
        return [self._row(run, now, seq, *event) for seq, event in numbered if event[0] in _TOLD]

    def add(
        self, sql: Connection, logged: Iterable[tuple[Run, Sequence[Event]]], now: float
    ) -> bool:
        """Queue what is due for a transaction's runs and events. Return whether anything was."""
        rows: list[Row] = []
        calls_back = False
        for run, events in logged:
            rows += self.rows(run, events, now)
            if self.receivers.hosts and run.has_next:
                calls_back |= queue_callbacks(sql, run, now)
        webhooks.ADD(sql, rows)
        return bool(rows) or calls_back

    def _row(self, run: Run, now: float, seq: int, event: str, encoded: bytes) -> Row:
        kind, fields = _TOLD[event]
        told: dict[str, Any] = orjson.loads(encoded) if fields else {}
        data = {
            "run_id": run.id,
            "thread_id": run.thread_id,
            "owner": run.owner,
            "graph": run.graph,
            "status": run.status,
            "seq": seq,
            **{name: told.get(name) for name in fields},
        }
        facts = {"type": kind, "timestamp": timestamp(now), "data": data}
        return {
            "id": f"msg_{secrets.token_hex(16)}",
            "receiver": BACK_END,
            "run_id": run.id,
            "owner": run.owner,
            "seq": seq,
            "facts": orjson.dumps(facts),
            "due_at": self._wait,
        }


def add_callback(sql: Connection, run: Run, callback: Callback) -> None:
    """For a run that this transaction has locked. The same callback is stored once."""
    webhook_id = f"msg_{digest([run.id, callback['approval_id'], callback['url']])}"
    earlier = webhooks.ids_of_callbacks(sql, run)
    if len(earlier) >= _MAX_CALLBACKS:
        raise Refusal("limit_exceeded", f"webhook: a run has at most {_MAX_CALLBACKS} undelivered.")
    if webhook_id not in earlier:
        webhooks.add_callback(sql, run, webhook_id, callback)
    run.has_next = True  # So that it ends in a transaction, and not in a group.


def queue_callbacks(sql: Connection, run: Run, now: float) -> bool:
    """Make a run's callbacks due if it has paused or ended. Return whether there were any."""
    if run.status != "waiting" and run.ended_at is None:
        return False
    facts = {"checkpoint_id": run.checkpoint_id, "at": timestamp(now)}
    return webhooks.queue_callbacks(sql, run, facts)
