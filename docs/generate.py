"""Writes the parts of the manual that come from the code: `python -m docs.generate`.

A page marks such a part with `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from pathlib import Path

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from runwire import NodePolicy, Policy, ToolPolicy
from runwire.cli import main
from runwire.cli.config import CommandSettings
from runwire.settings import MIB
from runwire_protocol import ENDED, TRANSITIONS

PAGES = sorted(Path(__file__).parent.glob("*.md"))

_PART = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_HEADINGS = {
    "host": "Serving",
    "database": "Storage and servers",
    "jwt_secret": "Auth",
    "webhook_url": "Webhooks",
    "heartbeat": "Time-outs and limits",
    "auth": "Your own code",
}
"""By the setting that each begins at."""


def generated(page: str) -> str:
    """The page's text, with each marked part as the code now gives it."""
    return _PART.sub(lambda part: f"{part[1]}\n{PARTS[part[2]]()}\n\n{part[3]}", page)


def _settings() -> str:
    groups: list[tuple[str, dict[str, FieldInfo]]] = []
    for name, field in CommandSettings.model_fields.items():
        if name in _HEADINGS:
            groups.append((_HEADINGS[name], {}))
        groups[-1][1][name] = field
    return "\n\n".join(f"## {heading}\n\n{_fields('Setting', each)}" for heading, each in groups)


def _keys(section: type[BaseModel], inherited: Iterable[str] = ()) -> str:
    return _fields("Key", {k: f for k, f in section.model_fields.items() if k not in inherited})


def _fields(noun: str, fields: Mapping[str, FieldInfo]) -> str:
    rows = [(noun, "Default", "Meaning"), ("---",) * 3]
    for name, field in fields.items():
        if not field.description:
            raise ValueError(f"`{name}` needs a docstring.")
        rows.append((f"`{name}`", _default(field.default), " ".join(field.description.split())))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _default(value: object) -> str:
    if value is None:
        return "unset"
    if isinstance(value, int) and value >= MIB and value % MIB == 0:
        return f"`{value}` ({value // MIB} MiB)"
    return f"`{json.dumps(value, default=sorted)}`"


def _commands() -> str:
    root = click.Context(main, info_name="runwire", terminal_width=100)
    contexts = [root] + [
        click.Context(command, root, info_name=name)
        for name in main.list_commands(root)
        if (command := main.get_command(root, name))
    ]
    return "\n\n".join(f"## `{c.command_path}`\n\n```text\n{c.get_help()}\n```" for c in contexts)


def _public_names() -> str:
    rows = ["| Module | Names |", "|---|---|"]
    for module in ("runwire", "runwire.client", "runwire_protocol"):
        names = ", ".join(f"`{name}`" for name in import_module(module).__all__)
        rows.append(f"| `{module}` | {names} |")
    return "\n".join(rows)


def _lifecycle() -> str:
    moves = [("[*]", "queued")]
    moves += [(old, new) for old in TRANSITIONS for new in TRANSITIONS if new in TRANSITIONS[old]]
    moves += [(status, "[*]") for status in TRANSITIONS if status in ENDED]
    arrows = "".join(f"    {old} --> {new}\n" for old, new in moves)
    return f"```mermaid\nstateDiagram-v2\n    direction LR\n{arrows}```"


PARTS: Mapping[str, Callable[[], str]] = {
    "settings": _settings,
    "policy": lambda: _keys(Policy),
    "node-policy": lambda: _keys(NodePolicy),
    "tool-policy": lambda: _keys(ToolPolicy, inherited=NodePolicy.model_fields),
    "commands": _commands,
    "public-names": _public_names,
    "lifecycle": _lifecycle,
}

if __name__ == "__main__":
    for path in PAGES:
        text = path.read_text(encoding="utf-8")
        if (fresh := generated(text)) != text:
            path.write_text(fresh, encoding="utf-8")
