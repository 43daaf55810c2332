"""What each figure should reach, and whether it does."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

from benchmarks.scenarios import long_thread, reconnect, soak
from benchmarks.workloads import Figures


@dataclass(frozen=True)
class Target:
    """A figure that was not measured, or was too small for the CPU clock, is NaN."""

    reached: float
    limit: float
    unit: str
    at_least: bool = False

    @property
    def holds(self) -> bool | None:
        if math.isnan(self.reached):
            return None
        return self.reached >= self.limit if self.at_least else self.reached <= self.limit


@dataclass(frozen=True)
class Row:
    measure: str
    cells: list[str]
    target: Target | None = None


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}"


def ratio(figure: float, base: float) -> float:
    return figure / base if figure and base else math.nan


def side_by_side(load: Figures, contenders: list[str]) -> Iterator[Row]:
    """A row for each target, with every contender's figure."""

    def row(measure: str, name: str, limit: float, base: str, *, over: bool = False) -> Row:
        figures = {each: load.get(f"{each}.{name}", math.nan) for each in contenders}
        ours = figures["runwire"]
        theirs = figures[base]
        target = (
            Target(ours - theirs, limit, f"ms over the {base}")
            if over
            else Target(ratio(ours, theirs), limit, f"x the {base}")
        )
        return Row(measure, [*map(number, figures.values())], target)

    for pace in ("burst", "paced"):
        for limit, base in ((1.3, "floor"), (1 / 3, "peer")):
            yield row(f"CPU per token, {pace} (µs)", f"{pace}.us_per_token", limit, base)
    yield row("CPU per short run (ms)", "short.ms_per_run", 1.75, "floor")
    for rank in ("p50", "p99"):
        yield row(f"Model to client, light load, {rank} (ms)", f"light.{rank}_ms", 0.5, "peer")
    yield row("`start` to first token, quiet (ms)", "quiet.first_token_ms", 10, "floor", over=True)


def _against(measure: str, figure: float, base: float, unit: str, limit: float = 1.3) -> Row:
    cell = f"{number(figure)} against {number(base)} {unit}".strip()
    return Row(measure, [cell], Target(ratio(figure, base), limit, "x"))


def _alone(measure: str, target: Target) -> Row:
    return Row(measure, [f"{number(target.reached)} {target.unit}"], target)


def _hop(got: Figures) -> Iterator[Row]:
    for measure, name in (
        ("model to client, light load, p50", "p50_ms"),
        ("model to client, light load, p99", "p99_ms"),
        ("`start` to first token, quiet", "first_token_ms"),
    ):
        yield Row(f"Worker server to web server: {measure}", [f"{number(got[name])} ms"])
    yield _alone("Web server to worker and back: `cancel`", Target(got["cancel_ms"], 50, "ms"))


def _idle(got: Figures) -> Iterator[Row]:
    measure = f"Memory per idle socket, at {got['sockets']:,.0f}"
    yield _alone(measure, Target(got["kib_per_socket"], 30, "KiB"))


def _fan_out(got: Figures) -> Iterator[Row]:
    ours = ratio(1e6, got["us_per_delivery"])
    bare = ratio(1e6, got["bare_us_per_delivery"])
    yield Row(
        f"One run to {got['watchers']:,.0f} watchers, against a bare aiohttp broadcast",
        [f"{number(ours)} against {number(bare)} deliveries per CPU-second"],
        Target(ratio(ours, bare), 0.6, "x", at_least=True),
    )


def _replay(got: Figures) -> Iterator[Row]:
    rate = ratio(1e6, got["us_per_event"])
    yield _alone("Replay from the log, per CPU-second", Target(rate, 1e5, "events", at_least=True))


def _reconnect(got: Figures) -> Iterator[Row]:
    yield Row(
        f"{got['clients']:,.0f} clients reconnecting at once",
        [f"all caught up in {number(got['seconds'])} s, with exact text"],
    )
    yield _alone(
        f"Meanwhile, the longest gap between a live run's tokens ({reconnect.PAUSE_MS} ms if idle)",
        Target(got["longest_gap_ms"] / 1000, 1, "s"),
    )


def _growth(got: Figures) -> Iterator[Row]:
    measure = f"{10 * got['runs']:,.0f} runs at once, against {got['runs']:,.0f}"
    yield _against(measure, got["many_ms_per_run"], got["few_ms_per_run"], "ms of CPU per run")
    measure = f"{10 * got['tokens']:,.0f} tokens in a run, against {got['tokens']:,.0f}"
    long = got["long_us_per_token"]
    brief = got["brief_us_per_token"]
    yield _against(measure, long, brief, "µs of CPU per token")


def _soak(got: Figures) -> Iterator[Row]:
    def during(name: str, start: int, stop: int) -> float:
        return median(got[f"{batch}.{name}"] for batch in range(start, stop))

    runs = got["runs"]
    end = soak.BATCHES
    tenth = end // 10
    quarter = end // 4
    yield _against(
        f"{runs:,.0f} stored threads, against {runs / 10:,.0f}",
        during("ms_per_run", end - 3, end),
        during("ms_per_run", tenth - 2, tenth + 1),
        "ms of CPU per run",
    )
    for name, unit in (("memory_mib", "MiB"), ("tasks", "tasks"), ("descriptors", "descriptors")):
        late = during(name, end - quarter, end)
        early = during(name, quarter, 2 * quarter)
        measure = f"Soak of {runs:,.0f} runs: the last quarter against the second"
        yield _against(measure, late, early, unit, limit=1.05)


def _stalled(got: Figures) -> Iterator[Row]:
    peak = got["with.peak_mb"]
    usual = got["without.peak_mb"]
    yield Row(
        f"A client stalls in a {number(got['mb'])} MB run, against none: peak growth of memory",
        [f"{number(peak)} against {number(usual)} MB; it then got every event"],
        Target(peak - usual, 10, "MB more"),
    )
    measure = "Meanwhile, time for another client to read that run"
    yield _against(measure, got["with.seconds"], got["without.seconds"], "s")
    measure = "Meanwhile, model to client in other runs, p50"
    yield _against(measure, got["with.p50_ms"], got["without.p50_ms"], "ms")


def _flood(got: Figures) -> Iterator[Row]:
    for shape in (name.removesuffix(".p99_ms") for name in got if name.endswith(".p99_ms")):
        longest = number(got[f"{shape}.longest_ms"])
        yield Row(
            f"Another user floods ({shape}): model to client, p99",
            [f"{got[f'{shape}.answered']:,.0f} answered; the longest delay was {longest} ms"],
            Target(got[f"{shape}.p99_ms"], 100, "ms"),
        )


def _cancel(got: Figures) -> Iterator[Row]:
    yield _alone("`cancel` to `cancelled`, quiet, p50", Target(got["ms"], 50, "ms"))


def _long_thread(got: Figures) -> Iterator[Row]:
    for command in ("get_thread", "get_history"):
        measure = f"A page of `{command}` at {got['turns']:,.0f} turns, against {long_thread.SHORT}"
        row = _against(measure, got[f"{command}.long_ms"], got[f"{command}.short_ms"], "ms")
        # Each checkpoint holds all of a thread's messages, so history has no such target.
        yield row if command == "get_thread" else Row(row.measure, row.cells)


ROWS: dict[str, Callable[[Figures], Iterator[Row]]] = {
    "hop": _hop,
    "idle": _idle,
    "fan_out": _fan_out,
    "replay": _replay,
    "reconnect": _reconnect,
    "growth": _growth,
    "soak": _soak,
    "stalled": _stalled,
    "flood": _flood,
    "cancel": _cancel,
    "long_thread": _long_thread,
}
"""For each scenario but `load`, the rows that its figures give."""
