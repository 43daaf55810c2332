"""Threads that a project's handlers share, where the one who acts may not be the thread's maker.

Say that Bob answers a question of Ann's run. What follows is his doing, so it executes with his
identity and not hers. And he has now had a hand in the thread, so he can't be its reviewer.
"""

from collections.abc import Mapping, Sequence

from runwire.access import permissions
from runwire.access.callers import as_caller
from runwire.access.identity import LOCAL, ProjectUser, User
from runwire.store.rows import Approval, Request, Thread
from runwire_protocol import Refusal


def record_contributor(thread: Thread, user: User) -> None:
    """Call this on a locked thread, for whatever a graph could later act on."""
    known = thread.contributors or []
    if isinstance(user, ProjectUser) and user.identity not in (thread.owner, *known):
        thread.contributors = [*known, user.identity]


def amended(request: Request, user: User, headers: Mapping[str, str] | None) -> Request:
    """A request with what the project adds to it: its handler's changes, and the headers."""
    if grant := permissions.grant_of(user):
        request = grant.amended(request)
    return request if headers is None else {**request, "headers": dict(headers)}


def taken_over(
    request: Request,
    user: User,
    headers: Mapping[str, str] | None,
    its_approvals: Sequence[Approval],
) -> Request:
    """The request of a waiting run that this user lets go on."""
    is_owner = any(approval.owner == user.identity for approval in its_approvals)
    was_handed_over = is_owner and request["caller"]["identity"] == LOCAL.identity
    if was_handed_over:
        request = {**request, "caller": as_caller(user)}
    elif isinstance(user, ProjectUser):
        is_reviewed = any(approval.required_scope for approval in its_approvals)
        if is_reviewed and user.identity != request["caller"]["identity"]:
            raise Refusal(
                "forbidden", "This run has a guarded approval, so only its own user can go on."
            )
        request = {**request, "caller": as_caller(user)}
    return amended(request, user, headers)
