"""Handing what was made with no auth to a real user. It can be stopped, and run again."""

from collections import Counter
from functools import partial

import structlog

from runwire.access.identity import LOCAL, User
from runwire.graphs.checkpoints import Persistence
from runwire.store import owners
from runwire.store.database import Database

log = structlog.get_logger()

_ITEMS_IN_A_PAGE = 100


async def mention(database: Database) -> None:
    """For a server that has auth, whose users would otherwise miss those threads."""
    count = await database.read(partial(owners.count_threads, owner=LOCAL.identity))
    if count:
        log.warning(
            "threads_of_no_user",
            threads=count,
            detail="These were made with no auth. `runwire hand-over USER` gives them to a user.",
        )


async def hand_over(database: Database, persistence: Persistence, user: User) -> Counter[str]:
    """Return how many of each kind of thing were moved, and how many items were `left`."""
    moved = Counter[str]()
    # Crons go first, or one could fire with every scope in a thread that is already the user's.
    for step in (
        owners.move_records,
        owners.move_a_thread,
        owners.move_some_remains,
        owners.move_unused_uploads,
    ):
        while batch := await database.write(partial(step, owner=LOCAL.identity, to=user.identity)):
            moved += batch
    return moved + await _move_items(persistence, user)


async def _move_items(persistence: Persistence, user: User) -> Counter[str]:
    """An item stays where the user has a different one under the same key."""
    store = persistence.store
    root = LOCAL.store_namespace
    moved = 0
    left: set[tuple[tuple[str, ...], str]] = set()
    while True:
        found = await store.asearch(root, limit=len(left) + _ITEMS_IN_A_PAGE, refresh_ttl=False)
        items = [item for item in found if (item.namespace, item.key) not in left]
        if not items:
            return Counter(items=moved, left=len(left))
        for item in items:
            namespace = (*user.store_namespace, *item.namespace[len(root) :])
            theirs = await store.aget(namespace, item.key, refresh_ttl=False)
            if theirs and theirs.value != item.value:
                left.add((item.namespace, item.key))
                continue
            await store.aput(namespace, item.key, item.value)
            await store.adelete(item.namespace, item.key)
            moved += 1
