"""Who may do what. Every command asks here, and nowhere else.

What a caller may not read is `not_found`, so that an id tells a stranger nothing. `forbidden` is
for what they can see and may not do.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TypeVar

from runwire.access.filters import NOTHING, Rule, owners_only
from runwire.access.grants import Grant
from runwire.access.identity import (
    ADMIN,
    METRICS,
    OBSERVE,
    STATE_READ,
    STATE_WRITE,
    LocalUser,
    ProjectUser,
    User,
)
from runwire.policy import Policy
from runwire.store.conditions import Condition
from runwire.store.rows import Approval, ListedThread, Run, Thread
from runwire_protocol import Refusal

_Owned = TypeVar("_Owned", Run, Thread)
_Row = Thread | Run | Approval


def grant_of(user: User) -> Grant | None:
    """What a project's handlers have allowed for this command, if there are any."""
    return user.grant if isinstance(user, ProjectUser) else None


def readable_under(user: User, rule: Rule) -> Condition:
    return rule.by_scope if user.has(OBSERVE) else rule.as_own


def reach(user: User) -> Condition:
    """The threads that the caller may list and watch."""
    return readable_under(user, _search_rule(user))


def removal_reach(user: User) -> Condition:
    """The threads in which the caller may be able to cancel runs."""
    if isinstance(user, LocalUser) or user.has(ADMIN):
        return reach(user)
    return _search_rule(user).as_own


def review_reach(user: User) -> Condition:
    """The threads whose guarded approvals the caller is shown, if they hold the guard."""
    return _search_rule(user).by_scope


def as_finder(user: User, row: _Row | ListedThread, labels: Collection[str] | None = None) -> User:
    """The user of a search, for one of its rows. Without `labels`, it was selected by `reach`."""
    if not isinstance(user, ProjectUser):
        return user
    reads = labels is None or reach(user).holds(row.owner, labels)
    in_scope = labels is None or review_reach(user).holds(row.owner, labels)
    return replace(user, grant=Grant(row.thread_id, row.owner, reads, in_scope=in_scope))


def can_read(user: User, row: _Row) -> bool:
    return _rights(user, row).reads


def owns(user: User, row: _Row) -> bool:
    """Whether the thread is the caller's own, or one that a project's handlers share with them."""
    return _rights(user, row).acts


def readable(user: User, found: _Owned | None, what: str) -> _Owned:
    """Return a run or thread that the caller may read. `what` names it in the refusal."""
    if found is None or _is_deleted(found) or not can_read(user, found):
        raise Refusal("not_found", f"There is no such {what}.")
    return found


def own(user: User, found: _Owned | None, what: str) -> _Owned:
    """Return a run or thread that the caller may continue, branch or change."""
    found = readable(user, found, what)
    require_owner(user, found, what)
    return found


def require_owner(user: User, found: _Row, what: str) -> None:
    if not owns(user, found):
        raise Refusal("forbidden", f"Only its owner can do that to this {what}.")


def removable(user: User, found: _Owned | None, what: str) -> _Owned:
    """Return a run that the caller may cancel, or a thread that they may delete."""
    found = readable(user, found, what)
    administers = user.has(ADMIN) and _rights(user, found).in_scope
    if not administers:
        require_owner(user, found, what)
    return found


def require(user: User, scope: str, what: str) -> None:
    if not user.has(scope):
        raise Refusal("forbidden", f"{what} needs the scope {scope}.")


def require_state_read(user: User, what: str) -> None:
    require(user, STATE_READ, what)


def require_state_write(user: User, what: str) -> None:
    require(user, STATE_WRITE, what)


def require_metrics(user: User) -> None:
    require(user, METRICS, "Reading metrics")


def whose_usage(user: User, asked_for: str | None) -> str | None:
    """The identity whose usage the caller is given, or None for everyone's."""
    if asked_for == user.identity or (asked_for is None and not user.has(OBSERVE)):
        return user.identity
    require(user, OBSERVE, "Reading another user's usage")
    observes_every_thread = reach(user).holds("", ())
    if not observes_every_thread:
        raise Refusal(
            "forbidden",
            "You may observe only some threads, and usage is not kept by thread. "
            "For your own usage, give your identity as `user`.",
        )
    return asked_for


def holds(user: User, guard: str) -> bool:
    """Whether the caller has every scope of a guard, which lists them with spaces between."""
    return all(map(user.has, guard.split()))


def can_review(user: User, owner: str, guard: str, policy: Policy) -> bool:
    """Whether the caller may decide a guarded approval that `owner` brought about."""
    apart = user.identity != owner or policy.self_approval or isinstance(user, LocalUser)
    return apart and holds(user, guard)


def can_see_approval(user: User, approval: Approval) -> bool:
    rights = _rights(user, approval)
    guard = approval.required_scope
    reviews = rights.in_scope and guard is not None and holds(user, guard)
    return rights.reads or reviews


def visible_approval(user: User, approval: Approval | None) -> Approval:
    if approval is None or not can_see_approval(user, approval):
        raise Refusal("not_found", "There is no such approval.")
    return approval


def require_decider(
    user: User, approval: Approval, policy: Policy, contributors: Iterable[str] = ()
) -> None:
    """A guarded approval is for someone who has not run, answered or changed its thread."""
    guard = visible_approval(user, approval).required_scope
    if guard is None:
        if not owns(user, approval):
            raise Refusal("forbidden", "Only the thread's owner can decide this approval.")
        return
    involved = (approval.owner, *contributors)
    independent = all(can_review(user, each, guard, policy) for each in involved)
    if not (independent and _rights(user, approval).in_scope):
        raise Refusal(
            "forbidden", f"Someone else, with the scope {guard}, must decide this approval."
        )


def require_unguarded(user: User, guards: Iterable[str | None], policy: Policy) -> None:
    """Refuse a change of state that could pass a guard which the caller could not decide."""
    for guard in guards:
        if guard is not None and not can_review(user, user.identity, guard, policy):
            raise Refusal(
                "forbidden", f"That could pass an approval which is guarded by the scope {guard}."
            )


def may_set_values(user: User, policy: Policy) -> bool:
    """Whether any key of the input, context or state is the caller's to set, messages apart.

    A project that has auth handlers expects that of its users, unless the graph has a guard.
    """
    trusted = isinstance(user, ProjectUser) and not policy.required_scopes
    return trusted or may_write(user, policy)


def may_write(user: User, policy: Policy) -> bool:
    """A value such as `approved`, or a forged message, could lead round any of a graph's guards."""
    guards = policy.required_scopes
    return user.has(STATE_WRITE) and all(can_review(user, user.identity, g, policy) for g in guards)


def require_writing(user: User, policy: Policy, what: str) -> None:
    require_state_write(user, what)
    if not may_write(user, policy):
        raise Refusal(
            "forbidden", f"{what} could lead round one of this graph's guarded approvals."
        )


def require_setting_values(user: User, policy: Policy, what: str) -> None:
    if not may_set_values(user, policy):
        require_writing(user, policy, what)


def _is_deleted(row: Run | Thread) -> bool:
    if isinstance(row, Run):
        return row.deleted
    return row.deleted_at is not None


def _search_rule(user: User) -> Rule:
    if isinstance(user, ProjectUser):
        return user.search or NOTHING
    return owners_only(user.identity)


def _rights(user: User, row: _Row) -> Grant:
    """The caller's rights over a row's thread: by the project's handlers, or else by its owner."""
    if not isinstance(user, ProjectUser):
        theirs = user.identity == row.owner or isinstance(user, LocalUser)
        reads = theirs or user.has(OBSERVE)
        return Grant(row.thread_id, row.owner, reads=reads, acts=theirs, in_scope=True)
    grant = user.grant
    if grant is not None and (grant.thread_id, grant.owner) == (row.thread_id, row.owner):
        return grant
    return Grant(row.thread_id, row.owner, reads=False)
