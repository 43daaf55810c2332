"""The user for whom a graph's node or factory is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from langchain_core.runnables import RunnableConfig

from runwire.access.identity import User
from runwire.graphs.node_config import node_config

_FACTORY_CONFIG: ContextVar[RunnableConfig | None] = ContextVar("factory_config", default=None)


def current_user() -> User | None:
    for config in (node_config(), factory_config()):
        user = config.get("configurable", {}).get("langgraph_auth_user")
        # A project's route may pass a client's JSON to a graph as its config.
        if isinstance(user, User):
            return user
    return None


def factory_config() -> RunnableConfig:
    """Empty outside a factory, and outside the use of the graph that it made."""
    return _FACTORY_CONFIG.get() or {}


@contextmanager
def in_factory(config: RunnableConfig) -> Iterator[None]:
    """LangGraph keeps the config for the code of a node, but not for that of a factory."""
    token = _FACTORY_CONFIG.set(config)
    try:
        yield
    finally:
        _FACTORY_CONFIG.reset(token)
