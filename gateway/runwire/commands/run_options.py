"""Options that come when a run is continued, such as `context={"dry_run": True}` with an answer.

They are laid over those that the run has, and hold for the rest of it, a retry included.
"""

from typing import Any, Final, cast

from runwire.access import input_rules, permissions
from runwire.access.identity import User
from runwire.graphs.loading import inputs
from runwire.graphs.loading.catalog import Served
from runwire.graphs.loading.context import check_context
from runwire.store.rows import Approval, Request, Run, RunConfig
from runwire_protocol.commands import Breakpoints

_BREAKPOINTS: Final = ("interrupt_before", "interrupt_after")


class Options(RunConfig, total=False):
    context: dict[str, Any]
    metadata: dict[str, Any]
    interrupt_before: Breakpoints
    interrupt_after: Breakpoints


def laid_over(request: Request, options: Options) -> Request:
    changed = cast(Request, {**request, **options})
    if "context" in options:
        changed["context"] = (request["context"] or {}) | options["context"]
    if "metadata" in options:
        changed["metadata"] = (request["metadata"] or {}) | options["metadata"]
    for field in _BREAKPOINTS:
        if field in options:
            changed[field] = _together(request[field] or [], options[field])
    return changed


def _together(kept: Breakpoints, added: Breakpoints) -> Breakpoints:
    if kept == "*" or added == "*":
        return "*"
    return [*kept, *(node for node in added if node not in kept)]


def with_options(
    request: Request,
    options: Options,
    served: Served,
    user: User,
    run: Run,
    its_approvals: list[Approval],
) -> Request:
    """The run's request with these options, or a refusal. Clients may repeat what it has."""
    changed = laid_over(request, options)
    if changed == request:
        return request
    permissions.require_owner(user, run, "run's config or context")
    for field in _BREAKPOINTS:
        if changed[field] != request[field]:
            permissions.require_state_write(user, "Setting a breakpoint")
            inputs.check_nodes(served, field, options[field])
    earlier = request["context"] or {}
    new_context = {
        key: value
        for key, value in options.get("context", {}).items()
        if key not in earlier or earlier[key] != value
    }
    input_rules.check_context(user, new_context, served.policy)
    input_rules.check_tags(user, options.get("tags", ()))
    check_context(served.schema.context_schema, changed["context"])
    if new_context:  # It could alter what a reviewer has approved, or is looking at.
        guards = [approval.required_scope for approval in its_approvals]
        permissions.require_unguarded(user, guards, served.policy)
    return changed
