"""One user sends the worst input that is allowed, without pause, while another streams.

Each shape of `benchmarks/flood_shapes.py` has its own spell, on the same server.
"""

import asyncio
import secrets
import sys
import time
from statistics import quantiles

import aiohttp
import jwt

from benchmarks.client import Socket, connect
from benchmarks.databases import fresh
from benchmarks.flood_shapes import SHAPES
from benchmarks.ports import free_port
from benchmarks.processes import PYTHON, ROOT, running, serving
from benchmarks.stage import Stage
from benchmarks.workloads import (
    Figures,
    WrongResult,
    check_cancelled_text,
    endless,
    prefixed,
    stamps,
)

SECONDS = 40
_PAUSE_MS = 10


async def measure(stage: Stage) -> Figures:
    secret = secrets.token_hex(32)
    url = f"http://127.0.0.1:{(port := free_port())}"
    graphs = [f"{name}=benchmarks.graphs:{name}" for name in ("punctual", "reader", "asker")]
    figures: Figures = {}

    def token(identity: str, scope: str) -> str:
        return jwt.encode({"sub": identity, "scope": scope, "exp": time.time() + 3600}, secret)

    headers = {"Authorization": f"Bearer {token('bystander', '')}"}
    with fresh(stage.database) as database:
        options = ["--port", str(port), "--database", database.url]
        command = [PYTHON, "-m", "runwire", "serve", *graphs, *options]
        async with (
            serving(command, database.folder, f"{url}/ready", {"RUNWIRE_JWT_SECRET": secret}),
            aiohttp.ClientSession(headers=headers) as http,
            connect(http, url) as socket,
        ):
            await (await socket.start("Hi", graph="reader")).finish()
            for shape in list(SHAPES)[: stage.scaled(len(SHAPES))]:
                flooder = token(shape, "runwire:state:read runwire:state:write")
                spell = await _spell(socket, [url, flooder, shape], SECONDS * stage.scale)
                print(f"\n  {shape}: {spell}", end=" ", file=sys.stderr, flush=True)
                figures |= prefixed(shape, spell)
    return figures


async def _spell(socket: Socket, arguments: list[str], seconds: float) -> Figures:
    command = [PYTHON, "-m", "benchmarks.flooder", *arguments]
    delays: list[float] = []
    async with running(command, ROOT, asyncio.subprocess.PIPE) as flooder:
        assert flooder.stdout is not None
        ready = await flooder.stdout.readline()
        output = asyncio.create_task(flooder.stdout.read())
        run = await socket.start(endless(_PAUSE_MS, stamped=True), graph="punctual")
        ends_at = time.monotonic_ns() + seconds * 1e9
        due = [0]
        while due[-1] < ends_at or len(delays) < 2:
            due = stamps((await run.until("token"))["text"])
            delays += [(time.monotonic_ns() - stamp) / 1e6 for stamp in due]
        gave_up = flooder.returncode is not None
    if gave_up:
        raise WrongResult(f"the flood ended: {(ready + await output).decode()[-2000:]}")
    await socket.ask("cancel", run_id=run.id)
    check_cancelled_text(await run.finish("cancelled"))
    return {
        "p99_ms": quantiles(delays, n=100, method="inclusive")[98],
        "longest_ms": max(delays),
        "answered": (await output).count(b"answered"),
    }
