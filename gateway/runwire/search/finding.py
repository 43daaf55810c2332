"""Answering a query with a page of threads, most recently used first.

A full-text index lists a word's threads in no useful order. That is quick for a rare word, but for
one that is in every thread it is quicker to look at the newest few. So a search:

1. looks through the caller's newest threads, which is all that most callers and common words need;
2. asks the index for the rest, if one of the words is rare;
3. otherwise looks on, a stretch at a time.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from runwire.search import words
from runwire.store.conditions import Condition
from runwire.store.database import Database
from runwire.store.rows import ListedThread
from runwire.store.search import matching, volumes
from runwire.store.search.matching import Position, Search
from runwire.store.search.volumes import Forms

_RARE_ROWS = 5000
_SHORT_BYTES = 2
"""So short a prefix begins so many words that the index takes long even to count them."""


async def find(
    database: Database,
    query: str,
    *,
    among: Condition,
    graph: str | None,
    beyond: Position | None,
    limit: int,
) -> list[ListedThread]:
    wanted = _wanted(database, query)
    if not wanted:
        return []
    search = Search(among, graph, wanted)
    found, beyond = await database.read(partial(search.in_stretch, beyond=beyond, limit=limit))
    if beyond and len(found) < limit and (rare := await _rare_word(database, wanted)):
        forms, thread_ids = rare
        rest = Search(among, graph, [each for each in wanted if each != forms])
        read = partial(rest.in_threads, ids=thread_ids, beyond=beyond, limit=limit - len(found))
        return found + await database.read(read)
    while beyond and len(found) < limit:
        await asyncio.sleep(0)  # Reading SQLite never suspends.
        read_on = partial(search.in_stretch, beyond=beyond, limit=limit - len(found))
        more, beyond = await database.read(read_on)
        found += more
    return found


async def best_runs(
    database: Database, query: str, found: Sequence[ListedThread]
) -> dict[str, str]:
    """By thread, the id of the run that matches best. One that only its title found has none."""
    if not found:
        return {}
    ids = [thread.id for thread in found]
    wanted = _wanted(database, query)
    return await database.read(partial(matching.best_runs, thread_ids=ids, wanted=wanted))


def _wanted(database: Database, query: str) -> list[Forms]:
    keys = database.keyring.keys.values()
    return [(term, *(words.digest(key, term) for key in keys)) for term in words.of_query(query)]


async def _rare_word(database: Database, wanted: Sequence[Forms]) -> tuple[Forms, set[str]] | None:
    """One that few threads have, and their ids. A long word is the likeliest."""
    longest_first = sorted(wanted, key=lambda forms: -len(forms[0]))
    long_enough = [forms for forms in longest_first if len(forms[0].encode()) > _SHORT_BYTES]
    for forms in long_enough or longest_first[:1]:
        thread_ids = await _look_up(database, forms, _RARE_ROWS)
        if len(thread_ids) < _RARE_ROWS:
            return forms, set(thread_ids)
    return None


async def _look_up(database: Database, forms: Forms, limit: int) -> list[str]:
    """The thread of each row that has the word."""
    if database.remote:
        return await database.write(partial(matching.look_up_on_postgres, forms=forms, limit=limit))
    found: list[str] = []
    for volume in await database.read(volumes.every):
        await asyncio.sleep(0)
        found += await database.read(partial(volume.look_up, forms=forms, limit=limit - len(found)))
        if len(found) == limit:
            break
    return found
