"""`runwire hand-over`: give what was made with no auth to a real user."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from runwire.access.identity import LOCAL, SIGNED_IN_LOCAL, User, is_identity
from runwire.cli.config import load_settings
from runwire.graphs.loading.project import MANIFEST, Project
from runwire.settings import Settings


@click.command("hand-over")
@click.argument("identity", metavar="USER")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--database", metavar="URL", help="As for `runwire serve`.")
@click.option("--checkpointer", metavar="URL", help="As for `runwire serve`.")
def hand_over(identity: str, targets: tuple[str, ...], **flags: Any) -> None:
    """Give the threads that were made with no auth to USER.

    Their runs and approvals go with them, as does the no-auth user's part of the store.
    TARGET is as for `runwire serve`. On SQLite, stop the server first.
    """
    from runwire.cli.assembly import configure, read_projects
    from runwire.store.addresses import shown

    if not is_identity(identity):
        raise click.BadParameter("must be 1 to 200 printable characters", param_hint="USER")
    user = User(SIGNED_IN_LOCAL if identity == LOCAL.identity else identity)
    projects = read_projects(targets, demo=False) if targets or Path(MANIFEST).exists() else []
    settings = load_settings(projects, **flags)
    configure(projects, settings, flags)

    click.echo(f"The database is {shown(settings.database)}")
    moved = asyncio.run(_hand_over(projects, settings, user))
    counts = ", ".join(f"{kind}: {moved[kind]}" for kind in ("threads", "runs", "approvals"))
    click.echo(f"Handed to {user.identity}. {counts}, items of the store: {moved['items']}")
    if moved["crons"] or moved["assistants"]:
        click.echo(
            f"Also assistants: {moved['assistants']}, crons: {moved['crons']}. "
            "Those crons have no scopes until the user updates their input or metadata."
        )
    if moved["left"]:
        click.echo(f"Left, because the user has another under that key. items: {moved['left']}")


async def _hand_over(projects: Sequence[Project], settings: Settings, user: User) -> Counter[str]:
    # Only now, as in `assemble`: LangGraph reads the project's variables as it is imported.
    from runwire.graphs.checkpoints import open_storage
    from runwire.graphs.loading.imports import load_graphs
    from runwire.graphs.storage import load_storage
    from runwire.hosting.sdk_clients import replace_sdk_functions
    from runwire.runs import handover

    replace_sdk_functions()
    # A graph may bring the store's index, without which every item would be embedded again.
    own_stores = [source.own_store for source in load_graphs(projects).values()]
    storage = load_storage(projects, settings)
    async with open_storage(settings, storage, own_stores) as (database, persistence):
        return await handover.hand_over(database, persistence, user)
