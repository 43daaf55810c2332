"""`delete_thread`: stopping a thread's runs, and then erasing it."""

import asyncio

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.cancel import requested_by
from runwire.commands.context import Server
from runwire.delivery.waiting import until
from runwire.runs import deletion, lost_keys, queues
from runwire.runs.transaction import Transaction
from runwire.store.rows import Run
from runwire_protocol import ENDED, Refusal, commands
from runwire_protocol.results import Empty

_STOP_SECONDS = 10


async def delete_thread(server: Server, user: User, command: commands.DeleteThread) -> Empty:
    """Stop the thread's runs first, since a leg could otherwise leave a checkpoint behind."""

    def stop_or_erase(transaction: Transaction) -> Run | None:
        thread = permissions.removable(user, transaction.thread(command.thread_id), "thread")
        lost_keys.drop_unreadable(transaction, thread)
        queue = [*transaction.queue(thread), *transaction.delayed(thread)]
        if not queue:
            deletion.begin(transaction, thread)
        queues.cancel_all(transaction, queue, requested_by(user))
        return next(iter(queue), None)

    deadline = None
    while stopping := await queues.change(server.journal, stop_or_erase):
        deadline = deadline or asyncio.get_running_loop().time() + _STOP_SECONDS
        try:
            async with asyncio.timeout_at(deadline):
                await until(server.source, stopping.id, ENDED)
        except TimeoutError:
            raise Refusal("thread_busy", "Its run is still being stopped. Try again.") from None
    await deletion.finish(server.database, server.persistence, server.journal, command.thread_id)
    return Empty()
