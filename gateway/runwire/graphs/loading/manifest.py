"""The keys of a `langgraph.json`.

A key that a model declares is acted on. One in its `passed_over` concerns only a container image,
or the reference pages of LangGraph's server. Any other is named at start-up.
"""

import re
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PositiveInt,
    field_validator,
    model_validator,
)

_Minutes = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Reference = Annotated[str, Field(min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    passed_over: ClassVar[frozenset[str]] = frozenset()

    def ignored_keys(self) -> Iterator[str]:
        """The dotted names of the keys that are set and have no effect, at any depth."""
        for key, value in (self.model_extra or {}).items():
            if key not in self.passed_over and value is not None:
                yield key
        for key in type(self).model_fields:
            value = getattr(self, key)
            if isinstance(value, _Section):
                yield from (f"{key}.{inner}" for inner in value.ignored_keys())


class GraphConfig(_Section):
    path: str
    description: str | None = None


class AuthConfig(_Section):
    # Runwire never lets Studio past the handlers, so there is nothing to disable.
    passed_over = frozenset({"openapi", "disable_studio_auth"})

    path: _Reference | None = None

    @model_validator(mode="after")
    def _refuse_a_misspelt_path(self) -> Self:
        unknown = list(self.ignored_keys())
        if self.path is None and unknown:
            raise ValueError(f'it has "{unknown[0]}" but no "path", so no handlers would run')
        return self


class CorsConfig(_Section):
    """The arguments of Starlette's CORS middleware. None means that the key is not set."""

    allow_origins: list[str] = []
    allow_origin_regex: re.Pattern[str] | None = None
    allow_methods: list[str] | None = None
    allow_headers: list[str] | None = None
    allow_credentials: bool = False
    expose_headers: list[str] = []
    max_age: int = 600


class HeaderPatterns(_Section):
    """Names of headers, in which `*` stands for anything. Older manifests use the singular keys."""

    includes: list[str] | None = Field(None, validation_alias=AliasChoices("includes", "include"))
    excludes: list[str] | None = Field(None, validation_alias=AliasChoices("excludes", "exclude"))


class HttpConfig(_Section):
    # Runwire has none of these to disable.
    passed_over = frozenset({"disable_mcp", "disable_a2a", "disable_ui"})

    app: _Reference | None = None
    cors: CorsConfig | None = None
    mount_prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9/._~-]*$")] | None = None
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_meta: bool = False
    disable_webhooks: bool = False
    enable_custom_route_auth: bool = False
    middleware_order: Literal["auth_first", "middleware_first"] | None = None
    configurable_headers: HeaderPatterns | None = None

    @property
    def root(self) -> str:
        """`mount_prefix` as what goes before a path: `/api`, or nothing."""
        return f"/{(self.mount_prefix or '').strip('/')}".removesuffix("/")


class StoreIndex(_Section):
    embed: _Reference
    """`provider:model`, `file.py:attr` or `module:attr`."""
    dims: PositiveInt | None = None
    fields: list[str] | None = None


class _Ttl(_Section):
    default_ttl: _Minutes | None = None
    sweep_interval_minutes: _Minutes | None = None

    @property
    def sweep_seconds(self) -> float:
        return 60 * (self.sweep_interval_minutes or 5)


class StoreTtl(_Ttl):
    passed_over = frozenset({"omit_expired"})  # They always are.

    refresh_on_read: bool = True


class StoreConfig(_Section):
    path: _Reference | None = None
    index: StoreIndex | None = None
    ttl: StoreTtl | None = None

    def ignored_keys(self) -> Iterator[str]:
        yield from super().ignored_keys()
        if self.path:  # The project's own store is used as it is.
            yield from (key for key in ("index", "ttl") if getattr(self, key))


class ThreadTtl(_Ttl):
    strategy: Literal["delete", "keep_latest"] = "delete"
    sweep_limit: PositiveInt | None = None

    def ignored_keys(self) -> Iterator[str]:
        yield from super().ignored_keys()
        if self.strategy == "keep_latest":
            yield "strategy: keep_latest"


class SerdeConfig(_Section):
    allowed_json_modules: list[tuple[str, ...]] | bool | None = None
    allowed_msgpack_modules: list[tuple[str, ...]] | bool | None = None
    pickle_fallback: bool | None = None


class CheckpointerConfig(_Section):
    backend: Literal["default", "custom", "mongo"] | None = None
    path: _Reference | None = None
    uri: str | None = Field(None, repr=False)
    ttl: ThreadTtl | None = None
    serde: SerdeConfig | None = None

    @model_validator(mode="after")
    def _match_path_with_backend(self) -> Self:
        if self.backend is not None and (self.backend == "custom") != bool(self.path):
            raise ValueError('"path" goes with the backend "custom", and only with that')
        return self

    def ignored_keys(self) -> Iterator[str]:
        yield from super().ignored_keys()
        if self.path and self.serde:  # The project's own checkpointer has its own serializer.
            yield "serde"
        if self.uri and self.backend != "mongo":
            yield "uri"


class WebhookUrls(_Section):
    passed_over = frozenset({"disable_loopback"})  # A webhook needs a host, and that a listing.

    allowed_domains: list[str] = []
    allowed_ports: list[Annotated[int, Field(ge=1, le=65535)]] = []
    require_https: bool | None = None
    max_url_length: PositiveInt | None = None


class WebhooksConfig(_Section):
    url: WebhookUrls = Field(default_factory=WebhookUrls)
    headers: dict[str, str] = Field({}, repr=False)
    env_prefix: str = "LG_WEBHOOK_"


class SourceConfig(_Section):
    passed_over = frozenset({"kind", "package"})

    root: str = "."


class Manifest(_Section):
    passed_over = frozenset(
        {
            "$schema",
            "_INTERNAL_docker_tag",
            "api_version",
            "base_image",
            "dockerfile_lines",
            "image_distro",
            "keep_pkg_tools",
            "node_version",
            "pip_config_file",
            "pip_installer",
            "python_version",
        }
    )

    graphs: dict[str, GraphConfig] = Field(min_length=1)
    dependencies: list[str] = []
    source: SourceConfig | None = None
    env: JsonValue = None
    auth: AuthConfig | None = None
    encryption: JsonValue = None
    http: HttpConfig | None = None
    store: StoreConfig | None = None
    checkpointer: CheckpointerConfig | None = None
    webhooks: WebhooksConfig | None = None

    @field_validator("graphs", mode="before")
    @classmethod
    def _spell_out(cls, graphs: object) -> object:
        if not isinstance(graphs, dict):
            return graphs
        return {name: {"path": at} if isinstance(at, str) else at for name, at in graphs.items()}

    def ignored_keys(self) -> Iterator[str]:
        yield from super().ignored_keys()
        for name, graph in self.graphs.items():
            yield from (f"graphs.{name}.{key}" for key in graph.ignored_keys())
