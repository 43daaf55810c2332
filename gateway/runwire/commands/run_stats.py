"""`get_run_stats`. It reads the runs in batches, so a long period holds up no token."""

import asyncio
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from math import inf
from typing import Any

from runwire.access import permissions
from runwire.access.identity import User
from runwire.commands.context import Server
from runwire.json_values import timestamp
from runwire.store import runs
from runwire.store.batches import PAUSE_SECONDS
from runwire_protocol import commands, results
from runwire_protocol.events import RunUsage

_RUNS_AT_ONCE = 1000


@dataclass
class _Totals:
    statuses: Counter[str] = field(default_factory=Counter)
    first_token_ms: Counter[int] = field(default_factory=Counter)
    input_tokens: int = 0
    output_tokens: int = 0

    def add(self, status: str, first_token_ms: int | None, usage: RunUsage | None) -> None:
        self.statuses[status] += 1
        if first_token_ms is not None:
            self.first_token_ms[first_token_ms] += 1
        if usage:
            self.input_tokens += usage["input_tokens"]
            self.output_tokens += usage["output_tokens"]

    def result(self) -> results.RunTotals:
        totals = results.RunTotals(
            completed=self.statuses["completed"],
            failed=self.statuses["failed"],
            cancelled=self.statuses["cancelled"],
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
        )
        if times := sorted(self.first_token_ms):
            ranks = [*accumulate(self.first_token_ms[time] for time in times)]
            p50, p95 = (times[bisect_left(ranks, ranks[-1] * share / 100)] for share in (50, 95))
            totals["first_token_ms"] = {"p50": p50, "p95": p95}
        return totals


async def get_run_stats(
    server: Server, user: User, command: commands.GetRunStats
) -> results.RunStats:
    beginnings = [time.timestamp() for time in command.intervals]
    total, intervals = _Totals(), [_Totals() for _ in beginnings]
    first, last = inf, -inf
    async for _, ended_at, *facts in _endings(server, user, command):
        first, last = min(first, ended_at), max(last, ended_at)
        total.add(*facts)
        if begun := bisect_right(beginnings, ended_at):
            intervals[begun - 1].add(*facts)
    stats = results.RunStats(total=total.result(), intervals=[each.result() for each in intervals])
    if total.statuses:
        stats["first_ended_at"], stats["last_ended_at"] = timestamp(first), timestamp(last)
    return stats


async def _endings(server: Server, user: User, command: commands.GetRunStats) -> AsyncIterator[Any]:
    read = server.database.read
    since = command.ended_since.timestamp() if command.ended_since else None
    which = await read(partial(runs.sought, find=command.find, ended_since=since))
    some = partial(runs.endings, among=permissions.reach(user), which=which, graph=command.graph)
    after = 0
    while True:
        found = await read(partial(some, after=after, limit=_RUNS_AT_ONCE))
        for ending in found:
            yield ending
        if len(found) < _RUNS_AT_ONCE:
            return
        after = found[-1].key
        await asyncio.sleep(PAUSE_SECONDS)
