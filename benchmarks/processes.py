"""Starting the programs that are measured, and reading what they use."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import psutil

ROOT = Path(__file__).parent.parent
PYTHON = sys.executable


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """User and system time of these processes and their descendants, living or not."""
    total = 0.0
    for process in processes:
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += sum(each.cpu_times()[:4])
    return total


@asynccontextmanager
async def serving(
    command: list[str], folder: Path, ready_url: str, env: Mapping[str, str] | None = None
) -> AsyncIterator[psutil.Process]:
    """Run a server from the time that it answers. Its output goes to a file in `folder`."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RUNWIRE_", "DATABASE_"))}
    output = folder / f"output-{ready_url.split(':')[2].split('/')[0]}.log"
    with output.open("w") as log:
        child = await asyncio.create_subprocess_exec(
            *command,
            cwd=folder,
            env={**inherited, "PYTHONPATH": str(ROOT), **(env or {})},
            stdout=log,
            stderr=log,
        )
    try:
        async with aiohttp.ClientSession() as http, asyncio.timeout(120):
            while not await _answers(http, ready_url):
                if child.returncode is not None:
                    raise RuntimeError(f"{command} did not start:\n{output.read_text()[-2000:]}")
                await asyncio.sleep(0.1)
        yield psutil.Process(child.pid)
    finally:
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            for each in psutil.Process(child.pid).children(recursive=True):
                each.kill()
            child.kill()
        await child.wait()


async def _answers(http: aiohttp.ClientSession, url: str) -> bool:
    with suppress(aiohttp.ClientConnectionError):
        async with http.get(url) as response:
            return response.ok
    return False
