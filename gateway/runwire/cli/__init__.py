"""The `runwire` command."""

from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from runwire.errors import StartupError

_COMMANDS = ["serve", "chat", "token", "hand-over", "import", "copy"]


class _Group(click.Group):
    """Imports only the subcommand that was asked for, from the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_") + ("_" if iskeyword(cmd_name) else "")
        command: click.Command = getattr(import_module(f"{__name__}.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StartupError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Group)
@click.version_option(package_name="runwire")
def main() -> None:
    """A realtime gateway for LangGraph agents."""
