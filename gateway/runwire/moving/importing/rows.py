"""Storing an imported thread's runs, with the times that they had.

They are the past, so they do not go through the journal: nobody is told of them, no webhook is
queued, and no usage is counted.
"""

import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

from sqlalchemy import Connection, exists, select

from runwire.graphs.approvals.approval_cards import NewApproval
from runwire.graphs.importing.turn import Turn
from runwire.json_values import digest, for_log, timestamp
from runwire.runs import lifecycle
from runwire.runs.redaction import with_text
from runwire.store import approvals, checkpoints, log, runs, threads
from runwire.store.keyring import keyring_of
from runwire.store.rows import Approval, CheckpointRef, Run, Thread
from runwire.store.tables import crons
from runwire_protocol import events, fold
from runwire_protocol.lifecycle import ENDINGS

_Event = tuple[str, Mapping[str, Any]]


def add_turns(sql: Connection, thread: Thread, turns: Sequence[Turn]) -> None:
    for turn in turns:
        if turn.message and turn.redacted is not None:
            said = cast(events.Said, with_text(turn.message, turn.redacted))
            turn.message = turn.request["message"] = said
        _add_run(sql, thread, turn)
        thread.title = thread.title or lifecycle.title(turn.request)
        thread.head_run_id = turn.id


def version_here(sql: Connection, thread: Thread) -> str:
    """It changes when the thread is used in Runwire."""
    newest = runs.page(sql, thread_id=thread.id, limit=1)
    its_runs = [(run.id, run.seq, run.checkpoint_id) for run in newest]
    has_cron = sql.scalar(select(exists().where(crons.c.thread_id == thread.id)))
    facts = [thread.owner, thread.updated_at, thread.title, thread.metadata, thread.checkpoint_id]
    return keyring_of(sql.dialect).keyed(thread.key_id, digest([*facts, its_runs, has_cron]))


def hide(sql: Connection, thread: Thread) -> None:
    """Begin to delete an import that nobody has used, without ending its run as a server would."""
    now = time.time()
    for run in runs.queue(sql, thread.id, lock=True):
        runs.save(sql, run.key, {"status": "cancelled", "ended_at": now})
    approvals.remove_of_thread(sql, thread)
    runs.mark_deleted(sql, thread.id, now)
    threads.save(sql, thread, {"deleted_at": now})


def _add_run(sql: Connection, thread: Thread, turn: Turn) -> None:
    asked = [_approval(thread, turn, new) for new in turn.approvals]
    answered = [_answered(_approval(thread, turn, new), value) for new, value in turn.answered]
    logged = [(name, for_log(data)) for name, data in _events(thread, turn, [*answered, *asked])]
    run = Run(
        key=0,
        id=turn.id,
        thread_id=thread.id,
        owner=thread.owner,
        graph=str(thread.graph),
        digest="imported",
        turn_run_id=(turn.first or turn).id,
        created_at=turn.created_at,
        updated_at=turn.updated_at,
        ended_at=turn.updated_at if turn.ending else None,
        status=ENDINGS[turn.ending[0]] if turn.ending else "waiting",
        seq=len(logged),
        size=sum(len(data) for _, data in logged),
        placed=True,
        parent_run_id=turn.parent.id if turn.parent else None,
        base_checkpoint_id=turn.base_checkpoint_id,
        checkpoint_id=turn.checkpoint_id,
        asked=bool(asked),
    )
    runs.add(sql, run, turn.request)
    chunks = log.encode(run.id, 1, logged)
    log.add(sql, [(run, chunks)])
    log.save_snapshot(sql, run, fold(log.parsed(chunks)))
    checkpoints.add(sql, [CheckpointRef(thread.id, id_, run.id) for id_ in turn.own_checkpoint_ids])
    for approval in [*answered, *asked]:
        approval.key_id = run.key_id
        approvals.add(sql, approval)


def _events(thread: Thread, turn: Turn, its_approvals: Sequence[Approval]) -> list[_Event]:
    began, ended = timestamp(turn.created_at), timestamp(turn.updated_at)
    message = {"message": turn.message} if turn.message else {}
    parent = {"parent_run_id": turn.parent.id} if turn.parent else {}
    found: list[_Event] = [
        ("created", {"thread_id": thread.id, "graph": thread.graph, **message, "at": began}),
        ("status", {"status": "running", **parent, "at": began}),
        *turn.shown,
    ]
    for approval in its_approvals:
        found.append(("interrupt", approval.card))
        if approval.decision:
            found.append(("decision", approval.decision))
    name, data = turn.ending or ("status", {"status": "waiting"})
    whose = {"thread_id": thread.id} if name == "done" else {}
    return [*found, (name, {**data, **whose, "at": ended})]


def _approval(thread: Thread, turn: Turn, new: NewApproval) -> Approval:
    approval_id = secrets.token_urlsafe(16)
    card = cast(events.Interrupt, {"approval_id": approval_id, **new.card})
    return Approval(
        key=0,
        id=approval_id,
        run_id=turn.id,
        thread_id=thread.id,
        owner=thread.owner,
        graph=str(thread.graph),
        card=card,
        place=new.place,
        required_scope=card.get("required_scope"),
        created_at=turn.updated_at,
        expires_at=new.expires_at,
    )


def _answered(approval: Approval, value: Any) -> Approval:
    at = timestamp(approval.created_at)
    approval.decision = events.Decision(approval_id=approval.id, outcome="answered", at=at)
    if approval.required_scope:
        approval.decision["required_scope"] = approval.required_scope
    approval.answer = {"value": value, "digest": digest(value)}
    approval.delivery = "spent"
    return approval
