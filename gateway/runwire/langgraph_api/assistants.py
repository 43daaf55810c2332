"""Finding an assistant. Each graph is one, known by its name or by a UUID made from that.

Any other was written by a user, and gives a graph's runs their config, context and metadata.
"""

from functools import partial
from typing import Any
from uuid import UUID, uuid5

from runwire.access.identity import User
from runwire.commands.authorization import as_id
from runwire.commands.context import Server
from runwire.commands.record_access import access_to
from runwire.graphs.loading.catalog import Served
from runwire.graphs.loading.run_config import assistant_id
from runwire.langgraph_api import models
from runwire.store import assistants
from runwire.store.rows import Assistant

GRAPHS_METADATA = {"created_by": "system"}

_LANGGRAPH_IDS = UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")


def _ids_of(graph: str) -> tuple[str, str]:
    """Front ends are configured with the id that LangGraph's server gave the same graph."""
    return assistant_id(graph), str(uuid5(_LANGGRAPH_IDS, graph))


def graph_named(server: Server, name_or_id: str) -> str | None:
    graphs = server.catalog.graphs
    if name_or_id in graphs:
        return name_or_id
    return next((name for name in graphs if name_or_id in _ids_of(name)), None)


def served_as(server: Server, name_or_id: str) -> Served:
    return server.catalog.get(graph_named(server, name_or_id) or name_or_id)


def canonical_id(server: Server, name_or_id: str) -> str:
    graph = graph_named(server, name_or_id)
    return assistant_id(graph) if graph else name_or_id.lower()


def of_graph(served: Served) -> Assistant:
    definition = {"config": {}, "context": {}, "description": served.source.description}
    name = served.name
    return Assistant(assistant_id(name), 1, "", name, name, GRAPHS_METADATA, definition, 0, 0)


async def find(server: Server, user: User, name_or_id: str) -> Assistant:
    """One that the caller may run: a graph's own, or a written one that they may read."""
    written_id = as_id(name_or_id.lower())
    if graph_named(server, name_or_id) or not isinstance(written_id, UUID):
        return of_graph(served_as(server, name_or_id))
    access = await access_to(server, user, "assistant", written_id)
    found = await server.database.read(partial(assistants.get, assistant_id=str(written_id)))
    assistant = access.require(found)
    server.database.keyring.require(assistant.key_id)
    return assistant


async def with_assistant(server: Server, user: User, body: models.NewRun) -> models.NewRun:
    """The request with its assistant's settings under its own, and naming the graph."""
    if graph_named(server, body.assistant_id):
        return body
    assistant = await find(server, user, body.assistant_id)
    settings: dict[str, Any] = {key: assistant.definition[key] for key in ("config", "context")}
    defaults = models.Configured.read({**settings, "metadata": assistant.metadata})
    return body.over(assistant.id, defaults).model_copy(update={"assistant_id": assistant.graph})
