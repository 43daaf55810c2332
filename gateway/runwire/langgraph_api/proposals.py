"""What comes before a run is planned: its assistant's settings, and a project's auth handlers."""

from dataclasses import replace
from typing import Any

from runwire.access.identity import User
from runwire.commands.authorization import ProposedRun, for_run
from runwire.commands.context import Server
from runwire.langgraph_api import models
from runwire.langgraph_api.assistants import served_as, with_assistant
from runwire.langgraph_api.ignored_fields import Ignored, sift_context


async def propose(
    server: Server, user: User, thread_id: str | None, body: models.NewRun, ignored: Ignored
) -> tuple[User, models.NewRun]:
    """The user, allowed to ask for this run, and the request as it is to be carried out."""
    body = await with_assistant(server, user, body)
    if server.handlers is None:
        return user, body
    served = served_as(server, body.assistant_id)
    # The handler must not see a key that is then left out, or it would take it as set.
    body = sift_context(served, user, body, ignored)
    proposed = replace(
        as_proposed(body, body.command.model_dump(exclude_unset=True) or None),
        graph=served.name,
        assistant_id=body.written_assistant_id,
        input=body.input,
        if_busy=body.multitask_strategy,
        after_seconds=body.after_seconds,
        may_create_thread=thread_id is None or body.if_not_exists == "create",
        more=body.model_dump(include={"stream_mode", "interrupt_before", "interrupt_after"}),
    )
    user, given = await for_run(server, user, thread_id, proposed)
    return user, body.model_copy(update={"input": given})


def as_proposed(body: models.Configured, command: dict[str, Any] | None) -> ProposedRun:
    return ProposedRun(
        command=command,
        context=body.whole_context,
        metadata=body.whole_metadata,
        config=dict(body.settings),
    )
