"""`python -m benchmarks`."""

from pathlib import Path

import click
import uvloop

from benchmarks import chart, peer, report
from benchmarks.databases import KINDS
from benchmarks.processes import ROOT, raise_descriptor_limit
from benchmarks.results import Results
from benchmarks.rounds import COSTS, SCENARIOS, Plan, measure
from benchmarks.workloads import Figures

_CHART = ROOT / "docs" / "images" / "performance.svg"
_NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("saved", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--scenario",
    "-s",
    "scenarios",
    type=click.Choice(["costs", *SCENARIOS]),
    multiple=True,
    help=f"Only this one. May be repeated. costs stands for {', '.join(COSTS)}.",
)
@click.option(
    "--skip", type=click.Choice(SCENARIOS), multiple=True, help="Not this one. May be repeated."
)
@click.option("--database", "-d", type=click.Choice(KINDS), help="Only this one.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="The longest run once.")
@click.option(
    "--scale",
    type=click.FloatRange(0, 1, min_open=True),
    default=1.0,
    help="A fraction of the full size, to try things out.",
)
@click.option("--no-peer", is_flag=True, help="Leave `langgraph dev` out of the load scenario.")
@click.option("--save", type=_NEW_FILE, help="Write the figures here as JSON, as they come.")
@click.option(
    "--chart",
    "chart_path",
    type=_NEW_FILE,
    help=f"Draw the chart here. By default, complete figures go to {_CHART.relative_to(ROOT)}.",
)
def main(
    saved: tuple[Path, ...],
    scenarios: tuple[str, ...],
    skip: tuple[str, ...],
    database: str | None,
    rounds: int,
    scale: float,
    no_peer: bool,
    save: Path | None,
    chart_path: Path | None,
) -> None:
    """Measure Runwire, and print a Markdown table. Given SAVED files, only report on those.

    A wrong result ends it with an error. A missed target does not.
    """
    try:
        results = Results.load(list(saved)) if saved else Results(scale=scale)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="SAVED") from None

    def record(figures: Figures) -> None:
        results.add(figures)
        if save:
            results.save(save)

    record({})  # A path that cannot be written should fail now, not in a minute.
    if not saved:
        named = {*scenarios, *COSTS} if "costs" in scenarios else set(scenarios or SCENARIOS)
        chosen = named.difference(skip)
        command = peer.install() if "load" in chosen and not no_peer else None
        raise_descriptor_limit()
        plan = Plan(chosen, [database] if database else KINDS, rounds, scale, command)
        uvloop.run(measure(plan, record))
    click.echo(report.markdown(results))

    if chart_path is None and chart.is_complete(results):
        chart_path = _CHART
    if chart_path:
        svg = chart.draw(results)
        if svg is None:
            raise click.ClickException("The chart needs the figures of the load scenario.")
        chart_path.write_bytes(svg)
        click.echo(f"The chart is in {chart_path}", err=True)


if __name__ == "__main__":
    main()
