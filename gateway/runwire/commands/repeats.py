"""Answering a command that is sent again with the run that it made the first time.

A client that loses its connection cannot know whether its `start` arrived, so it sends it again
with the same `run_id`. The run has a digest of its command, which tells that from another request.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.json_values import digest
from runwire.store import runs
from runwire_protocol import Refusal, commands
from runwire_protocol.results import Started


def digest_of(command: commands.Command) -> str:
    declared = type(command).model_fields  # Not `model_dump`, which would copy every value.
    given = {name: value for name, value in command if value != declared[name].default}
    return digest([command.name, given])


async def once(
    server: Server,
    user: User,
    command: commands.Command,
    run_id: str | None,
    attempt: Callable[[], Awaitable[Started]],
) -> Started:
    """Make the run or, if that is refused because it was already made, answer as before.

    Looking only after a refusal costs a new run nothing, and leaves no gap for a race.
    """
    try:
        return await attempt()
    except Refusal:
        earlier = await earlier_run(server, user, command, run_id)
        if earlier is None:
            raise
        return earlier


async def earlier_run(
    server: Server, user: User, command: commands.Command, run_id: str | None
) -> Started | None:
    """The run that this very command has already made. Refuses an id that is another's."""
    if run_id is None:
        return None
    run = await server.database.read(partial(runs.get, run_id=run_id))
    if run is None:
        return None
    if not permissions.can_read(user, run):
        raise Refusal("not_found", "There is no such run.")
    if run.deleted:
        raise Refusal("conflict", "This run_id belongs to a run that was deleted.")
    is_same = partial(runs.has_digest, run=run, digest=digest_of(command))
    if not (permissions.owns(user, run) and await server.database.read(is_same)):
        raise Refusal("conflict", "This run_id was taken by a different request.")
    await server.database.flush()  # The first may still be waiting for the disk.
    return Started(run_id=run.id, thread_id=run.thread_id)
