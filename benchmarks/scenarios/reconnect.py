"""Every client loses its socket in mid-answer, and all return in the same instant."""

import asyncio
import time
from itertools import pairwise

from benchmarks.stage import Stage
from benchmarks.workloads import Figures, WrongResult, check_cancelled_text, endless, stamps

PAUSE_MS = 100
_AWAY_SECONDS = 1


async def measure(stage: Stage) -> Figures:
    servers = await stage.shared()
    clients = stage.scaled(2000, 4)
    prompt = endless(PAUSE_MS, stamped=True)
    runs = [await servers.socket(number).start(prompt) for number in range(stage.scaled(50, 2))]
    gone, back, synced = (asyncio.Barrier(clients + 1) for _ in range(3))

    async def client(number: int) -> str:
        async with servers.connect(number) as socket:
            first = await socket.subscribe(runs[number % len(runs)].id)
            await first.until("token")
        await gone.wait()
        await back.wait()
        async with servers.connect(number) as socket:
            rest = await socket.subscribe(first.id, after=first.seq)
            await rest.until("synced")
            await synced.wait()
            return first.text + await rest.finish("cancelled")

    async with asyncio.TaskGroup() as group:
        texts = [group.create_task(client(number)) for number in range(clients)]
        await gone.wait()
        await asyncio.sleep(_AWAY_SECONDS)
        began = time.monotonic_ns()
        await back.wait()
        await synced.wait()
        ended = time.monotonic_ns()
        await asyncio.sleep(2 * PAUSE_MS / 1000)  # Live tokens must follow the backlog.
        for run in runs:
            await servers.socket(0).ask("cancel", run_id=run.id)

    for run in runs:
        check_cancelled_text(await run.finish("cancelled"))
    if any(text.result() != runs[number % len(runs)].text for number, text in enumerate(texts)):
        raise WrongResult("a client that reconnected has other text than one that stayed")
    # By the model's own clock, since the load generator is at its busiest.
    gaps = [
        later - earlier
        for run in runs
        for earlier, later in pairwise([*stamps(run.text), ended])
        if later > began
    ]
    return {"clients": clients, "seconds": (ended - began) / 1e9, "longest_gap_ms": max(gaps) / 1e6}
