"""Deleting a run: stopping it, and then erasing it. `runs/thinning/run_deletion.py` says how."""

import asyncio

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.cancel import requested_by
from runwire.commands.context import Server
from runwire.delivery.waiting import until
from runwire.runs import lifecycle
from runwire.runs.thinning import run_deletion
from runwire.runs.transaction import Transaction
from runwire.store.erasures import Erasure
from runwire_protocol import ENDED, Refusal

_STOP_SECONDS = 10


async def delete_run(server: Server, user: User, run_id: str) -> None:
    def stop_or_hide(transaction: Transaction) -> Erasure | None:
        run = permissions.removable(user, transaction.run(run_id), "run")
        transaction.keyring.require(run.key_id)
        run_deletion.require_deletable(transaction, run)
        if run.ended_at is not None:
            return run_deletion.begin(transaction, run)
        lifecycle.cancel(transaction, run, requested_by(user))
        return None

    while not (erasure := await server.journal.change(stop_or_hide)):
        try:
            await asyncio.wait_for(until(server.source, run_id, ENDED), _STOP_SECONDS)
        except TimeoutError:
            raise Refusal("thread_busy", "This run is still being stopped. Try again.") from None
    try:
        await run_deletion.finish(server.database, server.persistence, server.indexer, erasure)
    except Refusal as refusal:
        server.upkeep.look_by(0)
        if refusal.code not in ("thread_busy", "conflict"):  # Then it is finished after that run.
            raise
