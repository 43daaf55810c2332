"""The same load on one server and on four, whose sockets take the runs in turn."""

from benchmarks.stage import Stage
from benchmarks.workloads import Figures, drive_all, prefixed


async def measure(stage: Stage) -> Figures:
    figures: Figures = {}
    for name, count in (("one", 1), ("four", 4)):
        async with stage.own(["all"] * count) as servers:
            figures |= prefixed(name, await drive_all(servers, stage.scale, ["short", "paced"]))
    return figures
