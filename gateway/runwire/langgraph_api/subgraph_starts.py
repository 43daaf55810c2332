"""A request for a run that names a subgraph's checkpoint."""

from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.graphs.state.pending import current_checkpoints
from runwire.graphs.state.within_subgraph import path_to
from runwire.langgraph_api import models
from runwire.langgraph_api.thread_reader import ThreadReader
from runwire.store.rows import Place
from runwire_protocol import Refusal


async def located(
    server: Server, user: User, thread_id: str, body: models.NewRun
) -> tuple[models.NewRun, list[Place] | None]:
    """The request as if it named the root graph's checkpoint, and the way down from there.

    There is no way down if the subgraph now stands there, so that the thread simply goes on.
    """
    ns = body.checkpoint.checkpoint_ns
    if not ns:
        return body, None
    reader = await ThreadReader.read(server, user, thread_id)
    async with reader.opened(server) as state:
        within = await state.history_within(ns, at=body.checkpoint.checkpoint_id)
        current = await current_checkpoints(state.graph, state.at(""))
    found = await reader.own(server, within)
    if not found:
        raise Refusal("not_found", "checkpoint: there is no such checkpoint in this thread.")
    path = path_to(found[0])
    named = (path[-1]["ns"], path[-1]["checkpoint_id"])
    is_current = any((each.ns, each.checkpoint_id) == named for each in current)
    command = body.command
    brings_news = body.input is not None or command.answers or command.update or command.goto
    if brings_news and not is_current:
        raise Refusal(
            "invalid",
            "checkpoint: a run from a subgraph's earlier checkpoint takes no input or command.",
        )
    root_id = reader.head.checkpoint_id if is_current else path[0]["checkpoint_id"]
    at_root = models.NewRun.model_fields["checkpoint"].default
    body = body.model_copy(update={"checkpoint": at_root, "checkpoint_id": root_id})
    return body, None if is_current else path
