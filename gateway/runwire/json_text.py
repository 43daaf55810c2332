"""What can be learned of a client's JSON without parsing it.

Parsed, 8 MB of `{},` are nearly three million objects and 200 MB. So values are counted first, in
the text's outline, which has a quote for each string and no spaces:

    {"id": 7, "data": {"a, b": ["[", []]}}      {":7,":{":[",[]]}}

Each comma there begins a value, as does each bracket that is not closed at once.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

import orjson
from pydantic_core import from_json

_SLICE_BYTES = 64 * 1024
_EDGE_BYTES = 4096

_SCALAR = rb'(?:"(?:[^"\\]|\\.)*+"|[\w.+-]++)'
_MEMBER = rb"\s*+%b\s*+:\s*+%b\s*+" % (_SCALAR, _SCALAR)
_ID = rb'\s*+"id"\s*+:\s*+(%b)\s*+' % _SCALAR
_ID_BEFORE_DATA = re.compile(rb"\s*+\{(?:%b,)*?%b[,}]" % (_MEMBER, _ID))
_ID_AFTER_DATA = re.compile(rb",%b(?:,%b){0,4}+\}\s*+\Z" % (_ID, _MEMBER))


@dataclass(frozen=True)
class Outline:
    text: bytes
    values: int
    """Each string, number, boolean, null, list and object is one. A key is not."""
    bytes_read: int


def outline_of(text: bytes, max_values: int) -> Outline:
    """Stops soon after `max_values`. Of text that is not JSON, the count means nothing."""
    if b"\\" in text:  # With these gone, every quote begins or ends a string.
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    outline = bytearray()
    values = 1
    read = 0
    open_quote = b""
    while read < len(text) and values <= max_values + 1:  # The last bracket may yet prove empty.
        pieces = (open_quote + text[read : read + _SLICE_BYTES]).split(b'"')
        open_quote = b"" if len(pieces) % 2 else b'"'
        more = b'"'.join(pieces[::2]).translate(None, b" \t\r\n")
        joined = outline[-1:] + more
        values += more.count(b",") + more.count(b"[") + more.count(b"{")
        values -= joined.count(b"[]") + joined.count(b"{}")
        outline += more
        read += _SLICE_BYTES
    return Outline(bytes(outline), values, read)


def largest_field(beginning: bytes) -> str:
    """The dotted path of the field that takes up most of some JSON, which may be cut off."""
    path: list[str] = []
    with suppress(ValueError, orjson.JSONEncodeError):
        value = from_json(beginning, allow_partial=True)
        while isinstance(value, dict) and 0 < len(value) <= 100 and len(path) < 3:
            _, key = max((len(orjson.dumps(item)), key) for key, item in value.items())
            path.append(key[:100])
            value = value[key]
    return ".".join(path)


def command_id_in(text: bytes) -> str | int | None:
    """A command's `id`, from before or after its data, for a refusal that parses nothing."""
    found = _ID_BEFORE_DATA.match(text[:_EDGE_BYTES]) or _ID_AFTER_DATA.search(text[-_EDGE_BYTES:])
    try:
        given = orjson.loads(found[1]) if found else None
    except orjson.JSONDecodeError:
        return None
    return given if type(given) is int or (type(given) is str and len(given) <= 200) else None
