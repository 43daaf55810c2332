"""The results as Markdown."""

from collections.abc import Iterable, Iterator

from benchmarks.results import Results
from benchmarks.scenarios.soak import BATCHES
from benchmarks.targets import ROWS, Row, number, side_by_side
from benchmarks.workloads import Figures, prefixed

_DATABASES = {"sqlite": "One server on SQLite", "postgres": "Two servers on PostgreSQL"}
_CONTENDERS = {
    "runwire": "Runwire",
    "floor": "Floor",
    "stock": "Floor on stock `AsyncSqliteSaver`",
    "peer": "Peer",
}
_VERDICTS = {True: "yes", False: "**no**", None: "not measured"}


def markdown(results: Results) -> str:
    return "\n\n".join(_blocks(results))


def _blocks(results: Results) -> Iterator[str]:
    rounds = max(map(len, results.rounds.values()), default=0)
    yield f"{results.machine}. Medians of {rounds}, but the flood, soak and long thread run once."
    if results.scale != 1:
        yield f"**At {results.scale:g} of the full size, the verdicts mean nothing.**"
    for database, title in _DATABASES.items():
        if not results.medians(database):
            continue
        yield f"## {title}"
        if load := results.medians(f"{database}.load"):
            shown = [each for each in _CONTENDERS if each != "stock" or database == "sqlite"]
            load |= prefixed("peer", results.medians("peer"))
            yield _judged([_CONTENDERS[each] for each in shown], side_by_side(load, shown))
        if rows := [
            row
            for scenario, rows_of in ROWS.items()
            if (figures := results.medians(f"{database}.{scenario}"))
            for row in rows_of(figures)
        ]:
            yield _judged(["Runwire"], rows)
        if soak := results.medians(f"{database}.soak"):
            yield _over_time(soak)


def _judged(columns: list[str], rows: Iterable[Row]) -> str:
    def verdict(row: Row) -> list[str]:
        target = row.target
        if target is None:
            return ["", "", ""]
        bound = "at least" if target.at_least else "at most"
        wanted = f"{bound} {number(target.limit)} {target.unit}"
        return [wanted, number(target.reached), _VERDICTS[target.holds]]

    head = ["Measure", *columns, "Target", "Reached", "Holds"]
    return _table(head, ([row.measure, *row.cells, *verdict(row)] for row in rows))


def _over_time(soak: Figures) -> str:
    batches = [0, *range(4, BATCHES, 5)]
    head = [
        "Soak, after this many runs",
        *(number(soak["runs"] * (b + 1) / BATCHES) for b in batches),
    ]
    names = {"memory_mib": "Memory (MiB)", "tasks": "asyncio tasks", "descriptors": "Descriptors"}
    rows = (
        [label, *(number(soak[f"{b}.{name}"]) for b in batches)] for name, label in names.items()
    )
    return _table(head, rows)


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows))
