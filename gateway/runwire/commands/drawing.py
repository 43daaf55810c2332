"""`get_drawing`: the shape of a run's graph."""

import asyncio
from functools import partial

import structlog

from runwire.access.identity import User
from runwire.commands.authorization import as_id, assistants_rule
from runwire.commands.context import Server
from runwire.graphs.drawing import drawing_of
from runwire.graphs.loading.run_config import assistant_id
from runwire.graphs.state.thread_state import thread_state
from runwire.store import runs
from runwire_protocol import Refusal, commands
from runwire_protocol.results import Drawing

log = structlog.get_logger()


async def get_drawing(server: Server, user: User, command: commands.GetDrawing) -> Drawing:
    run = await server.readable_run(user, command.run_id)
    # As for `list_graphs`, a project's handler may refuse, and its filter does not apply.
    await assistants_rule(server, user, "read", {"assistant_id": as_id(assistant_id(run.graph))})
    if run.graph not in server.catalog.graphs:
        raise Refusal("not_found", f"The graph {run.graph!r} is no longer served.")
    # With the run's own request, since a factory may give each run another graph.
    request = await server.database.read(partial(runs.request, run=run))
    try:
        async with thread_state(
            server.catalog.get(run.graph), run.thread_id, None, request
        ) as state:
            return await asyncio.to_thread(drawing_of, state.graph)
    except Exception:
        log.warning("graph_not_drawn", graph=run.graph, run_id=run.id, exc_info=True)
        message = f"The graph {run.graph!r} cannot be drawn. The server's log says why."
        raise Refusal("internal", message) from None
