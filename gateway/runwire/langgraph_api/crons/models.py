"""What the clients send about crons."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, Strict

from runwire.langgraph_api.models import Labels, NewTurn, Order, Page
from runwire_protocol.commands import Name
from runwire_protocol.limits import Metadata

_EARLIEST = datetime.fromtimestamp(0, UTC)
_LATEST = datetime(9999, 12, 31, tzinfo=UTC)


def _absolute(time: datetime) -> datetime:
    """A time with no offset is in UTC. The bounds keep any other writable there."""
    return min(max(time.replace(tzinfo=time.tzinfo or UTC), _EARLIEST), _LATEST)


Schedule = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
EndTime = Annotated[datetime, Strict(False), AfterValidator(_absolute)]


class CronPatch(NewTurn):
    nullable = ("end_time",)

    schedule: Schedule | None = None
    timezone: Name | None = None
    end_time: EndTime | None = None
    enabled: bool = True
    on_run_completed: Literal["delete", "keep"] = "delete"


class NewCron(CronPatch):
    assistant_id: Name
    schedule: Schedule


class CronSearch(Page):
    assistant_id: Name | None = None
    thread_id: Name | None = None
    enabled: bool | None = None
    metadata: Metadata = Field(default_factory=dict)
    sort_by: Literal[
        "cron_id",
        "assistant_id",
        "thread_id",
        "created_at",
        "updated_at",
        "next_run_date",
        "end_time",
    ] = "created_at"
    sort_order: Order = "desc"
    select: Labels | None = None
