"""Telling Runwire's checkpoints from those of another application on the same checkpointer.

Projects read their checkpointer by Runwire's thread ids, so the two share one space of ids. If an
application keeps a conversation under `order-7`, a run under that id would replace its state, and
deleting Runwire's thread would erase its history. So Runwire writes nothing under an id that
another began, and deletes nothing under an id that another has written to.

Each checkpoint that Runwire writes has `MARK` in its metadata. One from before there were marks is
known by its run, or by the index of checkpoints.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

import structlog
from sqlalchemy import Connection

from runwire.graphs.checkpoints import headers
from runwire.graphs.checkpoints.backend import Persistence
from runwire.graphs.checkpoints.headers import MARK, Header
from runwire.graphs.serializers import for_listing
from runwire.store import checkpoints, runs, threads
from runwire.store.database import Database, Unavailable
from runwire_protocol import Refusal

log = structlog.get_logger()


async def require_ours(database: Database, persistence: Persistence, thread_id: str) -> None:
    """Refuse an id that a caller gave, if another application's thread began under it."""
    oldest = await database.read(partial(checkpoints.oldest_id, thread_id=thread_id))
    earlier = await _page(persistence, thread_id, before=oldest, limit=1)
    if earlier and await foreign_ids(database, thread_id, earlier):
        raise Refusal(
            "conflict", "thread_id: another application has checkpoints under it. Choose another."
        )


async def may_delete(database: Database, persistence: Persistence, thread_id: str) -> bool:
    """Whether Runwire wrote all of a thread's checkpoints. Ask while it still has their index.

    Its own can't be deleted apart from the others, which may build on them.
    """
    before = None
    while page := await _page(persistence, thread_id, before):
        if await foreign_ids(database, thread_id, page):
            log.warning(
                "checkpoints_kept",
                thread_id=thread_id,
                detail="Another application has written under the id of this deleted thread.",
            )
            return False
        before = min(header.id for header in page)
        await asyncio.sleep(0)  # SQLite's queries never yield.
    return True


async def foreign_ids(database: Database, thread_id: str, among: Sequence[Header]) -> set[str]:
    """Of these checkpoints, those that Runwire's thread of that id did not write."""
    return await database.read(partial(foreign_among, thread_id=thread_id, among=among))


def foreign_among(sql: Connection, thread_id: str, among: Sequence[Header]) -> set[str]:
    if threads.get(sql, thread_id) is None:
        return {header.id for header in among}
    unmarked = [header for header in among if MARK not in header.metadata]
    indexed = checkpoints.indexed(sql, thread_id, {each.root_id for each in unmarked})
    unknown = [header for header in unmarked if header.root_id not in indexed]
    named = runs.get_many(sql, set(map(_run_id, unknown)))
    its_runs = {run.id for run in named if run.thread_id == thread_id}
    return {header.id for header in unknown if _run_id(header) not in its_runs}


def _run_id(header: Header) -> str:
    return str(header.metadata.get("run_id", ""))


async def _page(
    persistence: Persistence, thread_id: str, before: str | None, limit: int | None = None
) -> list[Header]:
    try:
        saver = for_listing(persistence.saver, persistence.graph_savers.values())
        return await headers.page(saver, thread_id, before, limit)
    except persistence.transient as error:
        raise Unavailable from error
