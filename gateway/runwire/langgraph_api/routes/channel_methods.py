"""The channel protocol's methods that are another form of a route, or of a run's snapshot."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Annotated, Any, Literal

from pydantic import Field

from runwire.langgraph_api import api_runs, models
from runwire.langgraph_api.routes.history import past_states
from runwire.langgraph_api.routes.routing import Call
from runwire.langgraph_api.routes.states import read_state
from runwire.langgraph_api.thread_reader import ThreadReader
from runwire.store import snapshots
from runwire_protocol import Refusal
from runwire_protocol.commands import Name, PageSize
from runwire_protocol.limits import FILLS_COMMAND, Input, Object

_STATUS = {
    "queued": "started",
    "started": "running",
    "running": "running",
    "cancelling": "running",
    "waiting": "interrupted",
    "cancelled": "interrupted",
    "failed": "failed",
}
"""Of a run or a node. Any other has completed."""


class _Within(models.Body):
    namespace: models.Labels = Field(default_factory=list)

    @property
    def checkpoint(self) -> dict[str, str]:
        return {"checkpoint_ns": "|".join(self.namespace)}


class StateGet(_Within):
    keys: models.Labels | None = None


class Listing(_Within):
    limit: PageSize = 10
    before: Name | None = None


class Tree(models.Body):
    run_id: Name | None = None


class Fork(models.Body):
    checkpoint_id: Name
    input: Input = None
    config: Object | None = None


class _Message(models.Body):
    role: Literal["user", "system"]
    content: Annotated[str, FILLS_COMMAND]
    called: Name | None = Field(None, alias="name")


class Injection(models.Body):
    namespace: Annotated[list[Name], Field(max_length=0)] = Field(default_factory=list)
    message: _Message


async def _state(call: Call, params: Object) -> dict[str, Any]:
    wanted = StateGet.read(params)
    ns = models.StateRead.read({"checkpoint": wanted.checkpoint}).checkpoint.checkpoint_ns
    state = await read_state(call, None, ns, subgraphs=False)
    values = state["values"]
    if wanted.keys is not None and isinstance(values, dict):
        values = {key: values[key] for key in wanted.keys if key in values}
    where = {"checkpoint": {"id": state["checkpoint_id"], "ns": ns}}
    return {"values": values, **(where if state["checkpoint_id"] else {})}


async def _checkpoints(call: Call, params: Object) -> dict[str, Any]:
    wanted = Listing.read(params)
    asked = {"limit": wanted.limit, "before": wanted.before, "checkpoint": wanted.checkpoint}
    reader = await ThreadReader.read(call.server, call.user, call.thread_id)
    async with aclosing(past_states(call, reader, models.History.read(asked))) as states:
        found = [
            {
                "id": each["checkpoint_id"],
                "timestamp": each["created_at"],
                "step": each["metadata"].get("step"),
            }
            async for each in states
        ]
    return {"checkpoints": found}


async def _tree(call: Call, params: Object) -> dict[str, Any]:
    """The graph, and each subgraph in which a run has executed a node."""
    run_id = Tree.read(params).run_id
    await call.head()
    if run_id:
        api_run: api_runs.ApiRun | None = await api_runs.find(
            call.server, call.user, call.thread_id, run_id
        )
    else:
        api_run = await call.current_api_run()
    if api_run is None:
        raise Refusal("not_found", "This thread has had no run.")
    snapshot = await snapshots.of_run(call.server.database, api_run.run)
    statuses = {node["task_id"]: node["status"] for node in snapshot["nodes"]}

    def described(ns: tuple[str, ...], name: str, status: str) -> dict[str, Any]:
        shown = _STATUS.get(status, "completed")
        return {"namespace": [*ns], "graph_name": name, "status": shown, "children": []}

    graphs = {(): described((), snapshot["graph"], snapshot["status"])}
    for node in snapshot["nodes"]:
        path: tuple[Any, ...] = ()
        for segment in node.get("ns", ()):
            parent, path = graphs[path], (*path, segment)
            if path not in graphs:
                name, _, task_id = segment.partition(":")
                graphs[path] = described(path, name, statuses.get(task_id, snapshot["status"]))
                parent["children"].append(graphs[path])
    return {"tree": graphs[()]}


READS: dict[str, Callable[[Call, Object], Awaitable[dict[str, Any]]]] = {
    "state.get": _state,
    "state.listCheckpoints": _checkpoints,
    "agent.getTree": _tree,
}


def _forking(params: Object) -> Object:
    return dict(Fork.read(params))


def _injecting(params: Object) -> Object:
    """Nothing can be put into a step that is executing, so the message is the next turn."""
    message = Injection.read(params).message.model_dump(by_alias=True, exclude_none=True)
    return {"input": {"messages": [message]}, "multitask_strategy": "enqueue"}


STARTS: dict[str, Callable[[Object], Object]] = {"state.fork": _forking, "input.inject": _injecting}
"""Each gives the request for a run of the thread's own assistant."""
