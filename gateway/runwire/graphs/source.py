"""Where a served graph comes from."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

Graph = Pregel[Any, Any, Any, Any]


@dataclass(frozen=True)
class GraphSource:
    """A user's graph in any form, behind one way to get it compiled.

    `open` is entered for each leg and each read of state, so a factory sees every run's config.
    `origin` names the file and attribute, for messages.
    """

    origin: str
    open: Callable[[RunnableConfig], AbstractAsyncContextManager[Graph]]
    description: str = ""
    takes_config: bool = False
