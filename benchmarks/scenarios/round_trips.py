"""Round trips to PostgreSQL for a short run, counted on the wire, one run at a time.

A run is charged with every trip from its `start` to the next one's, whatever made it. The server's
polling falls within few runs, so the median leaves it out. The mean keeps it in.
"""

import asyncio
from dataclasses import replace
from statistics import mean, median
from urllib.parse import urlsplit
from uuid import uuid4

from benchmarks.databases import fresh
from benchmarks.proxy import counting_proxy
from benchmarks.servers import runwire
from benchmarks.stage import Stage
from benchmarks.workloads import WORKLOADS, Figures, check_text

_RUN = WORKLOADS["short"]
_AFTERMATH_SECONDS = 0.02
_IDLE_SECONDS = 3


async def measure(stage: Stage) -> Figures:
    threads = [str(uuid4()) for _ in range(stage.scaled(40, 3))]
    figures: Figures = {}
    with fresh(stage.database) as database:
        port = urlsplit(database.url).port
        assert port is not None
        async with counting_proxy(port) as proxy:
            proxied = replace(database, url=database.url.replace(f":{port}/", f":{proxy.port}/"))
            async with runwire(proxied, stage.scale) as servers:
                for turn in ("first", "later"):
                    counts = []
                    for thread_id in threads:
                        before = proxy.round_trips
                        run = await servers.socket(0).start(_RUN.prompt, thread_id=thread_id)
                        check_text(await run.finish(), _RUN.tokens)
                        await asyncio.sleep(_AFTERMATH_SECONDS)
                        counts.append(proxy.round_trips - before)
                    figures |= {f"{turn}.median": median(counts), f"{turn}.mean": mean(counts)}
                before = proxy.round_trips
                seconds = stage.scaled(_IDLE_SECONDS)
                await asyncio.sleep(seconds)
                return figures | {"idle_per_second": (proxy.round_trips - before) / seconds}
