"""Putting this API's runs, answers and cancels to a project's auth handlers."""

from dataclasses import replace
from typing import Any

from runwire.commands.authorization import for_run
from runwire.langgraph_api import models, run_requests
from runwire.langgraph_api.api_runs import ApiRun
from runwire.langgraph_api.ignored_fields import Ignored
from runwire.langgraph_api.proposals import as_proposed, propose
from runwire.langgraph_api.routes.routing import Call


async def launch(call: Call, body: models.NewRun, ignored: Ignored) -> tuple[Call, ApiRun]:
    """Start a leg, and return it with a call that may follow it."""
    thread_id = call.path.thread_id
    user, body = await propose(call.server, call.user, thread_id, body, ignored)
    api_run = await run_requests.launch(call.server, user, thread_id, body, ignored, call.arrived)
    return replace(call, user=user), api_run


async def allowed_to_answer(call: Call, body: models.Responding, answers: dict[str, Any]) -> Call:
    command = {"resume": answers, "update": body.update}
    proposed = as_proposed(body, command | body.model_dump(include={"goto"}, exclude_unset=True))
    user, _ = await for_run(call.server, call.user, call.thread_id, proposed)
    return replace(call, user=user)


async def allowed_to_cancel(call: Call, run_ids: list[str], action: str = "interrupt") -> Call:
    return await call.allowed_to("update", {"action": action, "metadata": {"run_ids": [*run_ids]}})
