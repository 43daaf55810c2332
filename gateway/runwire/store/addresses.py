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
