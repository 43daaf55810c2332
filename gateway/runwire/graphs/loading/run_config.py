"""What a graph and its factory are told of their run, in the terms of LangGraph's server."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID, uuid5

from langchain_core.runnables import RunnableConfig
from langgraph.store.base import BaseStore
from langgraph_sdk.runtime import AccessContext, ServerRuntime

from runwire.access.callers import as_user
from runwire.access.identity import ProjectUser
from runwire.access.input_rules import without_reserved
from runwire.graphs.langgraph_private import new_server_runtime
from runwire.graphs.loading.context import build_context
from runwire.store.rows import Request

_ASSISTANT_IDS = UUID("0b5c1f0e-6f6d-4c53-9a52-72756e776972")


def assistant_id(graph: str) -> str:
    return str(uuid5(_ASSISTANT_IDS, graph))


def thread_config(graph: str, thread_id: str, request: Request | None) -> RunnableConfig:
    """The config for a thread's state. A factory must give the same graph to read as to run."""
    names = {"thread_id": thread_id, "graph_id": graph, "assistant_id": assistant_id(graph)}
    if request is None:
        return {"configurable": names, "metadata": dict(names)}
    names["assistant_id"] = request.get("assistant_id", names["assistant_id"])
    user = as_user(request["caller"])
    # Graphs written before `context` existed look for the same values here.
    configurable = without_reserved({**(request["context"] or {}), **request.get("headers", {})})
    if isinstance(user, ProjectUser):
        configurable.setdefault("user_id", user.identity)
    configurable |= {
        **names,
        "langgraph_auth_user": user,
        "langgraph_auth_user_id": user.identity,
        "langgraph_auth_permissions": user["permissions"],
    }
    metadata = without_reserved(request["metadata"] or {}) | names
    return {"configurable": configurable, "metadata": metadata}


def run_config(
    config: RunnableConfig, run_id: str, request: Request, thread_metadata: Mapping[str, Any]
) -> RunnableConfig:
    """A thread's config, with what only an execution has."""
    whole: RunnableConfig = {
        "configurable": {**config["configurable"], "run_id": run_id},
        "metadata": {**without_reserved(thread_metadata), **config["metadata"], "run_id": run_id},
    }
    if "tags" in request:
        whole["tags"] = request["tags"]
    if "run_name" in request:
        whole["run_name"] = request["run_name"]
    if "max_concurrency" in request:
        whole["max_concurrency"] = request["max_concurrency"]
    return whole


def private_values(request: Request) -> dict[str, Any]:
    """What the project put in a run's config, for the graph alone to see."""
    context = request["context"] or {}
    by_handler = {key: context[key] for key in request.get("private_keys", ()) if key in context}
    return by_handler | request.get("headers", {})


def without(private: Mapping[str, Any], data: Any) -> Any:
    """A raw event less those values. LangGraph puts the config, or pieces of it, in several."""
    if isinstance(data, list):
        return [without(private, item) for item in data]
    if isinstance(data, dict):
        return {k: without(private, v) for k, v in data.items() if private.get(k, ...) != v}
    return data


def server_runtime(
    purpose: AccessContext, config: RunnableConfig, store: BaseStore, context: Any = None
) -> ServerRuntime[Any]:
    """The argument of a factory that asks for a `ServerRuntime`."""
    user = config["configurable"].get("langgraph_auth_user")
    return new_server_runtime(purpose, user, store, context)


class FactoryContext(dict[str, Any]):
    """The context for a factory, which is called before its graph can say what its schema is.

    LangGraph's server passes the dict that was sent, while its SDK documents an instance of the
    schema. Factories are written for either, so this is that dict with the instance's attributes.
    """

    def __init__(self, schema: Any, given: Mapping[str, Any] | None) -> None:
        super().__init__(given or {})
        self._schema = schema

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self:
            return self[name]
        return getattr(build_context(self._schema, dict(self)), name)
