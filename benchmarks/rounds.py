"""The order of measuring: all take turns in each round, so that a slow minute favours nobody."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.databases import KINDS
from benchmarks.scenarios import (
    cancel,
    chat_apis,
    dashboard,
    fan_out,
    flood,
    four_servers,
    growth,
    hop,
    idle,
    load,
    long_thread,
    reconnect,
    replay,
    round_trips,
    search,
    soak,
    stalled,
    usage,
)
from benchmarks.stage import Stage
from benchmarks.workloads import Figures, prefixed

_PATIENCE = 1200
"""Seconds after which a scenario counts as stuck."""


@dataclass(frozen=True)
class Scenario:
    measure: Callable[[Stage], Awaitable[Figures]]
    once: bool = False
    """Its figures are already medians of many samples."""
    databases: Collection[str] = KINDS


SCENARIOS = {
    "load": Scenario(load.measure),
    "round_trips": Scenario(round_trips.measure, once=True, databases=["postgres"]),
    "four_servers": Scenario(four_servers.measure, databases=["postgres"]),
    "long_thread": Scenario(long_thread.measure, once=True),
    "usage": Scenario(usage.measure, once=True),
    "search": Scenario(search.measure, once=True),
    "dashboard": Scenario(dashboard.measure, once=True),
    "hop": Scenario(hop.measure, databases=["postgres"]),
    "stalled": Scenario(stalled.measure),
    "flood": Scenario(flood.measure, once=True),
    "soak": Scenario(soak.measure, once=True),
    # These share their servers. The first needs memory that nothing has used and freed.
    "idle": Scenario(idle.measure),
    "fan_out": Scenario(fan_out.measure),
    "replay": Scenario(replay.measure),
    "cancel": Scenario(cancel.measure),
    "reconnect": Scenario(reconnect.measure),
    "chat_apis": Scenario(chat_apis.measure),
    "growth": Scenario(growth.measure),
}
COSTS = ("load", "round_trips", "four_servers", "long_thread", "fan_out")
"""The scenarios that say what Runwire costs, which `--scenario costs` stands for."""


@dataclass(frozen=True)
class Plan:
    scenarios: Collection[str]
    databases: Collection[str]
    rounds: int
    scale: float
    peer: Path | None
    """The peer's command, if it takes part."""


async def measure(plan: Plan, record: Callable[[Figures], None]) -> None:
    async def take(number: int, name: str, measuring: Awaitable[Figures]) -> None:
        began = time.monotonic()
        print(f"Round {number}: {name} ", end="", file=sys.stderr, flush=True)
        async with asyncio.timeout(_PATIENCE):
            record(prefixed(name, await measuring))
        print(f"took {time.monotonic() - began:.0f} s", file=sys.stderr)

    for number in range(1, plan.rounds + 1):
        if "load" in plan.scenarios:
            await take(number, "limit", load.measure_limit(plan.scale))
        if plan.peer:
            await take(number, "peer", load.measure_peer(plan.peer, plan.scale))
        for database in plan.databases:
            async with AsyncExitStack() as stack:
                stage = Stage(database, plan.scale, stack)
                for name, scenario in SCENARIOS.items():
                    due = database in scenario.databases and (number == 1 or not scenario.once)
                    if due and name in plan.scenarios:
                        await take(number, f"{database}.{name}", scenario.measure(stage))
