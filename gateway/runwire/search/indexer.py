"""Indexing what has been queued, in batches and off the path of runs.

That happens a little after runs have changed, and at once before a search.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any

import structlog

from runwire.graphs.loading import inputs
from runwire.long_work import give_way
from runwire.search import words
from runwire.store.batches import in_batches
from runwire.store.database import Database, Unavailable
from runwire.store.search import backlog, terms, volumes
from runwire.store.search.backlog import Source

log = structlog.get_logger()

_GATHER_SECONDS = 2
_PATIENCE_SECONDS = 1
"""A search waits no longer for a backlog, such as an upgrade leaves. The newest comes first."""
_MAX_TERMS = 250_000
"""Of one run."""


class Indexer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._woken = asyncio.Event()
        self._indexing = asyncio.Lock()

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Begin with what the last process left, and go on until cancelled."""
        while True:
            self._woken.clear()
            try:
                await in_batches(self._index_some)
                await self._fill_volumes()
            except Unavailable:
                self.wake()
            except Exception:
                log.exception("indexing_failed")
            await self._woken.wait()
            await asyncio.sleep(_GATHER_SECONDS)

    async def catch_up(self) -> None:
        """Index what has been committed so far, by any server."""
        deadline = time.monotonic() + _PATIENCE_SECONDS

        async def index_some() -> bool:
            return await self._index_some() and time.monotonic() < deadline

        await in_batches(index_some)
        self.wake()

    async def _index_some(self) -> bool:
        """Return whether more may be left."""
        async with self._indexing:
            due = await self._database.read(backlog.newest)
            if due is None:
                return False
            change = terms.Change()
            for source in due.sources:
                change.revise(source.place, source.indexed, await self._terms_of(source))
            if change.stale_keys:
                await in_batches(partial(self._database.write, change.drop_a_volume))
            await give_way()
            is_stored = await self._database.write(partial(backlog.settle, due=due, change=change))
            if change.stale_keys:
                self._database.erased()
            return due.has_more or not is_stored

    async def _terms_of(self, source: Source) -> set[str]:
        keyring = self._database.keyring
        key_id = source.key_id or keyring.ids_by_graph.get(source.graph)
        found: set[str] = set()
        # The shortest first, so that one huge message does not crowd the others out.
        for text in sorted(_texts_of(source), key=len):
            for piece in words.pieces_of(text):
                await give_way()
                new: Iterable[str] = words.of_text(piece)
                if key_id is not None:
                    digest = partial(words.digest, keyring.keys[key_id])
                    new = map(digest, dict.fromkeys(words.beginnings(new)))
                found.update(islice(new, _MAX_TERMS - len(found)))
                if len(found) == _MAX_TERMS:
                    return found
        return found

    async def _fill_volumes(self) -> None:
        if self._database.remote:
            return
        for volume in await self._database.read(volumes.unfilled):
            await in_batches(partial(self._database.write, volume.fill_some))


def _texts_of(source: Source) -> list[str]:
    """What the transcript shows, which is the same for everyone who may read it."""
    if source.snapshot:
        whole = (each for each in source.snapshot["messages"] if not each.get("streaming"))
        return [text for message in whole for text in _texts_in(message)]
    said = source.request and inputs.said(source.request)
    return _texts_in(said) if said else [source.title]


def _texts_in(message: Mapping[str, Any]) -> list[str]:
    """Its `text` joins its blocks with no space, which hides the first word after a picture."""
    texts = [block.get("text") for block in message.get("blocks", ()) if block["type"] == "text"]
    return [message["text"], *(each for each in texts[1:] if isinstance(each, str))]


async def erase(database: Database, thread_id: str) -> None:
    """Take a thread that is being deleted out of the index."""
    await in_batches(partial(database.write, partial(terms.erase_some, thread_id=thread_id)))
