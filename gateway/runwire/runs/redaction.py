"""Replacing a person's message wherever Runwire shows it: log, snapshot, request and title.

This is the one case in which stored events change. The run's input stays as it was sent, as it does
in the graph's own first checkpoint, since a fork gives it to the graph again.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, cast

from runwire.runs import lifecycle
from runwire.runs.transaction import Transaction
from runwire.store import runs
from runwire.store.rewriting import rewrite_message
from runwire.store.rows import Run
from runwire_protocol.events import Said

_MAX_EARLIER_RUNS = 20


def redact(transaction: Transaction, run: Run, texts: Mapping[str, str]) -> None:
    """Give these messages, by id, their new texts."""
    for each in [run, *islice(_unfinished_turns_before(transaction, run), _MAX_EARLIER_RUNS)]:
        for message_id, text in texts.items():
            _redact_in(transaction, each, message_id, text)


def _unfinished_turns_before(transaction: Transaction, run: Run) -> Iterator[Run]:
    while run.parent_run_id:
        parent = transaction.run(run.parent_run_id, run.thread_id)
        if parent is None or parent.status == "completed":
            return
        run = parent
        yield run


def _redact_in(transaction: Transaction, run: Run, message_id: str, text: str) -> None:
    sql = transaction.sql
    shown = rewrite_message(sql, run, message_id, partial(with_text, text=text))
    if shown is None:
        return
    said = cast(Said, {key: shown[key] for key in Said.__annotations__ if key in shown})
    if run.ended_at is None:
        transaction.log(run, "message", {**said, "node": "__update__"})
    request = runs.request(sql, run)
    if "message" in request and request["message"]["message_id"] == message_id:
        thread = transaction.thread_of(run)
        gave_the_title = thread.title == lifecycle.title(request)
        request["message"] = said
        runs.save_request(sql, run, request)
        if gave_the_title:
            thread.title = lifecycle.title(request)
            transaction.edited(thread)


def with_text(message: Mapping[str, Any], text: str) -> dict[str, Any]:
    changed = {**message, "text": text}
    if "blocks" in message:
        media = [block for block in message["blocks"] if block["type"] != "text"]
        changed["blocks"] = [{"type": "text", "text": text}, *media]
    return changed
