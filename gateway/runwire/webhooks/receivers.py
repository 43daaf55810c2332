"""Who gets webhooks, by the settings and by `langgraph.json`. No message here quotes a secret."""

import os
import re
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from yarl import URL

from runwire.errors import StartupError
from runwire.graphs.loading.manifest import WebhooksConfig, WebhookUrls
from runwire.settings import Settings
from runwire.webhooks.hosts import Host, host_of, read_url, require_bare
from runwire_protocol import Refusal

BACK_END = "webhook_url"
"""The name of the receiver that gets approvals and endings. The others are named by their hosts."""

_SECRET_PREFIX = "whsec_"
_MAKE_A_SECRET = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'
_VARIABLE = re.compile(r"\$\{\{\s*env\.(\w+)\s*\}\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True, repr=False)
class BackEnd:
    url: URL
    key: bytes


@dataclass(frozen=True, repr=False)
class Receivers:
    back_end: BackEnd | None = None
    hosts: Sequence[Host] = ()
    """Those that a run's own `webhook` may name."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """For the requests to those."""
    max_url_length: int | None = None
    why_no_hosts: str = "the operator has listed no hosts for it in RUNWIRE_WEBHOOK_HOSTS"

    @classmethod
    def of(cls, settings: Settings, config: WebhooksConfig, *, disabled: bool) -> "Receivers":
        """`disabled` is the manifest's `http.disable_webhooks`. Raises StartupError."""
        back_end = _back_end(settings)
        hosts = _hosts(settings, config.url)
        if disabled:
            return cls(back_end, why_no_hosts='langgraph.json has "disable_webhooks"')
        if unknown := next(config.ignored_keys(), None):  # It may be meant to hold something back.
            why = f'langgraph.json has "webhooks.{unknown}", which Runwire cannot act on'
            return cls(back_end, why_no_hosts=why)
        if not hosts:
            return cls(back_end)
        return cls(back_end, hosts, _headers(config), config.url.max_url_length)

    @property
    def names(self) -> tuple[str, ...]:
        return (*([BACK_END] if self.back_end else []), *map(str, self.hosts))

    def of_callback(self, text: str) -> str:
        """The name of the receiver that a run's own `webhook` goes to, or a refusal."""
        if not self.hosts:
            raise Refusal("forbidden", f"webhook: {self.why_no_hosts}.")
        if self.max_url_length and len(text) > self.max_url_length:
            raise Refusal("invalid", f"webhook: it is over {self.max_url_length} characters long.")
        try:
            url = read_url(text)
        except ValueError as error:
            raise Refusal("invalid", f"webhook: it {error}.") from None
        host = host_of(url, self.hosts)
        if host is None:
            raise Refusal(
                "forbidden",
                f"webhook: {url.origin()} is not among the hosts that the operator lists.",
            )
        has_user = url.user is not None or url.password is not None
        if has_user and "authorization" in map(str.lower, self.headers):
            raise Refusal("invalid", "webhook: leave out the user. This server sends its own.")
        return str(host)


def _back_end(settings: Settings) -> BackEnd | None:
    url, secret = settings.webhook_url, settings.webhook_secret
    if url is None and secret is None:
        return None
    if url is None:
        raise StartupError("RUNWIRE_WEBHOOK_SECRET is set, but no RUNWIRE_WEBHOOK_URL to send to.")
    if secret is None:
        raise StartupError(f"RUNWIRE_WEBHOOK_URL needs a RUNWIRE_WEBHOOK_SECRET. {_MAKE_A_SECRET}")
    with _reading("RUNWIRE_WEBHOOK_URL"):
        address = read_url(url.get_secret_value())
    with _reading("RUNWIRE_WEBHOOK_SECRET", advice=_MAKE_A_SECRET):
        return BackEnd(address, _key(secret.get_secret_value()))


def _key(secret: str) -> bytes:
    require_bare(secret)
    if not secret.startswith(_SECRET_PREFIX):
        raise ValueError(f"must begin with {_SECRET_PREFIX}")
    encoded = secret.removeprefix(_SECRET_PREFIX)
    try:
        key = b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise ValueError(f"must be base64 after its {_SECRET_PREFIX}") from None
    if not 24 <= len(key) <= 64:
        raise ValueError(f"must hold 24 to 64 bytes, and holds {len(key)}")
    return key


def _hosts(settings: Settings, urls: WebhookUrls) -> list[Host]:
    hosts = []
    for number, text in enumerate(settings.webhook_hosts, 1):
        with _reading(f"Entry {number} of RUNWIRE_WEBHOOK_HOSTS"):
            hosts.append(Host.read(text))
    schemes = ["https", "http"] if urls.require_https is False else ["https"]
    ports = [f":{port}" for port in urls.allowed_ports] or [""]
    for number, domain in enumerate(urls.allowed_domains, 1):
        with _reading(f'Entry {number} of "webhooks.url.allowed_domains"'):
            hosts += [Host.read(f"{s}://{domain}{port}") for s in schemes for port in ports]
    for host in hosts:
        breaks_https = urls.require_https and host.scheme != "https"
        if breaks_https or (urls.allowed_ports and host.port not in urls.allowed_ports):
            raise StartupError(
                f'RUNWIRE_WEBHOOK_HOSTS has {host}, which "webhooks.url" in langgraph.json forbids.'
            )
    return [*dict.fromkeys(hosts)]


def _headers(config: WebhooksConfig) -> dict[str, str]:
    def variable(named: re.Match[str]) -> str:
        name = named[1]
        if not name.startswith(config.env_prefix):
            raise ValueError(f"names {name}, which does not begin with {config.env_prefix}")
        if not os.environ.get(name):
            raise ValueError(f"names {name}, which is not set")
        return os.environ[name]

    headers = {}
    for name, template in config.headers.items():
        with _reading(f'{name!r} in "webhooks.headers"'):
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("is not a header's name")
            if "${{" in _VARIABLE.sub("", template):
                raise ValueError("has a template that is not of the form ${{ env.NAME }}")
            headers[name] = _VARIABLE.sub(variable, template)
            if not headers[name].isprintable():
                raise ValueError("has a line break in its value")
    return headers


@contextmanager
def _reading(what: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise StartupError(f"{what} {error}. {advice}".strip()) from None
