"""Following a thread from leg to leg."""

from collections.abc import AsyncGenerator

from sqlalchemy import Connection

from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.commands.start_point import read_head
from runwire.delivery.topics import of_owner
from runwire.delivery.waiting import listening
from runwire.langgraph_api import api_runs
from runwire.langgraph_api.api_runs import ApiRun
from runwire.store.rows import Thread


async def follow_thread(
    server: Server, user: User, thread: Thread, after: ApiRun | None, *, inclusive: bool
) -> AsyncGenerator[ApiRun, None]:
    """A thread's legs from one, or all of them, as they come. Ask for each when the last ends."""
    if after and inclusive:
        yield after

    def read(sql: Connection) -> ApiRun | None:
        read_head(sql, user, thread.id)
        return api_runs.following(sql, thread.id, after)

    with listening(server.source.hub, of_owner(thread.owner), thread.id) as bell:
        while True:
            bell.clear()
            if api_run := await server.database.read(read):
                yield api_run
                after = api_run
            else:
                await bell.wait()
