"""Where a new run begins: at which checkpoint, where in the tree of runs, and past which guards.

Say that run B follows run A, and that B has saved the checkpoints b1, b2 and, at its end, b3.

- A run that begins at b3 follows B. The transcript is then A, B and the new run.
- A run that begins at b2 does the rest of B's turn again, so it is B's sibling. The transcript is
  then A and the new run, which opens with the messages that B had shown by b2.

If B was given an approval at b1, a run that begins later may have the benefit of it: only the step
that carries it out is asked about again. So its caller must be someone who could have given it.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.callers import as_caller
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.store import approvals, branches, checkpoints, runs, threads
from runwire.store.keyring import keyring_of
from runwire.store.rows import Approval, CheckpointRef, Request, Run, Thread
from runwire_protocol import Refusal


@dataclass(frozen=True)
class StartPoint:
    """A checkpoint of a thread. Unless a caller names another, it is the thread's head."""

    thread: Thread
    checkpoint_id: str | None
    source: Run | None
    """The run that the checkpoint belongs to. State can be written before there is any."""
    request: Request
    """The source's, so that a graph's factory gets the same config to read state as to run.

    With no source it is a blank one for the caller, since a factory may need a user.
    """
    is_head: bool
    """Whether it was read as the head, and not by its id."""

    @property
    def ends_turn(self) -> bool:
        """Whether a run that begins here follows the source, and does not do its turn again."""
        if self.source is None:
            return True
        return self.source.ended_at is not None and self.source.checkpoint_id == self.checkpoint_id


@dataclass(frozen=True)
class Placement:
    """A run's place in its thread's tree. A run with none goes after the head when it starts."""

    parent_run_id: str | None
    checkpoint_id: str | None
    turn_run_id: str | None
    """The run that began its turn, or None if it begins one itself."""


def read_head(sql: Connection, user: User, thread_id: str, naming: str | None = None) -> StartPoint:
    """The head of a thread that the caller may read. `naming` is a checkpoint that it must have."""
    thread = permissions.readable(user, threads.get(sql, thread_id), "thread")
    keyring_of(sql.dialect).require(thread.key_id)
    if naming is not None:
        _checkpoint(sql, thread, naming)
    source, request = _run_and_request(sql, user, thread.head_run_id)
    return StartPoint(thread, (source or thread).checkpoint_id, source, request, is_head=True)


def read_checkpoint(sql: Connection, user: User, thread: Thread, checkpoint_id: str) -> StartPoint:
    """A checkpoint of a thread that the caller is already known to have access to."""
    source, request = _run_and_request(sql, user, _checkpoint(sql, thread, checkpoint_id).run_id)
    return StartPoint(thread, checkpoint_id, source, request, is_head=False)


def blank_request(user: User) -> Request:
    """A request that says only whom it is for."""
    return Request(
        caller=as_caller(user),
        context=None,
        metadata=None,
        modes=[],
        interrupt_before=None,
        interrupt_after=None,
    )


def place(
    source: Run | None, checkpoint_id: str | None, *, follows: bool, same_turn: bool = False
) -> Placement:
    """Place a run after `source` if it `follows`, and otherwise as its sibling."""
    if source is None:
        return Placement(None, checkpoint_id, None)
    parent_run_id = source.id if follows else source.parent_run_id
    turn_run_id = source.turn_run_id if same_turn else None
    return Placement(parent_run_id, checkpoint_id, turn_run_id)


def in_place_of(turn: Run) -> Placement:
    """Place a new turn where this one began."""
    return place(turn, turn.base_checkpoint_id, follows=False)


def turn_in(sql: Connection, thread: Thread, run_id: str) -> Run:
    """A run of this thread's conversation."""
    run = runs.get(sql, run_id)
    if run is None or run.deleted or run.aside or run.thread_id != thread.id:
        raise Refusal("not_found", "There is no such run in this thread.")
    return run


def retry_of(sql: Connection, failed: Run) -> Run | None:
    """If the failure came before the turn's input was saved, its retry has that input."""
    children = branches.children(sql, failed.thread_id, [failed.id])[failed.id]
    for run in runs.get_many(sql, children):
        in_same_turn = run.turn_run_id == failed.turn_run_id
        if in_same_turn and runs.request(sql, run).keys() & {"retry", "input"}:
            return run
    return None


def turn_of(sql: Connection, run: Run) -> Run:
    """The run that began a run's turn."""
    turn = run if run.turn_run_id == run.id else runs.get(sql, run.turn_run_id)
    assert turn is not None
    return turn


def turn_to_undo(sql: Connection, run: Run) -> Run:
    """`turn_of`, for a rollback. Refuses if the state from before that turn has been pruned."""
    turn = turn_of(sql, run)
    parent = runs.get(sql, turn.parent_run_id) if turn.parent_run_id else None
    for checkpoint_id in (turn.base_checkpoint_id, parent.checkpoint_id if parent else None):
        checkpoints.require_kept(sql, run.thread_id, checkpoint_id)
    return turn


def approvals_in_turn(sql: Connection, run: Run) -> list[Approval]:
    """Those of the whole turn, since a retry or a replay relies on those of earlier runs."""
    since_turn = approvals.of_thread(sql, run.thread_id, turn_of(sql, run).created_at)
    their_runs = runs.get_many(sql, {approval.run_id for approval in since_turn})
    in_turn = {each.id for each in their_runs if each.turn_run_id == run.turn_run_id}
    return [approval for approval in since_turn if approval.run_id in in_turn]


def approvals_before(point: StartPoint, in_turn: Iterable[Approval]) -> list[Approval]:
    """Those that a run which begins here passes. Checkpoint ids sort by their time."""
    checkpoint_id = str(point.checkpoint_id)
    return [each for each in in_turn if each.place["root_checkpoint_id"] < checkpoint_id]


def require_may_pass(server: Server, user: User, source: Run, passed: Iterable[Approval]) -> None:
    """Refuse a run that would pass a guarded approval which the caller could not decide."""
    guards = [approval.required_scope for approval in passed]
    permissions.require_unguarded(user, guards, server.catalog.exposure(source.graph).policy)


def _checkpoint(sql: Connection, thread: Thread, checkpoint_id: str) -> CheckpointRef:
    found = checkpoints.get(sql, thread.id, checkpoint_id)
    if found is None:
        raise Refusal("not_found", "There is no such checkpoint in this thread.")
    return found


def _run_and_request(sql: Connection, user: User, run_id: str | None) -> tuple[Run | None, Request]:
    run = runs.get(sql, run_id) if run_id else None
    if run is None:
        return None, blank_request(user)
    return run, runs.request(sql, run)
