"""Load that any contender can take, with every run's text checked."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from statistics import median, quantiles
from typing import Protocol
from uuid import uuid4

Figures = dict[str, float]


class WrongResult(Exception):
    """What was measured did not do its work, so its figures mean nothing."""


class Contender(Protocol):
    def stream(self, prompt: str, thread_id: str) -> AsyncIterator[str]:
        """Run one turn, and yield its text as it arrives."""

    def cpu(self) -> float:
        """Seconds of CPU used so far, by the server and its database."""

    def database_cpu(self) -> float:
        """The part of that which a database server used."""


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

    def scaled(self, scale: float) -> "Workload":
        runs = scaled(self.runs, scale, 2)
        tokens = scaled(self.tokens, scale, min(self.tokens, 5))
        return replace(self, runs=runs, tokens=tokens)


WARM_UP = Workload(runs=30, at_once=10, tokens=20)
WORKLOADS = {
    "burst": Workload(runs=50, at_once=50, tokens=500),
    "paced": Workload(runs=200, at_once=200, tokens=100, pause_ms=20),
    "short": Workload(runs=300, at_once=20, tokens=5),
    "light": Workload(runs=20, at_once=20, tokens=100, pause_ms=20, stamped=True),
    "medium": Workload(runs=50, at_once=50, tokens=100, pause_ms=20, stamped=True),
    "heavy": Workload(runs=100, at_once=100, tokens=100, pause_ms=20, stamped=True),
    "quiet": Workload(runs=15, at_once=1, tokens=1),
}
DELAYED = [name for name, workload in WORKLOADS.items() if workload.stamped]
"""The workloads that give each token's delay."""


def scaled(full: int, scale: float, least: int = 1) -> int:
    return max(least, round(full * scale))


def prefixed(prefix: str, figures: Figures) -> Figures:
    return {f"{prefix}.{name}": value for name, value in figures.items()}


def endless(pause_ms: int, *, stamped: bool = False) -> str:
    """The prompt of a run that goes on until it is cancelled."""
    return Workload(1, 1, 1_000_000, pause_ms, stamped).prompt


def stamps(text: str) -> list[int]:
    """When the model made each token, by the machine's monotonic clock, in nanoseconds."""
    return [int(word.partition("@")[2]) for word in text.split()]


def check_text(text: str, tokens: int) -> None:
    if [word.partition("@")[0] for word in text.split()] != [*map(str, range(tokens))]:
        raise WrongResult(f"a run of {tokens} tokens gave the wrong text: {text[:200]!r}")


def check_cancelled_text(text: str) -> None:
    """Any beginning of the count will do, but an empty one."""
    check_text(text, max(1, len(text.split())))


async def in_lanes(job: Callable[[int], Awaitable[object]], times: int, at_once: int) -> None:
    """Call `job` with each number below `times`."""
    numbers = iter(range(times))

    async def lane() -> None:
        for number in numbers:
            await job(number)

    async with asyncio.TaskGroup() as lanes:
        for _ in range(min(at_once, times)):
            lanes.create_task(lane())


async def drive(contender: Contender, workload: Workload, thread_id: str | None = None) -> Figures:
    """Each run has a new thread, unless one is given."""
    delays: list[float] = []
    first_tokens: list[float] = []

    async def run(_: int) -> None:
        began = time.monotonic_ns()
        pieces: list[str] = []
        async for piece in contender.stream(workload.prompt, thread_id or str(uuid4())):
            now = time.monotonic_ns()
            if not pieces:
                first_tokens.append((now - began) / 1e6)
            pieces.append(piece)
            if workload.stamped:
                delays.extend((now - stamp) / 1e6 for stamp in stamps(piece))
        check_text("".join(pieces), workload.tokens)

    database_before = contender.database_cpu()
    before = contender.cpu()
    async with asyncio.timeout(600):
        await in_lanes(run, workload.runs, workload.at_once)
    spent = contender.cpu() - before
    database_spent = contender.database_cpu() - database_before
    tokens = workload.runs * workload.tokens
    figures = {
        "us_per_token": 1e6 * spent / tokens,
        "ms_per_run": 1e3 * spent / workload.runs,
        "database_us_per_token": 1e6 * database_spent / tokens,
        "database_ms_per_run": 1e3 * database_spent / workload.runs,
        "first_token_ms": median(first_tokens),
    }
    if delays:
        figures |= {
            "p50_ms": median(delays),
            "p99_ms": quantiles(delays, n=100, method="inclusive")[98],
        }
    return figures


async def drive_all(
    contender: Contender, scale: float, names: Iterable[str] = WORKLOADS
) -> Figures:
    figures: Figures = {}
    for name in names:
        figures |= prefixed(name, await drive(contender, WORKLOADS[name].scaled(scale)))
    return figures


async def talk(contender: Contender, thread_id: str, turns: int) -> Figures:
    """Add turns to a thread, each with an answer of 20 words."""
    return await drive(contender, Workload(runs=turns, at_once=1, tokens=20), thread_id)
