"""One long thread: what it stores, what its last turns cost, and how long its newest page takes.

Runwire plays every turn. The floor would take minutes for that, so its thread is given the earlier
turns' messages in one write, and it plays only the last.
"""

import time
from collections import defaultdict
from statistics import median
from uuid import uuid4

from benchmarks import floor
from benchmarks.client import Socket
from benchmarks.databases import fresh
from benchmarks.servers import runwire
from benchmarks.stage import Stage
from benchmarks.workloads import Figures, WrongResult, prefixed, talk

SHORT = 10
"""The turns of the short thread, and the length of every page."""
_PAGES = {"get_thread": "runs", "get_history": "checkpoints"}


async def measure(stage: Stage) -> Figures:
    turns = stage.scaled(1000, 2 * SHORT)
    tenth = turns // 10
    last = turns // 20
    figures: Figures = {"turns": turns, "last": last}
    threads = {"short": str(uuid4()), "long": str(uuid4())}
    with fresh(stage.database) as database:
        async with runwire(database, stage.scale) as servers:
            before = database.size()
            await talk(servers, threads["long"], tenth)
            figures["tenth_mb"] = (database.size() - before) / 1e6
            await talk(servers, threads["long"], turns - tenth - last)
            figures |= prefixed("runwire", await talk(servers, threads["long"], last))
            figures["whole_mb"] = (database.size() - before) / 1e6
            await talk(servers, threads["short"], SHORT)
            figures |= await _pages(servers.socket(0), threads, stage.scaled(100, 3))
    with fresh(stage.database) as database:
        bare = await floor.last_turns(database, stage.scale, turns - last, last)
    return figures | prefixed("floor", bare)


async def _pages(socket: Socket, threads: dict[str, str], samples: int) -> Figures:
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(samples):
        for command, items in _PAGES.items():
            for length, thread_id in threads.items():
                began = time.monotonic()
                page = (await socket.ask(command, thread_id=thread_id, limit=SHORT))[items]
                times[f"{command}.{length}_ms"].append(1e3 * (time.monotonic() - began))
                if len(page) != SHORT:
                    raise WrongResult(f"{command} gave {len(page)} {items}, not {SHORT}")
    return {name: median(each) for name, each in times.items()}
