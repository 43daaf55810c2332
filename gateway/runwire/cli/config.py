"""Gathering the settings from flags, the environment and the project's files."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource, SettingsError

from runwire.errors import StartupError
from runwire.graphs.loading.project import MANIFEST, Project, read_env, read_project, read_text
from runwire.policy import Policy, ToolPolicy
from runwire.settings import Settings

DATABASE_URL = "DATABASE_URL"

_PLATFORM_VARIABLES = {"port": "PORT", "database": DATABASE_URL}


class CommandSettings(Settings):
    """The settings, and the two things that a command line can only name."""

    auth: str | None = None
    """`file.py:attr` or `module:attr` of an async function from a token to its `User`."""
    policies: str | None = None
    """`file.py:attr` or `module:attr` of a dict from graphs' names to their `Policy`."""


def load_settings(projects: Sequence[Project] | None = None, **flags: Any) -> CommandSettings:
    """Flags win over the environment, that over `.env`, and that over `runwire.toml`.

    The files are those of the working folder and of `projects`, by default `./langgraph.json`.
    A flag that is None was not given. Raises StartupError.
    """
    if projects is None:
        projects = [read_project(MANIFEST)] if Path(MANIFEST).exists() else []
    folders = dict.fromkeys([Path.cwd(), *(project.folder.resolve() for project in projects)])
    tomls = [path for folder in folders if (path := folder / "runwire.toml").exists()]
    environment = dict(os.environ)
    if environment.get(DATABASE_URL) in _project_urls(projects):
        del environment[DATABASE_URL]
    layers = {
        "the command line": {name: value for name, value in flags.items() if value is not None},
        "the environment": _from_variables(environment),
        "the project's .env": _from_variables(project_variables(projects) | {DATABASE_URL: ""}),
        **{str(path): _from_toml(path) for path in tomls},
    }

    values: dict[str, Any] = {}
    for layer in reversed(layers.values()):
        values = _merged(values, layer)
    try:
        return CommandSettings(**values)
    except ValidationError as error:
        raise StartupError(_explain(error, layers)) from None


def project_variables(projects: Sequence[Project]) -> dict[str, str]:
    """The variables that the projects' `env` keys give, over those of `./.env`."""
    variables = _dotenv()
    for project in reversed(projects):
        variables |= project.env
    return variables


def passed_over_database(projects: Sequence[Project], flags: Mapping[str, Any]) -> str | None:
    """The project's own `DATABASE_URL`, unless something that ranks above it names a database."""
    if flags.get("database"):
        return None
    for variables in (os.environ, project_variables(projects)):
        if "database" in _from_variables({**variables, DATABASE_URL: ""}):
            return None
        if url := variables.get(DATABASE_URL):
            return url if url in _project_urls(projects) else None
    return None


def _project_urls(projects: Sequence[Project]) -> set[str]:
    """A `DATABASE_URL` with one of these values is the project's, also in the environment."""
    files = (_dotenv(), *(project.env for project in projects))
    return {variables[DATABASE_URL] for variables in files if DATABASE_URL in variables}


def _dotenv() -> dict[str, str]:
    return read_env(Path(".env")) if Path(".env").is_file() else {}


def _from_variables(variables: Mapping[str, str]) -> dict[str, Any]:
    source = EnvSettingsSource(CommandSettings)
    source.env_vars = {name.lower(): value for name, value in variables.items() if value}
    platform = {key: variables.get(name) for key, name in _PLATFORM_VARIABLES.items()}
    try:
        return {key: value for key, value in platform.items() if value} | source()
    except SettingsError as error:
        raise StartupError(f"RUNWIRE_POLICY is not JSON: {error.__cause__}") from None


def _from_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise StartupError(f"{path} is not valid TOML: {error}") from None
    # Checked here, because the constructor would take `Port` for `port`, and obey `_env_file`.
    unknown = [key for key in values if key not in CommandSettings.model_fields]
    if unknown:
        raise StartupError(f"In {path}, {unknown[0]}: {_unknown(unknown[0])}")
    return values


def _merged(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key, so that setting one part of a policy never drops its guards."""
    merged = dict(below)
    for key, value in above.items():
        both_are_tables = isinstance(value, dict) and isinstance(below.get(key), dict)
        merged[key] = _merged(below[key], value) if both_are_tables else value
    return merged


def _explain(error: ValidationError, layers: Mapping[str, Mapping[str, Any]]) -> str:
    """Say where each fault is, without its value, which may be a secret."""
    lines = []
    for fault in error.errors():
        # Pydantic also names the member of a union that it tried, and reports on each.
        keys = [str(key) for key in fault["loc"] if not str(key).startswith("function-")]
        if fault["type"] == "callable_type":
            continue
        where = next((name for name, layer in layers.items() if keys and keys[0] in layer), None)
        cause = _unknown(keys[-1]) if fault["type"] == "extra_forbidden" else fault["msg"]
        lines.append(f"In {where}, {'.'.join(keys)}: {cause}" if where else cause)
    return "\n".join(lines)


def _unknown(key: str) -> str:
    known = {*CommandSettings.model_fields, *Policy.model_fields, *ToolPolicy.model_fields}
    if key in known:
        return "this key belongs in another table."
    close = get_close_matches(key.lower(), known, n=1)
    if close:
        return f"there is no such key. Did you mean {close[0]}?"
    return "there is no such key."
