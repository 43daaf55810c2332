"""A database's URL as the log may show it."""

import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode


def shown(url: str) -> str:
    """Where it is, with no user, password or other option. A file has its whole path."""
    scheme, _, rest = url.partition("://")
    if scheme.startswith("sqlite"):
        path = Path(rest.removeprefix("/").partition("?")[0])
        return f"sqlite:///{path.expanduser().resolve()}"
    # A password may hold any character, so the options that have one go first.
    rest = re.sub(r"(?<=[?&])\w*password=[^&]*", "", rest, flags=re.IGNORECASE)
    place, _, query = rest.rpartition("@")[2].partition("?")
    where = unquote(urlencode([each for each in parse_qsl(query) if each[0] in ("host", "port")]))
    return f"{scheme}://{place}?{where}".removesuffix("?")


def without_password(text: str, url: str) -> str:
    """Drivers quote the part of a URL that they cannot parse, often a piece of its password."""
    passwords = re.findall(r"://[^:/]*:(.*)@", url) + re.findall(r"password=([^&]*)", url)
    pieces = {piece for each in passwords for piece in re.split(r"[@/:?#,\s]", each) if piece}
    for piece in sorted(pieces | set(map(unquote, pieces)), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", "***", text, flags=re.IGNORECASE)
    return text
