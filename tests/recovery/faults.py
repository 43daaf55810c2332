"""What the chaos tests do to servers and their database, several things at a time."""

import asyncio
import itertools
import signal
from collections import Counter

import psycopg

from tests.recovery.fault_cases import LEASE


class Chaos:
    """Each victim suffers one fault after another, until there have been `total` in all."""

    def __init__(self, total, dice, before_each):
        self.done = Counter()
        self._left = total
        self._dice = dice
        self._before_each = before_each

    async def torment(self, faults, *, rest):
        """Each of `faults` comes once, then all again in a random order. `rest` is in seconds."""
        rounds = (self._dice.sample(faults, len(faults)) for _ in itertools.count())
        for fault in itertools.chain.from_iterable(rounds):
            if not self._left:
                return
            self._left -= 1
            await self._before_each()
            await fault()
            self.done[fault.__name__] += 1
            await asyncio.sleep(self._dice.uniform(0, 2 * rest))


class ServerFaults:
    def __init__(self, server):
        self._server = server

    async def server_killed(self):
        await self._server.kill()
        await self._start()

    async def server_drained(self):
        assert await self._server.stop() == 0
        await self._start()

    async def server_frozen(self):
        self._server.signal(signal.SIGSTOP)
        await asyncio.sleep(1.5 * LEASE)
        self._server.signal(signal.SIGCONT)

    async def _start(self):
        """A server that starts while its database is away exits. A supervisor tries again."""
        while True:
            logged = len(self._server.log)
            try:
                return await self._server.start()
            except AssertionError:
                said = self._server.log[logged:]
                if not any(
                    each in said for each in ("annot be opened", "annot open", "unavailable")
                ):
                    raise


class DatabaseFaults:
    def __init__(self, postgres):
        self._postgres = postgres

    async def database_restarted(self):
        await self._restart("fast")

    async def database_crashed(self):
        await self._restart("immediate")

    async def connections_cut(self):
        """Half of them, whatever they are in the middle of."""
        async with await psycopg.AsyncConnection.connect(self._postgres.url("postgres")) as sql:
            await sql.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname <> 'postgres' AND backend_type = 'client backend' AND random() < 0.5"
            )

    async def _restart(self, mode):
        await asyncio.to_thread(self._postgres.stop, mode)
        await asyncio.to_thread(self._postgres.start)
