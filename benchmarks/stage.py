"""What a scenario is given: a kind of database, a scale, and servers that are already warm."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from benchmarks.databases import fresh
from benchmarks.servers import Servers, runwire
from benchmarks.workloads import scaled


class Stage:
    """Lasts for one round on one kind of database."""

    def __init__(self, database: str, scale: float, stack: AsyncExitStack) -> None:
        self.database = database
        self.scale = scale
        self._stack = stack
        self._shared: Servers | None = None

    def scaled(self, full: int, least: int = 1) -> int:
        return scaled(full, self.scale, least)

    @asynccontextmanager
    async def own(self, roles: Sequence[str] = ("all",)) -> AsyncIterator[Servers]:
        """New servers on a new database, for figures that earlier load would change."""
        with fresh(self.database) as database:
            async with runwire(database, self.scale, roles) as servers:
                yield servers

    async def shared(self) -> Servers:
        """The round's servers. Leave them with no run unfinished."""
        self._shared = self._shared or await self._stack.enter_async_context(self.own())
        return self._shared
