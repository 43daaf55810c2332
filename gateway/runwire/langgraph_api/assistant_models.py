"""What the clients send about assistants."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from runwire.langgraph_api.models import Body, Configured, Labels, Order, Page
from runwire_protocol.commands import Name
from runwire_protocol.limits import MAX_KEY_CHARS, Metadata

_UUID = r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"

AssistantId = Annotated[str, Field(pattern=_UUID, max_length=36), AfterValidator(str.lower)]
Title = Annotated[str, Field(max_length=MAX_KEY_CHARS, pattern=r"^[^\x00]*$")]


class AssistantPatch(Configured):
    graph_id: Name | None = None
    called: Title | None = Field(default=None, alias="name")
    description: Annotated[str, Field(max_length=10_000)] | None = None


class NewAssistant(AssistantPatch):
    graph_id: Name
    assistant_id: AssistantId | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"


class AssistantDeletion(Body):
    delete_threads: bool = False


class AssistantSearch(Page):
    graph_id: Title | None = None
    called: Title = Field(default="", alias="name")
    metadata: Metadata = Field(default_factory=dict)
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] = "created_at"
    sort_order: Order = "desc"
    select: Labels | None = None


class VersionSearch(Page):
    metadata: Metadata = Field(default_factory=dict)


class VersionChoice(Body):
    version: Annotated[int, Field(ge=1, lt=2**31)]


class SubgraphSearch(Body):
    recurse: bool = False
