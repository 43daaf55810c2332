"""What a `langgraph.json` says of the server's HTTP side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from runwire.errors import StartupError
from runwire.graphs.loading.imports import load_attribute
from runwire.graphs.loading.manifest import CorsConfig, HttpConfig, WebhooksConfig
from runwire.graphs.loading.project import Project, project_with


@dataclass(frozen=True)
class Site:
    http: HttpConfig
    app: Starlette | None = None
    cors: Sequence[CorsConfig] = ()
    webhooks: WebhooksConfig | None = None


def load_site(projects: Sequence[Project]) -> Site | None:
    """Import the `http.app`, if there is one. Without a `langgraph.json`, there is no site."""
    if not any(project.has_manifest for project in projects):
        return None
    calling = project_with("webhooks", projects)
    webhooks = calling.webhooks if calling else None
    project = project_with("http", projects)
    if project is None or project.http is None:
        return Site(HttpConfig(), webhooks=webhooks)
    app = load_attribute(project.http.app, project) if project.http.app else None
    return replace(site_of(project.http, app), webhooks=webhooks)


def site_of(http: HttpConfig, app: object) -> Site:
    cors = [http.cors] if http.cors else []
    if http.app is None:
        return Site(http, None, cors)
    if not isinstance(app, Starlette):
        raise StartupError(
            f"http.app: {http.app} is of type {type(app).__name__}. "
            "Name a Starlette or FastAPI application."
        )
    # The guard does its work instead, since it must know the origins, also for WebSockets.
    cors += [_cors_config(each, http.app) for each in app.user_middleware if _is_cors(each)]
    plain: object = CORSMiddleware  # A subclass may do more, and stays.
    app.user_middleware = [each for each in app.user_middleware if each.cls is not plain]
    return Site(http, app, cors)


def _is_cors(middleware: Middleware) -> bool:
    kind: object = middleware.cls
    return isinstance(kind, type) and issubclass(kind, CORSMiddleware)


def _cors_config(middleware: Middleware, origin: str) -> CorsConfig:
    names = ("allow_origins", "allow_methods", "allow_headers", "allow_credentials")
    options = dict(zip(names, middleware.args, strict=False)) | middleware.kwargs
    for name in options.keys() & {*names[:3], "expose_headers"}:
        # Starlette asks only whether a value is `in` the option, so text works there too.
        if isinstance(text := options[name], str):
            options[name] = text.replace(",", " ").split()
    try:
        return CorsConfig.model_validate(options)
    except ValidationError as error:
        faults = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
        raise StartupError(f"The CORSMiddleware of {origin} has a bad option. {faults}") from None
