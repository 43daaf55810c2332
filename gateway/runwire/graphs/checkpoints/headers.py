"""Listing a thread's checkpoints without their state, where the checkpointer can."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

MARK = "written_by_runwire"
"""A key in the metadata of each checkpoint that Runwire writes."""

_HEADERS_IN_A_PAGE = 500
_WHOLE_IN_A_PAGE = 20
_NO_LIMIT = 2**31


class Header(NamedTuple):
    id: str
    metadata: Mapping[str, Any]
    ns: str = ""
    parent_id: str | None = None

    @property
    def root_id(self) -> str:
        """Its own id or, for a subgraph's checkpoint, that of the root graph's."""
        return str((self.metadata.get("parents") or {}).get("", self.id))


@runtime_checkable
class ListsHeaders(Protocol):
    async def headers(self, thread_id: str, before: str | None, limit: int) -> list[Header]:
        """Newest first, subgraphs' included."""


async def page(
    saver: BaseCheckpointSaver[Any], thread_id: str, before: str | None, limit: int | None = None
) -> list[Header]:
    """The newest checkpoints, or those before one. By default, as many as are cheap to read."""
    if isinstance(saver, ListsHeaders):
        return await saver.headers(thread_id, before, limit or _HEADERS_IN_A_PAGE)
    thread = {"thread_id": thread_id}
    bound = RunnableConfig(configurable=thread | {"checkpoint_id": before}) if before else None
    limit = limit or _WHOLE_IN_A_PAGE
    try:
        listing = saver.alist({"configurable": thread}, before=bound, limit=limit)
        found = [saved async for saved in listing]
    except NotImplementedError:  # A project's own checkpointer may keep only the newest.
        newest = await saver.aget_tuple({"configurable": thread | {"checkpoint_ns": ""}})
        found = [newest] if newest else []
    headers = map(_header, found)
    return [header for header in headers if before is None or header.id < before]


async def every(saver: BaseCheckpointSaver[Any], thread_id: str) -> list[Header]:
    """Not by pages, because the checkpoints of two subgraphs may share an id."""
    if isinstance(saver, ListsHeaders):
        return await saver.headers(thread_id, None, _NO_LIMIT)
    try:
        return [
            _header(each) async for each in saver.alist({"configurable": {"thread_id": thread_id}})
        ]
    except NotImplementedError:
        return await page(saver, thread_id, None)


def _header(saved: CheckpointTuple) -> Header:
    where = saved.config["configurable"]
    parent_id = (
        saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None
    )
    return Header(where["checkpoint_id"], saved.metadata, where.get("checkpoint_ns", ""), parent_id)
