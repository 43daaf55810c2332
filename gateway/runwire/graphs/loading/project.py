"""What to serve, as a `langgraph.json` or the command line names it. No user code runs here."""

import io
import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from glob import glob
from pathlib import Path
from typing import Literal

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import JsonValue, ValidationError

from runwire.errors import StartupError
from runwire.graphs.loading.manifest import (
    CheckpointerConfig,
    HttpConfig,
    Manifest,
    StoreConfig,
    WebhooksConfig,
)

MANIFEST = "langgraph.json"

_JAVASCRIPT = (".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx")


@dataclass(frozen=True)
class Entry:
    """One graph: its name, and where it is, as `file.py:attr` or `module:attr`."""

    name: str
    reference: str
    description: str = ""


@dataclass(frozen=True)
class Project:
    """Graphs, and what their code expects around it. Relative paths start at `folder`."""

    folder: Path
    entries: Sequence[Entry] = ()
    dependencies: Sequence[Path] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    notices: Sequence[str] = ()
    """What the operator should be told: the parts of the manifest that have no effect."""
    auth: str | None = None
    """Where the project's `Auth` object is, as `file.py:attr` or `module:attr`."""
    http: HttpConfig | None = None
    store: StoreConfig | None = None
    checkpointer: CheckpointerConfig | None = None
    webhooks: WebhooksConfig | None = None
    has_manifest: bool = False


def project_with(
    key: Literal["auth", "http", "store", "checkpointer", "webhooks"], projects: Sequence[Project]
) -> Project | None:
    """The project that sets a key which rules the whole server. Raises StartupError if two do."""
    setting = [project for project in projects if getattr(project, key) is not None]
    if len(setting) > 1:
        raise StartupError(
            f'The projects in {setting[0].folder} and {setting[1].folder} both set "{key}", which '
            "applies to the whole server. Keep it in one, or give each project its own server."
        )
    return setting[0] if setting else None


def read_project(target: str) -> Project:
    """Read a `langgraph.json`, a folder with one, `[name=]file.py:attr` or `[name=]module:attr`."""
    path = Path(target)
    if path.is_dir():
        return _read_manifest(path / MANIFEST)
    if path.suffix == ".json":
        return _read_manifest(path)
    named = re.fullmatch(r"([^=/\\]+)=(.+)", target)
    name, reference = named.groups() if named else ("", target)
    _, attribute = split_reference(reference)
    return Project(Path.cwd(), [Entry(name or attribute, reference)])


def split_reference(reference: str) -> tuple[str, str]:
    """The file or module, and the attribute."""
    place, _, attribute = reference.strip().rpartition(":")
    if not place or not all(part.isidentifier() for part in attribute.split(".")):
        raise StartupError(
            f"{reference!r} names no attribute. Write it as file.py:attr or module:attr."
        )
    return place, attribute


def read_text(path: Path) -> str:
    """A configuration file's text, with or without a byte-order mark, with any line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise StartupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_env(path: Path) -> dict[str, str]:
    """The variables of a `.env` file."""
    text = read_text(path)
    for binding in parse_stream(io.StringIO(text)):
        # Skipping the line, as python-dotenv would, could drop a secret that turns auth on.
        statement, line = binding.original
        if binding.error or "\0" in statement:
            line += statement.removesuffix(statement.lstrip()).count("\n")
            raise StartupError(f"{path}, line {line}: expected NAME=value.")
    values = dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in values.items() if value is not None}


def _read_manifest(path: Path) -> Project:
    manifest = _parse(path)
    if manifest.encryption:
        raise StartupError(
            f'{path} has an "encryption" key. Runwire does not run its handlers, and would store '
            "in the clear what they protect. Encrypt the database's disk, then remove the key."
        )
    folder = _base_folder(manifest, path)
    notices = [f'Runwire does not act on "{key}".' for key in manifest.ignored_keys()]

    entries = []
    for name, graph in manifest.graphs.items():
        if graph.path.strip().rsplit(":", 1)[0].endswith(_JAVASCRIPT):
            notices.append(f'the graph "{name}" is JavaScript, so it is not served.')
        else:
            entries.append(Entry(name, graph.path, graph.description or ""))
    if not entries:
        raise StartupError(f"{path} has only JavaScript graphs. Runwire serves Python ones.")

    dependencies = [folder / each for each in manifest.dependencies]
    if manifest.source:
        dependencies += _workspace(folder / manifest.source.root)
    notices += [
        f'the dependency "{each}" is not a folder here.'
        for each in manifest.dependencies
        if each.startswith(".") and not (folder / each).exists()
    ]

    env = _variables(manifest.env, folder, path)
    notices += _env_notices(manifest.env, folder, env)

    return Project(
        folder,
        entries,
        [each.resolve() for each in dependencies if each.is_dir()],
        env,
        [f"{path}: {notice}" for notice in notices],
        auth=manifest.auth.path if manifest.auth else None,
        http=manifest.http,
        has_manifest=True,
        store=manifest.store,
        checkpointer=manifest.checkpointer,
        webhooks=manifest.webhooks,
    )


def _parse(path: Path) -> Manifest:
    try:
        return Manifest.model_validate_json(read_text(path))
    except ValidationError as error:
        faults = [(str(path), ".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()]
        raise StartupError("\n".join(": ".join(filter(None, each)) for each in faults)) from None


def _base_folder(manifest: Manifest, path: Path) -> Path:
    """`langgraph build` starts paths at the manifest, and `langgraph dev` at the working folder."""
    beside = path.absolute().parent
    files = [graph.path.strip().rpartition(":")[0] for graph in manifest.graphs.values()]
    for folder in (beside, Path.cwd()):
        if any((folder / file).is_file() for file in files):
            return folder
    return beside


def _workspace(root: Path) -> list[Path]:
    """The folders of a uv project, and of its workspace's members."""
    path = root / "pyproject.toml"
    try:
        uv = tomllib.loads(read_text(path)).get("tool", {}).get("uv", {}) if path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise StartupError(f"{path} is not valid TOML: {error}") from None

    def matches(key: str) -> list[Path]:
        patterns = uv.get("workspace", {}).get(key, [])
        return sorted(root / found for each in patterns for found in glob(each, root_dir=root))

    excluded = matches("exclude")
    return [root, *(member for member in matches("members") if member not in excluded)]


def _variables(env: JsonValue, folder: Path, manifest: Path) -> dict[str, str]:
    if isinstance(env, dict):
        return {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in env.items()
            if value is not None
        }
    if not isinstance(env, str | list | None):
        raise StartupError(
            f'{manifest}: "env" must be an object, the name of a file, or a list of names.'
        )
    # A list names variables that the process is expected to have already.
    if isinstance(env, str) and (folder / env).is_file():
        return read_env(folder / env)
    return {}


def _env_notices(env: JsonValue, folder: Path, variables: Mapping[str, str]) -> list[str]:
    notices = []
    if env and isinstance(env, str) and not (folder / env).is_file():
        # The file is seldom committed, and a deployment sets the variables by other means.
        notices.append(f'there is no "env" file {env}.')
    if isinstance(env, list) and not all(str(each).isidentifier() for each in env):
        notices.append('a list in "env" only names variables. Give a file or values without [].')
    # Under `langgraph dev` the project's value would win, so the difference must not go unseen.
    kept = [name for name, value in variables.items() if os.environ.get(name, value) != value]
    if kept:
        notices.append(f'the environment already sets {", ".join(kept)}, which wins over "env".')
    return notices
