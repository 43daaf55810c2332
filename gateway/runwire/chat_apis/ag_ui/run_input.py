"""`RunAgentInput`, as far as it is read."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from runwire.chat_apis.attachments import File
from runwire.chat_apis.bodies import Body
from runwire.chat_apis.new_message import MAX_PARTS
from runwire.graphs.attachments.references import is_id
from runwire.graphs.page_calls import PAGE_CONTEXT, PAGE_TOOLS
from runwire.uploads.describing import UNKNOWN
from runwire_protocol.commands import Name
from runwire_protocol.limits import FEW_ITEMS, MAX_FILENAME_CHARS


class _Text(Body):
    type: Literal["text"]
    text: str


class _Source(Body):
    type: Literal["data", "url", "file"]
    value: str
    mime_type: Name | None = Field(default=None, alias="mimeType")


class _Media(Body):
    type: Literal["image", "audio", "video", "document"]
    source: _Source
    metadata: Any = None

    @property
    def is_usable(self) -> bool:
        """The protocol says to skip a provider's handle that can't be used, and not to read it."""
        return self.source.type != "file" or is_id(self.source.value)

    def file(self) -> File:
        source = self.source
        media_type = source.mime_type or (UNKNOWN if self.type == "document" else f"{self.type}/*")
        url = f"data:;base64,{source.value}" if source.type == "data" else source.value
        name = self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        return File(url, media_type, name[:MAX_FILENAME_CHARS] if isinstance(name, str) else None)


_Part = Annotated[_Text | _Media, Field(discriminator="type")]


class Content(Body):
    """That of a person's message, or of a tool's result."""

    id: Name
    content: str | Annotated[list[_Part], Field(max_length=MAX_PARTS)]
    error: str | None = None

    def parts(self) -> list[str | File]:
        if isinstance(self.content, str):
            return [self.content]
        usable = [part for part in self.content if isinstance(part, _Text) or part.is_usable]
        return [part.text if isinstance(part, _Text) else part.file() for part in usable]


class Message(Body):
    id: str
    role: str
    content: Any = None
    tool_call_id: str | None = Field(default=None, alias="toolCallId")
    error: Any = None

    def read_content(self) -> Content:
        """Only what is new is checked, so that no earlier message can spoil a thread."""
        return Content.parse({"id": self.id, "content": self.content, "error": self.error})


class _Tool(BaseModel):
    name: Name
    description: str = ""
    parameters: Any = None


class _Context(Body):
    description: str
    value: str


class ResumeEntry(Body):
    interrupt_id: Name = Field(alias="interruptId")
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(Body):
    thread_id: Name = Field(alias="threadId")
    run_id: Name = Field(alias="runId")
    messages: list[Message] = Field(default=[], fail_fast=True)
    state: Any = None
    tools: Annotated[list[_Tool], FEW_ITEMS] | None = None
    context: Annotated[list[_Context], FEW_ITEMS] | None = None
    forwarded_props: Any = Field(default=None, alias="forwardedProps")
    resume: Annotated[list[ResumeEntry], FEW_ITEMS] | None = None

    @property
    def shared_state(self) -> dict[str, Any]:
        return self.state if isinstance(self.state, dict) else {}

    @property
    def replaces_left_out(self) -> bool:
        """assistant-ui's edit looks just like a message from a tab that has missed some turns."""
        props = self.forwarded_props
        return isinstance(props, dict) and props.get("replaceLeftOut") is True

    def run_context(self) -> dict[str, Any]:
        """All that the page offers. The policy says which keys the graph gets."""
        offered = dict(self.forwarded_props) if isinstance(self.forwarded_props, dict) else {}
        offered[PAGE_TOOLS] = [tool.model_dump() for tool in self.tools or ()]
        offered[PAGE_CONTEXT] = [entry.model_dump() for entry in self.context or ()]
        return offered
