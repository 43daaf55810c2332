"""Memory for each socket that does nothing."""

import asyncio

from benchmarks.stage import Stage
from benchmarks.workloads import Figures, in_lanes


async def measure(stage: Stage) -> Figures:
    nodes, size = await stage.shared(), stage.scaled(10_000)
    before = nodes.memory()
    async with nodes.crowd(size) as sockets:
        await asyncio.sleep(0.5)
        grown = nodes.memory() - before
        # A socket that the server had dropped would cost nothing.
        await in_lanes(lambda number: sockets[number].ask("ping"), size, at_once=100)
    return {"sockets": size, "kib_per_socket": grown / size / 1024}
