"""The results as the Markdown table of docs/performance.md."""

from collections import defaultdict
from collections.abc import Iterator

from benchmarks.results import Results
from benchmarks.targets import SECTIONS, Got, Row, Rows
from benchmarks.workloads import prefixed

_DATABASES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


def markdown(results: Results) -> str:
    rounds = max(map(len, results.rounds.values()), default=0)
    blocks = [f"{results.machine}. Medians of {rounds}, but the longest scenarios run once."]
    if results.scale != 1:
        blocks.append(f"**At {results.scale:g} of the full size, the verdicts mean nothing.**")
    head = ["Measure", "Target", *_DATABASES.values()]
    table = [_line(head), "|---" * len(head) + "|"]
    for title, parts in SECTIONS.items():
        lines = [line for scenario, rows in parts for line in _lines(results, scenario, rows)]
        if lines:
            table += [_line([f"*{title}*", "", "", ""]), *lines]
    return "\n\n".join([*blocks, "\n".join(table)])


def _lines(results: Results, scenario: str, rows_of: Rows) -> Iterator[str]:
    """One for each measure, with the databases side by side."""
    others = prefixed("peer", results.medians("peer")) | prefixed("limit", results.medians("limit"))
    measures: dict[str, dict[str, Row]] = defaultdict(dict)
    for database in _DATABASES:
        if figures := results.medians(f"{database}.{scenario}"):
            for row in rows_of(Got(database, figures | others)):
                measures[row.measure][database] = row
    for measure, rows in measures.items():
        yield _line([measure, _wanted(rows), *(_cell(rows.get(each)) for each in _DATABASES)])


def _wanted(rows: dict[str, Row]) -> str:
    targets = {name: row.target.wanted for name, row in rows.items() if row.target}
    if len(set(targets.values())) > 1:
        return "; ".join(f"{_DATABASES[name]} {wanted}" for name, wanted in targets.items())
    return next(iter(targets.values()), "")


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    return f"**{row.cell}**" if row.target and row.target.missed else row.cell


def _line(cells: list[str]) -> str:
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)
