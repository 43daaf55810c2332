"""Erasing the uploads that have lapsed. Until then they only take up disk."""

import time
from functools import partial

from runwire.store import uploads
from runwire.store.batches import in_batches
from runwire.store.database import Database

SECONDS_BETWEEN_LOOKS = 60


async def erase_lapsed(database: Database) -> None:
    now = time.time()
    if await database.read(partial(uploads.any_has_lapsed, now=now)):
        await in_batches(partial(database.write, partial(uploads.erase_some, now=now)))
        database.erased()
