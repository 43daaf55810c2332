"""The two ways in which a value names an upload.

    a block   {"type": "image", "upload_id": "upl_…"}   with no `base64` or other source
    a text    "upload:upl_…"                            where a graph has put the base64 itself

The text may follow the beginning of a data URL, such as `data:image/png;base64,`.

Anyone can write either. A reference opens only an upload that its thread holds.
"""

import re
import secrets
from typing import Any, TypeGuard

from runwire.graphs.attachments.walking import replaced

_KINDS = ("image", "audio", "video", "file")
_SOURCES = frozenset({"base64", "url", "file_id", "source_type", "source", "file"})

_ID = re.compile("upl_[0-9a-f]{32}")
_DATA_URL = re.compile(r"(?:data:[\w.+/-]{1,200};base64,)?")
_TEXT = re.compile(f"{_DATA_URL.pattern}upload:({_ID.pattern})")


def new_id() -> str:
    return f"upl_{secrets.token_hex(16)}"


def is_id(text: object) -> TypeGuard[str]:
    return isinstance(text, str) and _ID.fullmatch(text) is not None


def is_reference_block(value: object) -> TypeGuard[dict[str, Any]]:
    """Whatever its `upload_id` is."""
    if not isinstance(value, dict) or "upload_id" not in value:
        return False
    return str(value.get("type")) in _KINDS and _SOURCES.isdisjoint(value)


def id_named_by(value: str | dict[str, Any]) -> str | None:
    if isinstance(value, str):
        found = _TEXT.fullmatch(value)
        return found[1] if found else None
    return value["upload_id"] if is_reference_block(value) and is_id(value["upload_id"]) else None


def ids_within(value: Any) -> list[str]:
    """Each as often as it is named."""
    ids = []

    def note(each: str | dict[str, Any]) -> object:
        if upload_id := id_named_by(each):
            ids.append(upload_id)
        return each

    replaced(value, note)
    return ids


def data_url_head(text: str) -> str:
    """Empty, unless the text is a data URL."""
    found = _DATA_URL.match(text)
    return found[0] if found else ""


def as_text(head: str, upload_id: str) -> str:
    return f"{head}upload:{upload_id}"
