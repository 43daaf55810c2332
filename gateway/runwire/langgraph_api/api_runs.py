"""What this API calls a run ends at an interrupt, so it is one leg of a Runwire run.

The first leg has the run's own id. A later one is `<run id>.<approval id>`, after the decision
that let the run go on. So nothing is stored for it, and any run has these ids, however it began.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.graphs.loading.run_config import assistant_id
from runwire.json_values import timestamp
from runwire.long_work import give_way
from runwire.store import approvals, runs
from runwire.store.rows import Approval, Request, Run
from runwire_protocol import Refusal, RunStatus

OPTIONS = "__langgraph__"
"""The key of a run's metadata that says how it was asked to stream, for those who join it."""

Status = Literal["pending", "running", "success", "error", "interrupted"]

_STATUS: dict[RunStatus, Status] = {
    "queued": "pending",
    "running": "running",
    "cancelling": "running",
    "waiting": "success",
    "completed": "success",
    "failed": "error",
    "cancelled": "interrupted",
}


@dataclass(frozen=True)
class ApiRun:
    """A leg as it stood when it was read."""

    run: Run
    request: Request
    approvals: Sequence[Approval]
    opener: Approval | None = None
    """The approval whose decision began it. A run's first leg has none."""

    @property
    def id(self) -> str:
        return f"{self.run.id}.{self.opener.id}" if self.opener else self.run.id

    @property
    def url(self) -> str:
        """Relative to the API's root, which is what clients resolve it against."""
        return f"/threads/{quote(self.run.thread_id, safe='')}/runs/{self.id}"

    @property
    def opened_at(self) -> str:
        decided_at = self.opener.decided_at if self.opener else None
        return decided_at or timestamp(self.run.due_at or self.run.created_at)

    @property
    def status(self) -> Status:
        if self.opener is None:
            paused = bool(self.approvals)
        elif self.opener.delivery == "inbox" and self.run.ended_at is None:
            return "pending"
        elif self.opener.delivery:
            paused = self.opener.delivery == "spent"
        else:
            paused = any(timestamp(each.created_at) > self.opened_at for each in self.approvals)
        return "success" if paused else _STATUS[self.run.status]

    @property
    def live(self) -> bool:
        return self.status in ("pending", "running")

    @property
    def options(self) -> dict[str, Any]:
        given = (self.request["metadata"] or {}).get(OPTIONS)
        return given if isinstance(given, dict) else {}

    def describe(self) -> dict[str, Any]:
        metadata = {k: v for k, v in (self.request["metadata"] or {}).items() if k != OPTIONS}
        return {
            "run_id": self.id,
            "thread_id": self.run.thread_id,
            "assistant_id": self.request.get("assistant_id") or assistant_id(self.run.graph),
            "status": self.status,
            "created_at": self.opened_at,
            "updated_at": timestamp(self.run.updated_at),
            "metadata": metadata,
            "multitask_strategy": self.options.get("multitask_strategy", "reject"),
        }


def of_run(sql: Connection, run: Run) -> list[ApiRun]:
    """A run's legs, oldest first. Approvals that were decided together open one."""
    request = runs.request(sql, run)
    its_approvals = approvals.of_run(sql, run)
    later: dict[str, ApiRun] = {}
    for approval in its_approvals:
        api_run = ApiRun(run, request, its_approvals, approval)
        if approval.delivery or _follows_edit(api_run):
            later.setdefault(api_run.opened_at, api_run)
    return [ApiRun(run, request, its_approvals), *(later[at] for at in sorted(later))]


def _follows_edit(api_run: ApiRun) -> bool:
    """A state write withdraws approvals and lets the run go on. A cancel only withdraws them."""
    decision = api_run.opener and api_run.opener.decision
    if not decision or decision["outcome"] != "withdrawn":
        return False
    if any(timestamp(each.created_at) == api_run.opened_at for each in api_run.approvals):
        return False  # The write left the run waiting at a breakpoint.
    asked_again = any(timestamp(each.created_at) > api_run.opened_at for each in api_run.approvals)
    return asked_again or api_run.run.status not in ("waiting", "cancelling", "cancelled")


async def find(server: Server, user: User, thread_id: str, api_run_id: str) -> ApiRun:
    run_id, dot, approval_id = api_run_id.partition(".")

    def read(sql: Connection) -> ApiRun:
        run = permissions.readable(user, runs.get(sql, run_id), "run")
        its_approvals = approvals.of_run(sql, run)
        opener = next(
            (each for each in its_approvals if each.id == approval_id and each.decision), None
        )
        names_unknown_approval = dot and opener is None
        if run.thread_id != thread_id or names_unknown_approval:
            raise Refusal("not_found", "There is no such run.")
        return ApiRun(run, runs.request(sql, run), its_approvals, opener)

    await give_way()  # Its request has the whole input.
    return await server.database.read(read)


async def last(server: Server, run: Run) -> ApiRun:
    """The run's newest leg, as it stands now."""
    return await server.database.read(lambda sql: of_run(sql, runs.get(sql, run.id) or run)[-1])


def current(sql: Connection, thread_id: str) -> ApiRun | None:
    """The leg that is under way in a thread, or else its last."""
    queue = runs.queue(sql, thread_id)
    wanted = (run for run in queue if run.status != "cancelling" and not run.aside)
    run = next(wanted, None) or runs.last_in_thread(sql, thread_id)
    if run is None:
        return None
    its_legs = of_run(sql, run)
    return next((each for each in its_legs if each.live), its_legs[-1])


def following(sql: Connection, thread_id: str, api_run: ApiRun | None) -> ApiRun | None:
    """The leg after this one in its thread, or the thread's first. None if there is none yet."""
    if api_run is None:
        return _first_after(sql, thread_id, None)
    run = runs.get(sql, api_run.run.id)
    if run and not run.deleted:
        later = of_run(sql, run)[1:]
        for each in later:
            if api_run.opener is None or each.opened_at > api_run.opened_at:
                return each
        if run.ended_at is None:
            return None
    return _first_after(sql, thread_id, api_run.run)


def _first_after(sql: Connection, thread_id: str, earlier: Run | None) -> ApiRun | None:
    """The first leg of the thread's next run."""
    run = runs.next_in_thread(sql, thread_id, earlier)
    return of_run(sql, run)[0] if run else None
