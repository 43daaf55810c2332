"""`runwire copy`: move a whole database from SQLite to PostgreSQL."""

import asyncio
from contextlib import closing
from functools import partial

import click

from runwire.errors import missing_extra
from runwire.monitoring import logs


@click.command()
@click.option("--from", "source", required=True, metavar="URL", help="sqlite:///path")
@click.option(
    "--to",
    "target",
    required=True,
    metavar="URL",
    help="postgresql://…, directly and not through a pooler. PGPASSWORD may have its password.",
)
@click.option(
    "--checkpointer", metavar="URL", help="The sqlite:///path that the server had as its own."
)
@click.option(
    "--leave-checkpoints", is_flag=True, help="The server has another checkpointer, and keeps it."
)
def copy(source: str, target: str, checkpointer: str | None, leave_checkpoints: bool) -> None:
    """Copy everything from SQLite to an unused PostgreSQL database.

    Stop the server first. The source is only read, and the target gets all of it or nothing.
    """
    try:
        from runwire.moving.copying.job import copy_database
    except ImportError as error:
        raise missing_extra("postgres", error, needed_by="`runwire copy`") from None

    logs.configure()
    say = partial(click.echo, err=True)
    copying = copy_database(source, target, say, checkpointer, leave_checkpoints=leave_checkpoints)
    # With `asyncio.run`, Ctrl-C would wait for the whole copy, which never yields.
    with closing(asyncio.new_event_loop()) as loop:
        click.echo(loop.run_until_complete(copying))
