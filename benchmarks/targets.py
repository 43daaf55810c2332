"""The rows of the report: what each figure should reach, and whether it does."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from statistics import median

from benchmarks.scenarios import chat_apis, dashboard, long_thread, reconnect, search, soak, usage
from benchmarks.workloads import DELAYED, WORKLOADS, Figures

_TIMES = "\N{MULTIPLICATION SIGN}"
_FLOOR = f"{_TIMES} the floor"
_PER_RUN = {"sqlite": 0.9, "postgres": 1.25}
_PER_TOKEN = {"sqlite": 1.0, "postgres": 1.3}


class Got(Figures):
    """A scenario's figures on one database. One that was not measured is NaN."""

    def __init__(self, database: str, figures: Figures) -> None:
        super().__init__(figures)
        self.database = database

    def __missing__(self, name: str) -> float:
        return math.nan


@dataclass(frozen=True)
class Target:
    reached: float
    limit: float
    unit: str = ""
    at_least: bool = False

    @property
    def wanted(self) -> str:
        return f"{'≥' if self.at_least else '≤'} {number(self.limit)} {self.unit}".strip()

    @property
    def missed(self) -> bool:
        return self.reached < self.limit if self.at_least else self.reached > self.limit


@dataclass(frozen=True)
class Row:
    measure: str
    cell: str
    target: Target | None = None


Rows = Callable[[Got], Iterator[Row]]


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}"


def ratio(figure: float, base: float) -> float:
    """NaN if either was too small for the CPU clock."""
    return figure / base if figure and base else math.nan


def _multiple(figure: float, base: float, unit: str) -> str:
    amount = f"{number(figure)} {unit}".strip()
    return f"{amount}: {number(ratio(figure, base))} {_TIMES} {number(base)}"


def _against(
    measure: str, figure: float, base: float, unit: str, limit: float = 1.3, of: str = _TIMES
) -> Row:
    return Row(measure, _multiple(figure, base, unit), Target(ratio(figure, base), limit, of))


def _alone(measure: str, target: Target) -> Row:
    return Row(measure, f"{number(target.reached)} {target.unit}".strip(), target)


def _cpu(got: Got) -> Iterator[Row]:
    for measure, name, unit, limits in (
        ("Per short run", "short.ms_per_run", "ms", _PER_RUN),
        ("Per token, burst", "burst.us_per_token", "µs", _PER_TOKEN),
        ("Per token, paced", "paced.us_per_token", "µs", _PER_TOKEN),
    ):
        ours, floor, limit, peer = _contenders(got, name)
        measure += f" (the limit: {number(limit)} {unit}; the peer: {number(peer)} {unit})"
        yield _against(measure, ours, floor, unit, limits[got.database], _FLOOR)


def _contenders(got: Got, name: str) -> list[float]:
    return [got[f"{each}.{name}"] for each in ("runwire", "floor", "limit", "peer")]


def _database_cpu(got: Got) -> Iterator[Row]:
    if got.database == "postgres":
        for measure, name, unit in (
            ("Its CPU per short run", "short.database_ms_per_run", "ms"),
            ("Its CPU per token, paced", "paced.database_us_per_token", "µs"),
            ("Its CPU per token, light", "light.database_us_per_token", "µs"),
        ):
            ours, floor, *_ = _contenders(got, name)
            yield Row(measure, f"{number(ours)} {unit} (floor {number(floor)})")


def _round_trips(got: Got) -> Iterator[Row]:
    for turn, which in (("first", "a thread's first turn"), ("later", "a later turn")):
        usual = got[f"{turn}.median"]
        cell = f"{number(usual)} (mean, with polling: {number(got[f'{turn}.mean'])})"
        yield Row(f"Round trips for a short run, {which}", cell, Target(usual, 8))
    yield Row("Round trips a second, for an idle server", number(got["idle_per_second"]))


def _four_servers(got: Got) -> Iterator[Row]:
    for per, name, unit in (
        ("short run", "short.ms_per_run", "ms"),
        ("token, paced", "paced.us_per_token", "µs"),
    ):
        measure = f"Four servers against one: total CPU per {per}"
        yield _against(measure, got[f"four.{name}"], got[f"one.{name}"], unit, 1.2)


def _chat_apis(got: Got) -> Iterator[Row]:
    for api, load in product(("ag-ui", "ai-sdk"), chat_apis.LOADS):
        ours, native = (got[f"{each}.{load}.us_per_token"] for each in (api, "native"))
        measure = f"Per token through `/{api}`, {load}"
        yield _against(measure, ours, native, "µs", 1.2, f"{_TIMES} native SSE")


def _delay(got: Got) -> Iterator[Row]:
    for name in DELAYED:
        for rank in ("p50", "p99"):
            ours, floor, _, peer = _contenders(got, f"{name}.{rank}_ms")
            yield Row(
                f"Model to client, {WORKLOADS[name].at_once} runs, {rank}",
                f"{_multiple(ours, peer, 'ms')} (floor {number(floor)})",
                Target(ratio(ours, peer), 0.5, f"{_TIMES} the peer"),
            )
    ours, floor, *_ = _contenders(got, "paced.first_token_ms")
    measure = f"{WORKLOADS['paced'].at_once} starts at once on one socket, median first token"
    yield _against(measure, ours, floor, "ms", 1.5, _FLOOR)
    ours, floor, _, peer = _contenders(got, "quiet.first_token_ms")
    yield Row(
        f"`start` to first token, quiet (the peer: {number(peer)} ms)",
        f"{number(ours)} ms (floor {number(floor)})",
        Target(ours - floor, 10, "ms over the floor"),
    )


def _cancel(got: Got) -> Iterator[Row]:
    yield _alone("`cancel` to `cancelled`, quiet, p50", Target(got["ms"], 50, "ms"))


def _long_thread(got: Got) -> Iterator[Row]:
    whole = got["whole_mb"]
    yield _alone(f"Stored by {got['turns']:,.0f} turns", Target(whole, 20, "MB"))
    measure = f"The same, against the first {got['turns'] // 10:,.0f}"
    yield _against(measure, whole, got["tenth_mb"], "MB", 15)
    ours, floor, *_ = _contenders(got, "ms_per_run")
    yield _against(f"CPU per turn, for the last {got['last']:.0f}", ours, floor, "ms", 0.5, _FLOOR)
    for command, limit in (("get_history", 1.5), ("get_thread", 1.3)):
        measure = f"A page of `{command}`, against that at {long_thread.SHORT} turns"
        yield _against(measure, got[f"{command}.long_ms"], got[f"{command}.short_ms"], "ms", limit)


def _usage(got: Got) -> Iterator[Row]:
    for query in usage.QUERIES:
        yield _alone(f"{query}, at {got['threads']:,.0f} threads", Target(got[query], 100, "ms"))


def _search(got: Got) -> Iterator[Row]:
    for query, caller in product(search.QUERIES, search.CALLERS):
        name = f"{query}, for {caller}"
        yield _alone(f"{name}, at {got['threads']:,.0f} threads", Target(got[name], 100, "ms"))


def _dashboard(got: Got) -> Iterator[Row]:
    load = f"with {got['streaming']:,.0f} runs streaming and {got['past']:,.0f} past"
    yield _alone(f"Navigation to the first rows, {load}", Target(got["first_rows_ms"], 1000, "ms"))
    for view, words in dashboard.VIEWS.items():
        p50, p95 = got[f"{view}.frame_p50_ms"], got[f"{view}.frame_p95_ms"]
        frames = f"{number(p50)} and {number(p95)} ms"
        yield Row(f"Time between frames, p50 and p95, {words}", frames, Target(p95, 34, "ms"))
        count, longest = got[f"{view}.long_tasks"], got[f"{view}.longest_task_ms"]
        beside = f" (longest {number(longest)} ms)" if count else ""
        yield Row(f"Tasks over 50 ms, {words}", f"{count:.0f}{beside}")
        busy, heap = number(got[f"{view}.busy_percent"]), number(got[f"{view}.heap_mib"])
        yield Row(f"Main thread busy, and heap, {words}", f"{busy}%, {heap} MiB")


def _hop(got: Got) -> Iterator[Row]:
    delays = f"{number(got['p50_ms'])} and {number(got['p99_ms'])} ms"
    yield Row("Model to client, light, p50 and p99", delays)
    yield Row("`start` to first token, quiet", f"{number(got['first_token_ms'])} ms")
    yield _alone("`cancel` to `cancelled`", Target(got["cancel_ms"], 50, "ms"))


def _idle(got: Got) -> Iterator[Row]:
    measure = f"Memory per idle socket, at {got['sockets']:,.0f}"
    yield _alone(measure, Target(got["kib_per_socket"], 30, "KiB"))


def _fan_out(got: Got) -> Iterator[Row]:
    ours = ratio(1e6, got["us_per_delivery"])
    bare = ratio(1e6, got["bare_us_per_delivery"])
    yield Row(
        f"One run to {got['watchers']:,.0f} watchers, in deliveries per CPU-second",
        _multiple(ours, bare, ""),
        Target(ratio(ours, bare), 0.75, f"{_TIMES} a bare aiohttp broadcast", at_least=True),
    )


def _replay(got: Got) -> Iterator[Row]:
    rate = ratio(1e6, got["us_per_event"])
    yield _alone("Replay from the log, in events per CPU-second", Target(rate, 1e5, at_least=True))


def _reconnect(got: Got) -> Iterator[Row]:
    yield Row(
        f"{got['clients']:,.0f} clients reconnect at once: time until all have the exact text",
        f"{number(got['seconds'])} s",
    )
    yield _alone(
        f"Meanwhile, the longest gap between a live run's tokens ({reconnect.PAUSE_MS} ms if idle)",
        Target(got["longest_gap_ms"] / 1000, 1, "s"),
    )


def _stalled(got: Got) -> Iterator[Row]:
    peak = got["with.peak_mb"]
    usual = got["without.peak_mb"]
    yield Row(
        f"Peak growth of memory, in a run of {number(got['mb'])} MB",
        f"{number(peak)} MB against {number(usual)}",
        Target(peak - usual, 10, "MB more than with no stall"),
    )
    for measure, name, unit in (
        ("Time for another client to read that run", "seconds", "s"),
        ("Model to client in other runs, p50", "p50_ms", "ms"),
    ):
        of = f"{_TIMES} that with no stall"
        yield _against(measure, got[f"with.{name}"], got[f"without.{name}"], unit, of=of)


def _flood(got: Got) -> Iterator[Row]:
    for shape in (name.removesuffix(".answered") for name in got if name.endswith(".answered")):
        p99 = got[f"{shape}.p99_ms"]
        beside = f"longest {number(got[f'{shape}.longest_ms'])}"
        cell = f"{number(p99)} ms ({beside}; {got[f'{shape}.answered']:,.0f} answered)"
        yield Row(f"`{shape}`", cell, Target(p99, 100, "ms"))


def _growth(got: Got) -> Iterator[Row]:
    measure = f"CPU per run, with {10 * got['runs']:,.0f} at once against {got['runs']:,.0f}"
    yield _against(measure, got["many_ms_per_run"], got["few_ms_per_run"], "ms")
    measure = f"CPU per token, with {10 * got['tokens']:,.0f} in a run against {got['tokens']:,.0f}"
    yield _against(measure, got["long_us_per_token"], got["brief_us_per_token"], "µs")


def _soak(got: Got) -> Iterator[Row]:
    def during(name: str, start: int, stop: int) -> float:
        return median(got[f"{batch}.{name}"] for batch in range(start, stop))

    runs = got["runs"]
    end = soak.BATCHES
    tenth = end // 10
    quarter = end // 4
    yield _against(
        f"CPU per run, with {runs:,.0f} stored threads against {runs / 10:,.0f}",
        during("ms_per_run", end - 3, end),
        during("ms_per_run", tenth - 2, tenth + 1),
        "ms",
    )
    for measure, name, unit in (
        ("Memory, in the last quarter against the second", "memory_mib", "MiB"),
        ("asyncio tasks, likewise", "tasks", ""),
        ("File descriptors, likewise", "descriptors", ""),
    ):
        late = during(name, end - quarter, end)
        yield _against(measure, late, during(name, quarter, 2 * quarter), unit, 1.05)
    yield Row(
        f"Memory in MiB, after {number(runs / end)} runs and at each {number(5 * runs / end)}",
        ", ".join(number(got[f"{batch}.memory_mib"]) for batch in (0, *range(4, end, 5))),
    )


SECTIONS: dict[str, list[tuple[str, Rows]]] = {
    "CPU": [("load", _cpu), ("four_servers", _four_servers), ("chat_apis", _chat_apis)],
    "What PostgreSQL does": [("round_trips", _round_trips), ("load", _database_cpu)],
    "Delay": [("load", _delay), ("cancel", _cancel)],
    "With one `worker` and one `web` server": [("hop", _hop)],
    "A long thread": [("long_thread", _long_thread)],
    "`get_usage`": [("usage", _usage)],
    "Search": [("search", _search)],
    "The dashboard": [("dashboard", _dashboard)],
    "Connections": [
        ("idle", _idle),
        ("fan_out", _fan_out),
        ("replay", _replay),
        ("reconnect", _reconnect),
    ],
    "One client stalls, and later gets every event": [("stalled", _stalled)],
    "Model to client, p99, while another user floods": [("flood", _flood)],
    "Growth": [("growth", _growth)],
    "A soak, with two servers on PostgreSQL": [("soak", _soak)],
}
"""By title, the scenarios whose figures a section shows, and how."""
