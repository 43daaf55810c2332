"""Threads for the table of entries to aim at, made once and copied for each case.

Running the agent and reading its history cost more than the attempts do. So each case's server
starts on a copy of files that already hold a few threads, and a thread is read again only if
something was committed to those files.
"""

import shutil
import sqlite3
from contextlib import closing

from tests.security.callers import TargetThread, token_of
from tests.support.server import Server
from tests.support.wire import WebSocketWire

OWNER = "owner with state:write"
SPARES = 5
"""Each caller who changes a thread uses one up. Usually those are the owners and the admin."""


class StoredThreads:
    """Alice's threads on each course, as a server with this `auth` stores them."""

    def __init__(self, agent, auth, tmp_path_factory):
        self.agent = agent
        self.auth = auth
        self._tmp_path_factory = tmp_path_factory
        self._made = {}

    async def copy(self, course, destination):
        """Put the SQLite files in that folder, and return the threads that they hold."""
        if course not in self._made:
            self._made[course] = await self._make(course)
        folder, threads = self._made[course]
        shutil.copytree(folder, destination, dirs_exist_ok=True)
        return list(threads)

    async def _make(self, course):
        folder = self._tmp_path_factory.mktemp(course)
        settings = {"database": f"sqlite:///{folder / 'runwire.db'}", "policy": self.agent.policy}
        server = Server(self.agent.graphs, self.auth, settings)
        await server.start()
        try:
            async with WebSocketWire(server.url, token_of(OWNER)) as wire:
                return folder, [await TargetThread.reach(wire, course) for _ in range(SPARES)]
        finally:
            await server.stop()


class CommitCounter:
    """Tells whether anything was committed to the database in a folder, checkpoints included."""

    def __init__(self, folder, stack):
        address = f"file:{folder / 'runwire.db'}?mode=ro"
        self._file = stack.enter_context(closing(sqlite3.connect(address, uri=True)))

    def read(self):
        """A value that changes with each commit by another connection."""
        return self._file.execute("PRAGMA data_version").fetchone()
