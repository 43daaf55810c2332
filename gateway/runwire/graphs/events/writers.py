"""Which task gave something to its stream writer. LangGraph's stream says only which graph."""

from dataclasses import dataclass, replace
from typing import Any

from langgraph.runtime import Runtime

from runwire.graphs.events.tasks import task_id_in
from runwire.graphs.node_config import node_config


class Writers:
    """Notes each write on the writer's own thread, before its part of the stream is queued."""

    def __init__(self) -> None:
        self._unread: dict[int, list[str]] = {}
        """Task ids by the `id` of what they wrote, which may be one constant for them all."""

    def runtime(self, **fields: Any) -> Runtime[Any]:
        """A runtime for a root graph to inherit from. Its subgraphs then use the same writer."""
        return _Noting(writers=self, **fields)

    def note(self, written: object) -> None:
        path = node_config().get("configurable", {}).get("checkpoint_ns", "")
        self._unread.setdefault(id(written), []).append(task_id_in(path))

    def task_that_wrote(self, written: object) -> str | None:
        """Ask once for each part. A node that streams a graph by itself gives it another writer."""
        task_ids = self._unread.get(id(written))
        if not task_ids:
            return None
        if len(task_ids) == 1:
            del self._unread[id(written)]
        return task_ids.pop(0)


@dataclass(frozen=True, kw_only=True)
class _Noting(Runtime[Any]):  # type: ignore[misc]  # mypy misses that `Runtime` is frozen.
    writers: Writers

    def merge(self, other: Runtime[Any]) -> Runtime[Any]:
        def write(written: Any) -> None:
            self.writers.note(written)
            other.stream_writer(written)

        return replace(super().merge(other), stream_writer=write)
