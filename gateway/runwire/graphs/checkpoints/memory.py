"""Checkpoints in this process's memory."""

from collections.abc import Collection

from langgraph.checkpoint.memory import InMemorySaver

from runwire.graphs.checkpoints.headers import Header


class MemorySaver(InMemorySaver):
    async def erase(self, thread_id: str, doomed: Collection[Header]) -> None:
        """Their values stay. To tell which are only theirs would take the graph's cipher."""
        for header in doomed:
            self.storage[thread_id][header.ns].pop(header.id, None)
            self.writes.pop((thread_id, header.ns, header.id), None)
