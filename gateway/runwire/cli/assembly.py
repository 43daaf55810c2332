"""From a command line to an application."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import structlog
from aiohttp import web

from runwire.access.identity import Authenticate
from runwire.access.jwt import auth_from
from runwire.cli.config import (
    DATABASE_URL,
    CommandSettings,
    load_settings,
    passed_over_database,
    project_variables,
)
from runwire.cli.former_database import choose_database
from runwire.errors import StartupError
from runwire.graphs.loading.project import MANIFEST, Project, project_with, read_project
from runwire.monitoring import logs
from runwire.policy import Policy
from runwire.settings import Settings
from runwire.transports.origins import is_loopback

log = structlog.get_logger()


def assemble(
    targets: Sequence[str], demo: bool, flags: Mapping[str, Any]
) -> tuple[web.Application, Settings]:
    """Read the configuration, import the user's code and build the application."""
    projects = read_projects(targets, demo)
    settings = load_settings(projects, **flags)
    guarded = project_with("auth", projects)
    auth: Any = auth_from(settings)
    _check_auth(settings, has_jwt=auth is not None, has_handlers=guarded is not None)
    configure(projects, settings, flags)
    for project in projects:
        for notice in project.notices:
            log.warning("manifest_has_no_effect", detail=notice)

    # LangGraph reads some of those variables as it is imported. It must also come before the
    # user's code, whose folder goes first on the path and may hide a library's module.
    from runwire.app import build_app
    from runwire.graphs.loading.imports import load_attribute
    from runwire.graphs.storage import load_storage
    from runwire.hosting.site import load_site

    graphs = load_served(projects, settings, demo)
    here = Project(Path.cwd())
    if settings.auth:
        auth = _as_auth(load_attribute(settings.auth, here), settings.auth)
    if guarded and guarded.auth:
        auth = _as_handlers(load_attribute(guarded.auth, guarded), guarded.auth)
    storage = load_storage(projects, settings)
    return build_app(graphs, auth, settings, storage, load_site(projects)), settings


def load_served(
    projects: Sequence[Project], settings: CommandSettings, demo: bool
) -> dict[str, Any]:
    """Import the graphs, and put their policies in `settings`. Call `configure` first."""
    from runwire.graphs.loading.imports import load_attribute, load_graphs
    from runwire.hosting.sdk_clients import replace_sdk_functions

    replace_sdk_functions()
    graphs: dict[str, Any] = {}
    policies: dict[str, Policy] = {}
    if demo:
        from runwire.demo import GRAPHS, POLICIES
        from runwire.demo.model import describe_model

        log.info("demo_model", detail=describe_model())
        graphs = dict(GRAPHS)
        policies = dict(POLICIES)
        settings.default_graph = settings.default_graph or "support"
    for name, source in load_graphs(projects).items():
        if graphs.setdefault(name, source) is not source:
            raise StartupError(f"A demo agent and {source.origin} are both called {name!r}.")

    if settings.policies:
        written = _as_policies(
            load_attribute(settings.policies, Project(Path.cwd())), settings.policies
        )
        in_both = sorted(written.keys() & settings.policy.keys())
        if in_both:
            raise StartupError(
                f"The graph {in_both[0]!r} has a policy in {settings.policies} and another in the "
                "settings. Keep one."
            )
        policies |= written
    settings.policy = policies | settings.policy
    return graphs


def configure(projects: Sequence[Project], settings: Settings, flags: Mapping[str, Any]) -> None:
    """Set up the log, settle which database is used, and give the projects their variables."""
    logs.configure()
    if url := passed_over_database(projects, flags):
        is_exported = os.environ.get(DATABASE_URL) == url
        settings.database = choose_database(settings, url, is_exported=is_exported)
    for name, value in project_variables(projects).items():
        os.environ.setdefault(name, value)


def read_projects(targets: Sequence[str], demo: bool) -> list[Project]:
    """What the command line names, which is `./langgraph.json` if it names nothing."""
    if targets or demo:
        return [read_project(target) for target in targets]
    if not Path(MANIFEST).exists():
        raise StartupError(
            f"There is no {MANIFEST} here. Name a graph, as in `runwire serve agent.py:graph`, "
            "or try `runwire serve --demo`."
        )
    return [read_project(MANIFEST)]


def _check_auth(settings: CommandSettings, *, has_jwt: bool, has_handlers: bool) -> None:
    if has_handlers and (has_jwt or settings.auth):
        raise StartupError(
            f'The "auth" key of {MANIFEST} says who may call, and so does --auth, a JWT secret or '
            "a JWKS URL. Keep one."
        )
    if has_jwt and settings.auth:
        raise StartupError("Both --auth and a JWT secret or JWKS URL are set. Keep one.")
    has_auth = has_jwt or has_handlers or settings.auth
    if not (has_auth or settings.no_auth or is_loopback(settings.host)):
        raise StartupError(
            f"Anyone who can reach {settings.host or 'this machine'} could run your graphs and "
            "read every thread. Turn auth on with RUNWIRE_JWT_SECRET (32 bytes or more), "
            "RUNWIRE_JWKS_URL or --auth file.py:attr. If something else guards this address, "
            "pass --no-auth."
        )


def _as_auth(function: object, origin: str) -> Authenticate:
    is_async = callable(function) and any(
        map(inspect.iscoroutinefunction, (function, type(function).__call__))
    )
    if not is_async:
        raise StartupError(f"{origin} must be an `async def` from a token to a User or None.")
    return cast(Authenticate, function)


def _as_handlers(auth: object, origin: str) -> object:
    from langgraph_sdk import Auth

    if not isinstance(auth, Auth):
        raise StartupError(f"{origin} must be a langgraph_sdk.Auth(), not a {type(auth).__name__}.")
    return auth


def _as_policies(policies: object, origin: str) -> dict[str, Policy]:
    if not isinstance(policies, Mapping) or not all(
        isinstance(policy, Policy) for policy in policies.values()
    ):
        raise StartupError(f'{origin} must be a dict such as {{"agent": runwire.Policy(...)}}.')
    return dict(policies)
