"""All that `runwire chat` reads and writes. Nothing that it writes can steer the terminal."""

import io
import re
import sys
from contextlib import suppress
from typing import Any

import click
import orjson

if sys.platform != "win32":
    import termios

# Control characters but tab and newline, and those that reorder the text around them.
_STEERING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def as_text(text: str) -> str:
    """Return `text` with what a terminal would obey spelled out, as `\\x1b` is."""
    return _STEERING.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def spelled(value: Any) -> str:
    """Return a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else orjson.dumps(value).decode()


class Terminal:
    """What the graph says goes to standard output, and all else to standard error."""

    def __init__(self) -> None:
        self.interactive = sys.stdin.isatty()
        self._mid_line = False
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if self.interactive:
            with suppress(ImportError):
                import readline  # noqa: F401 - importing it gives `input` editing and history
        elif isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape")

    def say(self, text: str) -> None:
        """Write part of an answer."""
        if text:
            self._mid_line = not text.endswith("\n")
            click.echo(as_text(text), nl=False)

    def end_line(self) -> None:
        if self._mid_line:
            self.say("\n")

    def note(self, text: str, **style: Any) -> None:
        """Write a line about the conversation. Any further lines are indented under it."""
        if sys.stdout.isatty():
            self.end_line()
        indented = as_text(text).replace("\n", "\n    ")
        click.secho(indented, err=True, **(style or {"dim": True}))

    def warn(self, text: str) -> None:
        self.note(f"! {text}", fg="red")

    def ask(self, prompt: str) -> str:
        """Read a line, without the space around it. Raise `EOFError` if there are no more."""
        self.end_line()
        try:
            return self._read(as_text(prompt).replace("\n", " ")).strip()
        except (EOFError, KeyboardInterrupt):
            click.echo(err=True)
            raise

    def discard_typing(self) -> None:
        """Drop what was typed while the graph ran: it was not meant for a question yet unseen."""
        if self.interactive and sys.platform != "win32":
            termios.tcflush(sys.stdin, termios.TCIFLUSH)

    def _read(self, prompt: str) -> str:
        if self.interactive and sys.stdout.isatty():
            return input(prompt)
        click.echo(prompt, nl=False, err=True)
        line = input()
        if not self.interactive:
            click.echo(as_text(line.strip()), err=True)
        return line
