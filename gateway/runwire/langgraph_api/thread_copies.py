"""Who may copy a thread, and when. `runs/copying/` does the copying.

One answer must not pay for an action in each of two threads. So a thread that waits can be copied
only if its turn has no answer that it could still act on. Take `model → approval → tools → model →
approval`: the first approval's calls have their results, so it is used up. But any later node may
act on the answer to a question that was not about tool calls.
"""

from collections.abc import Sequence
from functools import partial
from uuid import uuid4

from sqlalchemy import Connection

from runwire.access import permissions
from runwire.access.callers import as_caller
from runwire.access.identity import LocalUser, User
from runwire.commands.authorization import for_copying, for_new_thread
from runwire.commands.context import Server
from runwire.commands.create_run import require_under_limit
from runwire.commands.start_point import StartPoint, approvals_in_turn, read_head
from runwire.graphs.execution.recovery import approved_steps
from runwire.graphs.state.pending import current_checkpoints
from runwire.graphs.state.thread_state import ThreadState, thread_state
from runwire.runs.at_rest import AtRest
from runwire.runs.copying.thread_copy import ThreadCopy
from runwire.runs.transaction import Transaction
from runwire.store import approvals
from runwire.store.rows import Approval, Request, Thread
from runwire_protocol import Refusal


async def copy_thread(server: Server, user: User, thread_id: str) -> tuple[User, str]:
    """Return the copy's id, after the user who may read it."""
    user = await for_copying(server, user, thread_id)

    def read(sql: Connection) -> tuple[AtRest, StartPoint, list[Approval]]:
        permissions.own(user, read_head(sql, user, thread_id).thread, "thread")
        source = AtRest.read(sql, thread_id)
        if not _is_theirs(user, source.thread):
            _require_shareable(sql, source)
        in_turn = approvals_in_turn(sql, source.waiting) if source.waiting else []
        return source, read_head(sql, user, thread_id), in_turn

    source, head, in_turn = await server.database.write(read)
    copy_id = str(uuid4())
    creator = await for_new_thread(server, user, copy_id, source.thread.metadata, "raise")
    target = _new_thread(creator, copy_id, source.thread)
    adapt = partial(_request_for, user, source.thread)
    copy = ThreadCopy(server.database, server.persistence, server.journal, source, target, adapt)

    def check(transaction: Transaction) -> None:
        if source.waiting:
            require_under_limit(server, user, transaction, target)

    with server.quotas.connection(user):  # Which bounds how many one user makes at once.
        if source.thread.graph is None:
            await copy.make(None, check)
            return creator, copy_id
        served = server.catalog.get(source.thread.graph)
        async with thread_state(served, thread_id, head.checkpoint_id, head.request) as state:
            await _require_no_answer_in_force(state, in_turn)
            await copy.make(state.saver, check)
    return creator, copy_id


def _is_theirs(user: User, thread: Thread) -> bool:
    """And not one that a project's handlers share with them."""
    return user.identity == thread.owner or isinstance(user, LocalUser)


def _require_shareable(sql: Connection, source: AtRest) -> None:
    """Who may see and decide a guarded approval depends on whose it is."""
    if source.waiting or approvals.any_is_guarded(sql, source.thread):
        raise Refusal(
            "forbidden", "Only its maker can copy a thread that waits or has a guarded approval."
        )


async def _require_no_answer_in_force(state: ThreadState, in_turn: Sequence[Approval]) -> None:
    answered = [each for each in in_turn if each.answer]
    if not answered:
        return

    def is_history(approval: Approval) -> bool:
        is_of_one_step = approval.place["call_ids"] or approval.card["kind"] == "breakpoint"
        is_past = approval.place["root_checkpoint_id"] != state.branch_head.head
        return bool(is_of_one_step) and is_past and approval.required_scope is None

    current = await current_checkpoints(state.graph, state.at(""))
    if not all(map(is_history, answered)) or await approved_steps(current, answered):
        raise Refusal(
            "conflict",
            "This thread's run has had an answer on which a copy would act a second time. "
            "Copy it when the run has ended.",
        )


def _new_thread(user: User, thread_id: str, source: Thread) -> Thread:
    """It is as old as its conversation, since a thread has no approvals from before it began."""
    grant = permissions.grant_of(user)
    involved = dict.fromkeys([source.owner, *(source.contributors or ())])
    owner = source.owner if isinstance(user, LocalUser) else user.identity
    return Thread(
        thread_id,
        owner,
        source.created_at,
        source.updated_at,
        graph=source.graph,
        title=source.title,
        metadata=source.metadata if grant is None else grant.new_metadata or {},
        contributors=[each for each in involved if each != owner] or None,
        assistant_id=source.assistant_id,
    )


def _request_for(user: User, source: Thread, request: Request) -> Request:
    """Another's context and headers may hold their secrets, which a fork would use."""
    request = request.copy()
    request.pop("trace", None)
    if not _is_theirs(user, source):
        request["caller"] = as_caller(user)
        request["context"] = None
        request.pop("headers", None)
        request.pop("private_keys", None)
    return request
