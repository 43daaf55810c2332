"""Starting the programs that are measured, and reading what they use."""

import asyncio
import os
import resource
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import psutil

ROOT = Path(__file__).parent.parent
PYTHON = sys.executable
_THEIRS = ("RUNWIRE_", "DATABASE_", "LANGSMITH_", "LANGCHAIN_")


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """User and system time of these processes and their descendants, living or not."""
    total = 0.0
    for process in processes:
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += sum(each.cpu_times()[:4])
    return total


def raise_descriptor_limit() -> None:
    """Each socket is a descriptor, and the usual soft limit is 1,024. Children inherit this."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@asynccontextmanager
async def running(
    command: list[str], folder: Path, output: int, env: Mapping[str, str] | None = None
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a program, without the settings of whoever measures, and leave nothing of it behind."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_THEIRS)}
    child = await asyncio.create_subprocess_exec(
        *command,
        cwd=folder,
        env={**inherited, "PYTHONPATH": str(ROOT), **(env or {})},
        stdout=output,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        yield child
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                for each in psutil.Process(child.pid).children(recursive=True):
                    each.kill()
                child.kill()
        await child.wait()


@asynccontextmanager
async def serving(
    command: list[str], folder: Path, ready_url: str, env: Mapping[str, str] | None = None
) -> AsyncIterator[psutil.Process]:
    """Run a server from the time that it answers. Its output goes to a file in `folder`."""
    output = folder / f"output-{urlsplit(ready_url).port}.log"
    with output.open("w") as log:
        async with running(command, folder, log.fileno(), env) as child:
            try:
                async with aiohttp.ClientSession() as http, asyncio.timeout(120):
                    while not await _answers(http, ready_url):
                        if child.returncode is not None:
                            raise RuntimeError(f"{command} did not start")
                        await asyncio.sleep(0.1)
                yield psutil.Process(child.pid)
            except Exception as error:
                error.add_note(f"The server's last output:\n{output.read_text()[-2000:]}")
                raise


async def _answers(http: aiohttp.ClientSession, url: str) -> bool:
    with suppress(aiohttp.ClientConnectionError):
        async with http.get(url) as response:
            return response.ok
    return False
