"""What is known of a file beside its bytes: its media type and its name."""

import mimetypes
import re
from pathlib import PurePosixPath
from typing import Any, Literal

from runwire.store.uploads import About, Upload
from runwire_protocol import Refusal

UNKNOWN = "application/octet-stream"

_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9.+_-]{0,30}/[a-z0-9][a-z0-9.+_-]{0,126}")
_SAYS_NOTHING = ("", UNKNOWN, "application/x-www-form-urlencoded")
"""The last is what curl sends unless it is told otherwise."""
_AS_MODELS_KNOW_IT = {
    "image/jpg": "image/jpeg",
    # LangChain gives OpenAI the subtype as the format, which must be `mp3` or `wav`.
    "audio/mpeg": "audio/mp3",
    **dict.fromkeys(("audio/x-wav", "audio/wave", "audio/vnd.wave"), "audio/wav"),
}
_OFFICE = "application/vnd.openxmlformats-officedocument"
_UNKNOWN_TO_PYTHON = {
    ".webp": "image/webp",
    ".m4a": "audio/mp4",
    ".ogg": "audio/ogg",
    ".flac": "audio/flac",
    ".md": "text/markdown",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
}
"""Python 3.11 knows these only from `/etc/mime.types`, which a container seldom has."""


def about(content_type: str, filename: str | None) -> About:
    """From a request's header and query. Raises `invalid`."""
    name = _plain_name(filename or "")
    mime_type = content_type.partition(";")[0].strip().lower()
    if mime_type in _SAYS_NOTHING:
        mime_type = _type_by_extension(name)
    elif mime_type == "multipart/form-data":
        raise Refusal("invalid", "Content-Type: send the file itself as the body, and not a form.")
    elif not _MEDIA_TYPE.fullmatch(mime_type):
        raise Refusal("invalid", "Content-Type: send the file's media type, such as image/jpeg.")
    described = About(mime_type=_AS_MODELS_KNOW_IT.get(mime_type, mime_type))
    if name:
        described["filename"] = name
    return described


def _type_by_extension(name: str) -> str:
    guessed, compression = mimetypes.guess_type(f"/{name}")  # Or it may be read as a URL.
    if guessed and not compression:
        return guessed
    return _UNKNOWN_TO_PYTHON.get(PurePosixPath(name).suffix.lower(), UNKNOWN)


def _plain_name(given: str) -> str:
    """With no folder, and nothing unseen, such as the mark that makes `gpj.exe` read `exe.jpg`."""
    spaced = " ".join(re.split(r"[/\\]", given)[-1].split())
    name = "".join(filter(str.isprintable, spaced)).strip()
    return name if name.strip(". ") else ""


def kind_of(upload: Upload) -> Literal["image", "audio", "file"]:
    mime_type = upload.about["mime_type"]
    if mime_type.startswith("image/"):
        return "image"
    return "audio" if mime_type.startswith("audio/") else "file"


def block_of(upload: Upload) -> dict[str, Any]:
    """All that a client needs to draw it."""
    return {"type": kind_of(upload), "upload_id": upload.id, **upload.about, "size": upload.size}
