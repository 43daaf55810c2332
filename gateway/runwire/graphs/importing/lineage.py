"""How a thread's checkpoints hang together, and which lines of them are runs.

A checkpointer does not record runs. But a turn begins at a checkpoint that holds its input, so a
run is the line from one of those to where the next turn began, or to the end of a branch:

    i1 - a - b - i2 - c - d        three runs: i1 a b, and its two children i2 c d and i2 c e
                       \\
                        e
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from langgraph.constants import START

from runwire.graphs.importing.sources.source import Saved


@dataclass(frozen=True, slots=True)
class Link:
    id: str
    parent_id: str | None
    has_input: bool


class Lineage:
    def __init__(self) -> None:
        self._root: dict[str, Link] = {}
        self._inner: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
        """By the namespace and id of a checkpoint, the ids that each subgraph of its step made."""

    def add(self, saved: Saved) -> None:
        checkpoint_id = saved.checkpoint["id"]
        if not saved.ns:
            has_input = START in saved.checkpoint["channel_values"]
            self._root[checkpoint_id] = Link(checkpoint_id, saved.parent_id, has_input)
        elif parents := saved.metadata.get("parents"):
            outer = max(parents, key=len)
            self._inner[outer, parents[outer]].setdefault(saved.ns, []).append(checkpoint_id)

    @property
    def head_id(self) -> str | None:
        """The newest, from which LangGraph would go on. Its ids sort by time."""
        return max(self._root, default=None)

    def inner(self, ns: str, checkpoint_id: str) -> Mapping[str, list[str]]:
        return self._inner.get((ns, checkpoint_id), {})

    def lines(self) -> Iterator[list[Link]]:
        """Each after the one whose end is its first link's parent. The last ends at the head."""
        links = self._links
        continued = {link.parent_id for link in links.values() if not link.has_input}
        followed = {link.parent_id for link in links.values() if link.has_input}
        for end in links.values():
            if end.id in followed or end.id not in continued:
                line = [end]
                while line[-1].parent_id and not line[-1].has_input:
                    line.append(links[line[-1].parent_id])
                yield line[::-1]

    @cached_property
    def _links(self) -> dict[str, Link]:
        """Oldest first."""
        links: dict[str, Link] = {}
        previous_id = None
        for checkpoint_id, link in sorted(self._root.items()):
            parent_id = link.parent_id
            if parent_id and parent_id not in links:  # It was pruned, or was never saved.
                parent_id = previous_id
            # An edited message is new input at the checkpoint of the old one, which it replaces.
            if link.has_input and parent_id and links[parent_id].has_input:
                parent_id = links[parent_id].parent_id
            links[checkpoint_id] = replace(link, parent_id=parent_id)
            previous_id = checkpoint_id
        return links
