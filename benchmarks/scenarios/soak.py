"""Many short runs, each on a new thread. One in five is cancelled, and one in ten loses its socket.

Between batches, with nothing running, it counts what the servers hold. PostgreSQL has two, so that
what they keep of each other's runs counts too.
"""

import asyncio
from functools import partial

from benchmarks.scenarios.cancel import cancel_one
from benchmarks.servers import Servers
from benchmarks.stage import Stage
from benchmarks.workloads import Figures, Workload, check_text, in_lanes, prefixed

BATCHES = 40
_RUN = Workload(runs=1, at_once=20, tokens=5, pause_ms=1)


async def measure(stage: Stage) -> Figures:
    runs = stage.scaled(20_000 // BATCHES)
    figures: Figures = {"runs": runs * BATCHES}
    async with stage.own(["all"] * (2 if stage.database == "postgres" else 1)) as servers:
        for batch in range(BATCHES):
            before = servers.cpu()
            await in_lanes(partial(_run, servers, batch * runs), runs, _RUN.at_once)
            spent = servers.cpu() - before
            await asyncio.sleep(0.1 * stage.scale)  # For the last runs to be cleared away.
            sample = {
                "ms_per_run": 1e3 * spent / runs,
                "memory_mib": servers.memory() / 2**20,
                "descriptors": sum(process.num_fds() for process in servers.processes),
                "tasks": await _tasks(servers),
            }
            figures |= prefixed(str(batch), sample)
    return figures


async def _run(servers: Servers, first: int, number: int) -> None:
    server, kind = divmod(first + number, 10)
    if kind in (3, 7):
        await cancel_one(servers.socket(server))
    elif kind == 5:
        async with servers.connect(server) as socket:
            lost = await socket.start(_RUN.prompt)
            await lost.until("token")
        rest = await servers.socket(server + 1).subscribe(lost.id, after=lost.seq)
        check_text(lost.text + await rest.finish(), _RUN.tokens)
    else:
        run = await servers.socket(server).start(_RUN.prompt)
        check_text(await run.finish(), _RUN.tokens)


async def _tasks(servers: Servers) -> int:
    """Any server may claim a run, so ask until each has answered."""
    counts: dict[int, int] = {}
    while len(counts) < len(servers.processes):
        for socket in servers.sockets:
            run = await socket.start("count", graph="census")
            async for census in run.each("progress"):
                counts[census["pid"]] = census["tasks"]
    return sum(counts.values())
