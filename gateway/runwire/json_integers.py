"""Finding the integers in a client's JSON that would be rounded.

orjson reads an integer beyond 64 bits as a float, and says nothing. Neither the log nor a
checkpoint could hold it exactly, so it is refused.
"""

import json
import re
from typing import Any

from runwire.json_text import Outline, outline_of

INTEGERS_OF_64_BITS = range(-(2**63), 2**64)
TOO_LARGE = "is an integer beyond 64 bits, which would be rounded. Send it as a string."

_SEPARATORS_AS_COMMAS = bytes.maketrans(b"[:", b",,")
_LONG_INTEGER = re.compile(rb",(-\d{19,}+|\d{20,}+)(?![.eE])")


def first_rounded(text: bytes | str, outline: Outline | None = None) -> str | None:
    """The dotted path of an integer beyond 64 bits. `text` is valid JSON, and not very deep."""
    encoded = text.encode() if isinstance(text, str) else text
    outline = outline or outline_of(encoded, len(encoded))
    long = _LONG_INTEGER.findall(b"," + outline.text.translate(_SEPARATORS_AS_COMMAS))
    if all(int(digits) in INTEGERS_OF_64_BITS for digits in long):
        return None
    path = _path(json.loads(encoded))
    return None if path is None else ".".join(path)


def _path(value: Any) -> list[str] | None:
    if type(value) is int:
        return None if value in INTEGERS_OF_64_BITS else []
    if type(value) is dict or type(value) is list:
        for step, item in value.items() if type(value) is dict else enumerate(value):
            if (path := _path(item)) is not None:
                return [str(step), *path]
    return None
