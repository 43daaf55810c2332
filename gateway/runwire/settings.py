"""Every setting, with its default and the reason for it. `docs/settings.md` is made from this."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from runwire.policy import Policy

MIB = 1 << 20


def _split(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        raise ValueError("write the items with commas between them, and no brackets or quotes")
    return value.replace(",", " ").split()


_List = Annotated[list[str], NoDecode, BeforeValidator(_split)]
"""A list that the environment gives as comma-separated text."""


class Settings(BaseSettings):
    """A server's settings. A field that is not given comes from `RUNWIRE_<NAME>`."""

    model_config = SettingsConfigDict(
        env_prefix="RUNWIRE_", env_ignore_empty=True, extra="forbid", use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs auth or `no_auth`."""
    port: int = Field(default=8080, ge=0, le=65535)
    """The port to listen on; 0 picks a free one."""
    default_graph: str | None = None
    """The graph for requests that name none. By default, the only one."""
    policy: dict[str, Policy] = {}
    """Each graph's policy, by the graph's name. In the environment, it is JSON."""

    database: str = "sqlite:///.runwire/runwire.db"
    """Where threads, runs and events are stored: `sqlite:///path` or `postgresql://…`."""
    checkpointer: str | None = None
    """The URL of a stock LangGraph checkpointer, in place of Runwire's own in the database."""
    bus: str | None = None
    """A `redis://` address, the direct one of a pooled `database`, or both with a space between."""
    role: Literal["all", "web", "worker"] = "all"
    """`web` only holds connections and `worker` only executes. Both need PostgreSQL."""
    retention: PositiveFloat = 24 * 3600
    """Seconds for which a run's events are kept after it ends. Its snapshot stays."""
    thread_ttl: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Seconds after its last change that a thread is deleted. By default, none ever is."""
    lease: PositiveFloat = 15
    """Seconds before a silent server's legs are taken over. Keep it above any mere pause."""
    max_attempts: PositiveInt = 3
    """How often a leg is tried when its process keeps dying."""
    drain_timeout: PositiveFloat = 25
    """Seconds that steps get to finish on SIGTERM. Keep it below your platform's grace period."""
    idle_timeout: PositiveFloat = 1800
    """Seconds that a run may execute with no progress. Past them, it ends with `timeout`."""
    poll_interval: PositiveFloat = 1
    """Seconds between looks for expired approvals, lapsed leases and lost notifications."""

    jwt_secret: SecretStr | None = None
    """The shared secret of HS256 tokens, 32 bytes or more. Set this or `jwks_url`."""
    jwks_url: str | None = None
    """Where an identity provider publishes its public keys."""
    jwt_issuer: str | None = None
    """The `iss` that tokens must have."""
    jwt_audience: str | None = None
    """The `aud` that tokens must have. `jwks_url` needs it."""
    jwt_audience_claim: str = "aud"
    """The claim that has the audience: `client_id` or `azp`, where tokens have no `aud`."""
    no_auth: bool = False
    """Serve on any address with no auth. Every caller is then the same, all-powerful user."""
    allowed_origins: _List = []
    """Origins whose pages may call the server, beside its own. `*` is all, and needs auth."""

    webhook_url: SecretStr | None = None
    """Where [webhooks](webhooks.md) about approvals and runs' endings are sent."""
    webhook_secret: SecretStr | None = None
    """What signs them: `whsec_`, and 24 to 64 random bytes in base64."""
    webhook_hosts: _List = []
    """The hosts that a run's own `webhook` may name, each as `[http://][*.]host[:port]`."""
    webhook_wait: float = Field(default=1, ge=0, le=60)
    """Seconds that a webhook is held at most, to learn whether its event reaches the owner."""
    webhook_timeout: float = Field(default=15, gt=0, le=600)
    """Seconds that one attempt may take. Past them, it has failed."""
    webhook_retention: float = Field(default=24 * 3600, gt=0, allow_inf_nan=False)
    """Seconds for which a webhook is retried. Past them, it is given up."""
    max_queued_webhooks: PositiveInt = 100_000
    """Undelivered webhooks on all servers. Past it, the oldest are given up."""

    heartbeat: PositiveFloat = 15
    """Seconds of silence before a `ping`. Keep it below any proxy's read time-out."""
    auth_timeout: PositiveFloat = 10
    """Seconds that a socket has to authenticate. Past them, it is closed with 4401."""
    reauthenticate_after: PositiveFloat = 60
    """Seconds before an open connection's credential is checked again, if it has no expiry."""
    stall_timeout: PositiveFloat = 60
    """Seconds before a peer that reads nothing is cut off."""
    max_command_bytes: PositiveInt = 8 * MIB
    """The size of one command or request body. Past it, close code 1009 or status 413."""
    max_command_values: PositiveInt = 100_000
    """Strings, numbers, lists and other values in one command's JSON. Past it, `invalid`."""
    max_command_depth: int = Field(default=100, ge=3, le=200)
    """How deep a command's JSON may nest. Past it, `invalid`."""
    command_rate: PositiveInt = 500
    """Commands a second to one server, for each identity or, with no auth, each connection."""
    command_burst: PositiveInt = 2000
    """Commands that may come at once, above that rate. Past it, `rate_limited`."""
    max_subscriptions: PositiveInt = 1000
    """Subscriptions and watches on one socket. Past it, `limit_exceeded`."""
    max_sse_subscriptions: PositiveInt = 100
    """The same on one SSE stream, whose cursors must all fit in a header."""
    max_connections: PositiveInt = 100
    """Connections to one server for each authenticated identity. Past it, `limit_exceeded`."""
    max_unfinished_runs: PositiveInt = 1000
    """Unfinished runs on all servers, per authenticated identity. Past it, `limit_exceeded`."""
    max_daily_tokens: int | None = Field(default=None, gt=0, le=2**53)
    """Tokens that each user may spend in a day, in UTC. Then a new run gets `limit_exceeded`."""
    max_crons: PositiveInt = 100
    """Crons for each authenticated identity. Past it, `limit_exceeded`."""
    max_assistants: PositiveInt = 1000
    """Assistants that each authenticated identity has written. Past it, `limit_exceeded`."""
    max_legs: PositiveInt = 500
    """Legs executing on one server. The rest queue."""
    max_legs_per_identity: PositiveInt = 100
    """Of those, legs for each authenticated identity. The rest queue."""
    max_event_bytes: PositiveInt = 8 * MIB
    """The size of one event. Past it, the run ends with `too_large`."""
    max_log_bytes: PositiveInt = 256 * MIB
    """The size of one run's log. Past it, the run ends with `too_large`."""
    max_unsent_bytes: PositiveInt = MIB
    """Bytes waiting for one connection. Past it, the connection catches up from the log."""

    max_upload_bytes: PositiveInt = 50 * MIB
    """The size of one upload. Past it, status 413."""
    max_upload_bytes_per_identity: PositiveInt = 1024 * MIB
    """All uploads of an authenticated identity, on all servers. Past it, `limit_exceeded`."""
    max_upload_bytes_per_thread: PositiveInt = 256 * MIB
    """All attachments of a thread, which its runs hold in memory. Past it, `limit_exceeded`."""
    upload_ttl: float = Field(default=24 * 3600, gt=0, allow_inf_nan=False)
    """Seconds for which an upload is kept if no thread has been given it."""
