"""Keeping off the screen what `PIIMiddleware(apply_to_output=True)` is about to redact.

It acts in a step after the model's, by when the raw answer would have been sent and stored. So such
an agent's model does not stream, and its message is shown as the middleware will leave it.
"""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from runwire.graphs.events.tasks import Task, node_names
from runwire.graphs.loading.factories import Graph


class OutputRedaction:
    def __init__(self) -> None:
        self._by_path: dict[tuple[str, ...], list[Any]] = {}

    def find_in(self, graph: Graph) -> None:
        for path, each in [("", graph), *graph.get_subgraphs(recurse=True)]:
            if found := list(_redacting_middleware(each)):
                self._by_path[(*filter(None, path.split("|")), "model")] = found[::-1]

    def covers(self, task: Task) -> bool:
        return bool(self._middleware_of(task))

    def applied(self, task: Task, message: BaseMessage) -> BaseMessage:
        """A message that the middleware blocks comes back empty."""
        for middleware in self._middleware_of(task):
            from langchain.agents.middleware import PIIDetectionError

            try:
                update = middleware.after_model({"messages": [message]}, None)
            except PIIDetectionError:
                return AIMessage("", id=message.id)
            message = update["messages"][-1] if update else message
        return message

    def _middleware_of(self, task: Task) -> list[Any]:
        if not self._by_path:
            return []
        return self._by_path.get((*node_names(task.ns), task.node), [])


def _redacting_middleware(graph: Any) -> Iterator[Any]:
    for name, node in getattr(graph, "nodes", {}).items():
        if name.endswith(".after_model"):
            from langchain.agents.middleware import PIIMiddleware  # Slow, unless it is in use.

            owner = getattr(getattr(node.bound, "afunc", None), "__self__", None)
            if isinstance(owner, PIIMiddleware) and owner.apply_to_output:
                yield owner
