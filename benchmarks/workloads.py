"""Load that any contender can take, with every run's text checked."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from statistics import median, quantiles
from typing import Protocol

Figures = dict[str, float]


class Contender(Protocol):
    def stream(self, prompt: str) -> AsyncIterator[str]:
        """Run one turn on a new thread, and yield its text as it arrives."""

    def cpu(self) -> float:
        """Seconds of CPU used so far, by the server and its database."""


@dataclass(frozen=True)
class Workload:
    runs: int
    at_once: int
    tokens: int
    pause_ms: int = 0
    stamped: bool = False

    @property
    def prompt(self) -> str:
        return f"{self.tokens} {self.pause_ms} {int(self.stamped)}"


WARM_UP = Workload(runs=30, at_once=10, tokens=20)
WORKLOADS = {
    "burst": Workload(runs=50, at_once=50, tokens=500),
    "paced": Workload(runs=200, at_once=200, tokens=100, pause_ms=20),
    "short": Workload(runs=300, at_once=20, tokens=5),
    "light": Workload(runs=20, at_once=20, tokens=100, pause_ms=20, stamped=True),
    "quiet": Workload(runs=30, at_once=1, tokens=1),
}


def check_text(text: str, tokens: int) -> None:
    if [word.partition("@")[0] for word in text.split()] != [*map(str, range(tokens))]:
        raise AssertionError(f"a run of {tokens} tokens gave the wrong text: {text[:200]!r}")


async def drive(contender: Contender, workload: Workload) -> Figures:
    delays: list[float] = []
    first_tokens: list[float] = []
    remaining = iter(range(workload.runs))

    async def run() -> None:
        began, pieces = time.monotonic_ns(), []
        async for piece in contender.stream(workload.prompt):
            now = time.monotonic_ns()
            if not pieces:
                first_tokens.append((now - began) / 1e6)
            pieces.append(piece)
            if workload.stamped:
                delays.extend((now - int(word.partition("@")[2])) / 1e6 for word in piece.split())
        check_text("".join(pieces), workload.tokens)

    async def lane() -> None:
        for _ in remaining:
            await run()

    before = contender.cpu()
    async with asyncio.timeout(600):
        await asyncio.gather(*(lane() for _ in range(workload.at_once)))
    spent = contender.cpu() - before
    figures = {
        "us_per_token": 1e6 * spent / (workload.runs * workload.tokens),
        "ms_per_run": 1e3 * spent / workload.runs,
        "first_token_ms": median(first_tokens),
    }
    if delays:
        figures |= {"p50_ms": median(delays), "p99_ms": quantiles(delays, n=100)[98]}
    return figures


async def drive_all(contender: Contender, names: list[str]) -> dict[str, Figures]:
    await drive(contender, WARM_UP)
    return {name: await drive(contender, WORKLOADS[name]) for name in names}
