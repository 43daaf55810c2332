"""Where a thread now stands."""

from dataclasses import dataclass

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.store import checkpoints, runs, threads
from runwire.store.rows import Request, Thread
from runwire_protocol import Refusal


@dataclass(frozen=True)
class Head:
    thread: Thread
    checkpoint_id: str | None
    request: Request | None
    """That of the head run. A graph's factory gets the same config to read state as to run."""


def read_head(sql: Connection, user: User, thread_id: str, naming: str | None = None) -> Head:
    """Find a thread that the caller may read. `naming` is a checkpoint that it must have."""
    thread = permissions.readable(user, threads.get(sql, thread_id), "thread")
    if naming is not None and checkpoints.get(sql, thread.id, naming) is None:
        raise Refusal("not_found", "There is no such checkpoint in this thread.")
    run = runs.get(sql, thread.head_run_id) if thread.head_run_id else None
    return Head(thread, (run or thread).checkpoint_id, runs.request(sql, run) if run else None)
