"""Working out a start before the database is asked, so that storing it takes one round trip.

Most starts are a new turn on a thread that is new or idle. A `Draft` stands in for the transaction
of such a start: it answers from the thread as it was read, and keeps what would be written. The
same code admits the run and claims its leg as for any other start. If that code needs more, as a
fork does, it gets `NeedsTransaction`, and is run again in a real one.
"""

from copy import copy
from typing import Any, NoReturn, cast

import orjson
from sqlalchemy import Connection

from runwire.delivery.hub import Notice
from runwire.runs.transaction import Transaction
from runwire.store.bulk import LARGE_BYTES
from runwire.store.keyring import Keyring
from runwire.store.rows import Leg, Request, Run, Thread
from runwire.store.starts import IdleThread, Start
from runwire.store.usage.sums import Allowance


class NeedsTransaction(Exception):
    """This start cannot be drafted, or its thread has changed since it was read."""


class _NoDatabase:
    def __getattr__(self, name: str) -> NoReturn:
        raise NeedsTransaction


class Draft(Transaction):
    """`found` is the thread `thread_id`, if that exists. With no id, the thread will be new."""

    def __init__(self, keyring: Keyring, thread_id: str | None, found: IdleThread | None) -> None:
        super().__init__(cast(Connection, _NoDatabase()), keyring)
        self._thread_id = thread_id
        self._found = found
        self._max_unfinished: int | None = None
        self._allowance: Allowance | None = None
        self._request: Request | None = None
        self.leg: Leg | None = None

    @property
    def new_run(self) -> Run:
        [run] = self._runs.values()
        return run

    @property
    def is_plain(self) -> bool:
        """Whether the run has a leg that takes no query to claim, and only `created` logged."""
        is_retry = self._request is not None and self._request.get("retry", False)
        return self.leg is not None and not is_retry and len(self._events[self.new_run.id]) == 1

    @property
    def is_large(self) -> bool:
        logged = sum(len(data) for _, data in self._events[self.new_run.id])
        return logged > LARGE_BYTES or len(orjson.dumps(self._request)) > LARGE_BYTES

    def thread(self, thread_id: str) -> Thread | None:
        if thread_id in self._threads:
            return self._threads[thread_id]
        if thread_id != self._thread_id:
            raise NeedsTransaction
        return self.hold_thread(copy(self._found.thread)) if self._found else None

    def add_thread(self, thread: Thread) -> bool:
        if self._found and thread.id == self._thread_id:
            return False
        self.hold_thread(thread)
        return True

    def queue(self, thread: Thread) -> list[Run]:
        return []

    def delayed(self, thread: Thread) -> list[Run]:
        return []

    def front(self, thread_id: str) -> list[Run]:
        return []

    def checkpoint_of_head(self, thread: Thread) -> str | None:
        return self._found.head_checkpoint_id if self._found else None

    def has_room(self, owner: str, max_unfinished: int) -> bool:
        self._max_unfinished = max_unfinished
        return True

    def is_within(self, allowance: Allowance) -> bool:
        self._allowance = allowance
        return True

    def add_run(self, run: Run, request: Request) -> bool:
        run.key_id = self.keyring.ids_by_graph.get(run.graph)
        run.digest = self.keyring.keyed(run.key_id, run.digest)
        self._request = request
        self.touch(self.hold(run))
        return True

    def add_leg(self, leg: Leg) -> None:
        self.leg = leg

    def lease(self, run: Run, seconds: float) -> None:
        """The leg is stored with its run's lease."""

    def request(self, run: Run) -> Request:
        """As any other server would read it. Its input, which may be large, is plain already."""
        assert self._request is not None
        stored: Request = orjson.loads(orjson.dumps({**self._request, "input": None}))
        del stored["input"]
        if "input" in self._request:
            stored["input"] = self._request["input"]
        return stored

    def as_start(self) -> Start:
        """Call this once, in place of `write`."""
        run = self.new_run
        thread = self.thread_of(run)
        as_read = self._found.thread if self._found and thread.id == self._thread_id else None
        thread.key_id = self.keyring.ids_by_graph.get(thread.graph)
        self._encode_events()
        self.notices.append(Notice(run, (), thread.metadata))
        request: Any = self._request
        return Start(
            thread,
            as_read,
            run,
            request,
            self.chunks[run.id],
            self._max_unfinished,
            self._allowance,
        )
