"""`runwire import`: bring in the threads of a LangGraph checkpointer or server."""

import asyncio
import json
from functools import partial
from typing import Any

import click

from runwire.access.identity import LOCAL, is_identity
from runwire.access.jwt import auth_from
from runwire.cli.config import load_settings
from runwire.graphs.loading.project import project_with

_OTHER_RESULTS = {
    "updated": "Imported again, as they had changed",
    "unchanged": "Already imported",
    "deleted": "Imported before, and since deleted here",
    "other graph": "Of another graph",
    "left": "Not imported",
}


def _identity(_context: click.Context, _option: click.Parameter, given: str | None) -> str | None:
    if given is not None and not is_identity(given):
        raise click.BadParameter("must be 1 to 200 printable characters")
    return given


def _object(_context: click.Context, _option: click.Parameter, given: str | None) -> Any:
    try:
        value = None if given is None else json.loads(given)
    except ValueError as error:
        raise click.BadParameter(f"is not JSON: {error}") from None
    if not isinstance(value, dict | None):
        raise click.BadParameter("must be a JSON object")
    return value


@click.command("import")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option(
    "--from",
    "url",
    required=True,
    metavar="URL",
    help="sqlite:///path, postgresql://…, mongodb://…, or a LangGraph server's http(s)://…",
)
@click.option("--graph", metavar="NAME", help="The threads' graph.  [default: the only one]")
@click.option("--from-graph", metavar="NAME", help="Its graph_id in the source, if that differs.")
@click.option("--owner", metavar="USER", callback=_identity, help="For threads that name none.")
@click.option(
    "--owner-key",
    metavar="KEY",
    help="The key of a thread's metadata that names its owner.  [default, for a server: owner]",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="KEY",
    help="Copy this of a checkpoint's metadata to its thread.",
)
@click.option("--thread", "thread_ids", multiple=True, metavar="ID", help="Only this thread.")
@click.option("--hide", multiple=True, metavar="NODE", help="Also hide this node's old messages.")
@click.option("--hide-nothing", is_flag=True, help="No message in the state has a hidden tag.")
@click.option("--graph-changed", is_flag=True, help="Accept nodes and keys that the graph lacks.")
@click.option("--context", metavar="JSON", callback=_object, help="The imported runs' context.")
@click.option("--demo", is_flag=True, help="As for `runwire serve`.")
@click.option("--database", metavar="URL", help="As for `runwire serve`.")
@click.option("--checkpointer", metavar="URL", help="As for `runwire serve`.")
@click.option("--policies", metavar="FILE.py:ATTR", help="As for `runwire serve`.")
def import_(targets: tuple[str, ...], demo: bool, **given: Any) -> None:
    """Bring in the threads of a LangGraph checkpointer or server.

    The source is only read. A server's credential goes in RUNWIRE_IMPORT_TOKEN or
    RUNWIRE_IMPORT_API_KEY. TARGET is as for `runwire serve`. If Runwire's database is SQLite, stop
    Runwire first.
    """
    from runwire.cli.assembly import configure, load_served, read_projects

    flags = {name: given.pop(name) for name in ("database", "checkpointer", "policies")}
    projects = read_projects(targets, demo)
    settings = load_settings(projects, **flags)
    configure(projects, settings, flags)

    # Only now, as in `assemble`: LangGraph reads the project's variables as it is imported.
    from runwire.graphs.importing.sources.opening import kind_of
    from runwire.graphs.loading.factories import source_of
    from runwire.graphs.storage import load_storage
    from runwire.moving.importing.job import import_threads
    from runwire.moving.importing.options import Options
    from runwire.store.addresses import shown

    if kind_of(given["url"]) != "server" and not (given["owner"] or given["owner_key"]):
        raise click.UsageError(
            "A checkpointer does not say whose its threads are. Give --owner or --owner-key. On a "
            f"server with no auth, the one user is {LOCAL.identity!r}."
        )
    if project_with("auth", projects):
        given["auth"] = "handlers"
    elif settings.auth or auth_from(settings):
        given["auth"] = "tokens"
    elif given["owner"] != LOCAL.identity:
        click.echo(
            f"No auth is set here. Without it, only the threads of {LOCAL.identity!r} can be "
            "continued.",
            err=True,
        )
    loaded = load_served(projects, settings, demo)
    graphs = {name: source_of(graph, f"the graph {name!r}") for name, graph in loaded.items()}
    storage = load_storage(projects, settings)

    click.echo(f"The database is {shown(settings.database)}")
    say = partial(click.echo, err=True)
    summary = asyncio.run(import_threads(graphs, settings, storage, Options(**given), say))
    counts = summary.threads
    click.echo(
        f"Imported and checked. threads: {counts['imported'] + counts['updated']}, "
        f"runs: {summary.runs}, waiting questions: {summary.questions}"
    )
    for result, count in counts.items():
        if result in _OTHER_RESULTS:
            click.echo(f"{_OTHER_RESULTS[result]}. threads: {count}")
    if summary.other_graphs:
        click.echo(f"The other graphs are {', '.join(sorted(map(repr, summary.other_graphs)))}.")
    if counts["left"] or counts.keys() == {"other graph"}:
        raise SystemExit(1)
