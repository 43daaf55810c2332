"""The same workloads on the floor, on Runwire, on the peer, and on the graph alone."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import floor
from benchmarks.databases import fresh
from benchmarks.peer import peer
from benchmarks.stage import Stage
from benchmarks.workloads import WARM_UP, Figures, drive, drive_all, prefixed


async def measure(stage: Stage) -> Figures:
    with fresh(stage.database) as database:
        figures = prefixed("floor", await floor.load(database, stage.scale))
    async with stage.own() as servers:
        return figures | prefixed("runwire", await drive_all(servers, stage.scale))


async def measure_limit(scale: float) -> Figures:
    return await floor.load(None, scale)


async def measure_peer(command: Path, scale: float) -> Figures:
    """The peer keeps its state in memory, so one measurement serves for both databases."""
    with TemporaryDirectory(prefix="runwire-benchmark-") as folder:
        async with peer(command, Path(folder)) as server:
            await drive(server, WARM_UP.scaled(scale))
            return await drive_all(server, scale)
