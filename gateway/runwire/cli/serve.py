"""`runwire serve`: its options."""

from typing import Any

import click


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--demo", is_flag=True, help="Serve the demo agents.")
@click.option("--default-graph", metavar="NAME", help="The graph for requests that name none.")
@click.option("--host", metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="0 picks a free port.  [default: 8080]")
@click.option(
    "--database",
    metavar="URL",
    help="sqlite:///path or postgresql://…  [default: sqlite:///.runwire/runwire.db]",
)
@click.option(
    "--checkpointer",
    metavar="URL",
    help="The same, or memory:// or mongodb://…  [default: with the database]",
)
@click.option(
    "--bus",
    metavar="URL",
    multiple=True,
    callback=lambda _context, _option, urls: " ".join(urls) or None,
    help="redis://…, or PostgreSQL's direct address where --database is a pooler. Repeat for both.",
)
@click.option(
    "--role",
    type=click.Choice(["all", "web", "worker"]),
    help="web only holds connections, worker only executes.  [default: all]",
)
@click.option("--auth", metavar="FILE.py:ATTR", help="Your async function from token to User.")
@click.option("--no-auth", is_flag=True, default=None, help="Serve any address with no auth.")
@click.option("--policies", metavar="FILE.py:ATTR", help="Your dict from graph name to Policy.")
@click.option("--reload", is_flag=True, help="Restart when the project's files change.")
def serve(targets: tuple[str, ...], demo: bool, reload: bool, **flags: Any) -> None:
    """Serve LangGraph graphs over WebSocket, SSE and HTTP.

    TARGET is a langgraph.json, or [name=]file.py:attr, or [name=]module:attr.
    The default is ./langgraph.json.

    Every setting is also RUNWIRE_<NAME> in the environment or .env, and a key in runwire.toml.
    """
    if reload:
        from runwire.cli.reload.supervisor import supervise

        supervise(targets, demo, flags)
    else:
        from runwire.cli.assembly import assemble
        from runwire.cli.process import run

        run(*assemble(targets, demo, flags))
