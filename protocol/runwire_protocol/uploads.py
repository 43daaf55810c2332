"""What `POST /uploads` is told beside its body, and what it replies."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from runwire_protocol.commands import Command, Name
from runwire_protocol.limits import MAX_FILENAME_CHARS


class NewUpload(Command):
    """The query of `POST /uploads`. With `graph`, the file is encrypted with that graph's key."""

    filename: Annotated[str, Field(max_length=MAX_FILENAME_CHARS)] | None = None
    graph: Name | None = None


class Upload(TypedDict):
    """A stored file. As it stands, it is a content block for a message."""

    type: Literal["image", "audio", "file"]
    upload_id: str
    mime_type: str
    size: int
    filename: NotRequired[str]
