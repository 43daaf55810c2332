"""`runwire chat`: a terminal client."""

import click

from runwire.cli.chat.background import background_loop
from runwire.cli.chat.conversation import Conversation
from runwire.cli.chat.terminal import Terminal, as_text
from runwire.client import Refusal


@click.command()
@click.argument("graph", required=False)
@click.option(
    "--url",
    default="http://127.0.0.1:8080",
    envvar="RUNWIRE_URL",
    show_default=True,
    show_envvar=True,
    help="The server's address.",
)
@click.option("--token", envvar="RUNWIRE_TOKEN", show_envvar=True, help="A bearer token.")
@click.option("--thread", metavar="ID", help="Go on with this thread, or start one of this name.")
def chat(graph: str | None, url: str, token: str | None, thread: str | None) -> None:
    """Talk to GRAPH, or to the server's default one.

    Ctrl-C stops the run and Ctrl-D leaves. From a pipe, each line is a message or an answer,
    and only what the graph says goes to standard output.
    """
    with background_loop() as background:
        try:
            conversation = Conversation(url, token, Terminal(), background)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--url") from None
        try:
            with conversation:
                succeeded = conversation.hold(graph, thread)
        except BrokenPipeError:
            raise  # Whoever read the output has left, which click takes quietly.
        except ConnectionError as error:
            hint = "Is `runwire serve` running there? --url names another address."
            raise click.ClickException(f"{as_text(str(error))}\n{hint}") from None
        except Refusal as refusal:
            message = as_text(refusal.message)
            if refusal.code == "unauthenticated":
                message += "\nGive a valid one with --token or RUNWIRE_TOKEN."
            raise click.ClickException(message) from None
    if not succeeded:
        raise SystemExit(1)
