"""The hosts that a run's own `webhook` may name.

A URL is parsed once, and that same object is checked and sent. So there is no second reading of it
that could find another host.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from yarl import URL

_WILDCARD = "*."
_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f:]+")


def require_bare(text: str) -> None:
    """Raise ValueError for what comes along when a value is pasted."""
    if not text.isprintable() or " " in text:
        raise ValueError("has a space or a line break in it")
    if text.strip("'\"") != text:
        raise ValueError("has quotes around it")


def read_url(text: str) -> URL:
    """Raises ValueError, whose message goes on a sentence about the URL, and quotes none of it."""
    require_bare(text)
    if not text.lower().startswith(("https://", "http://")):
        raise ValueError("must begin with https:// or http://")
    try:
        url = URL(text)
        has_host = "\\" not in text and url.port and _NAME.fullmatch(url.raw_host or "")
    except (ValueError, IndexError):  # yarl raises the latter for `http://[]@`.
        has_host = None
    if not has_host:
        raise ValueError("is not a URL with a valid host and port")
    return url


@dataclass(frozen=True)
class Host:
    """One entry of the list. Its name, `str(host)`, is that of a receiver."""

    scheme: str
    name: str
    port: int
    wildcard: bool
    """Whether it stands for the subdomains of `name`, and not for that itself."""

    @classmethod
    def read(cls, text: str) -> "Host":
        """Read `[scheme://][*.]host[:port]`. Raises ValueError, as `read_url` does."""
        require_bare(text)
        scheme, _, place = text.rpartition("://")
        url = read_url(f"{scheme or 'https'}://{place.removeprefix(_WILDCARD)}")
        if url.raw_path_qs != "/" or url.fragment or "@" in place:
            raise ValueError("must have no path or user: only a host, perhaps with a port")
        assert url.raw_host
        assert url.port
        return cls(url.scheme, url.raw_host, url.port, place.startswith(_WILDCARD))

    def has(self, url: URL) -> bool:
        name = url.raw_host or ""
        is_named = name.endswith(f".{self.name}") if self.wildcard else name == self.name
        return is_named and (url.scheme, url.port) == (self.scheme, self.port)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{self.scheme}://{_WILDCARD if self.wildcard else ''}{name}:{self.port}"


def host_of(url: URL, hosts: Sequence[Host]) -> Host | None:
    """The entry that names it most closely."""
    matching = (host for host in hosts if host.has(url))
    return max(matching, key=lambda host: len(host.name), default=None)
