"""When a cron is due. Schedules are read as Debian's cron reads them, also when clocks change."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from runwire.store.rows import Cron
from runwire_protocol import Refusal

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def due_after(cron: Cron, now: float) -> float | None:
    """The cron's next time, if it has one. Refuses a schedule or a time zone that is no good."""
    time = next_time(cron.schedule, cron.timezone, now)
    is_past_its_end = cron.end_time is not None and time > cron.end_time
    return time if cron.enabled and not is_past_its_end else None


def next_time(schedule: str, timezone: str | None, after: float) -> float:
    from cronsim import CronSim, CronSimError  # A server with no cron never needs it.

    fields = _NAMED.get(schedule.strip().lower(), schedule).replace("?", "*")
    if len(fields.split()) != 5:
        raise Refusal(
            "invalid",
            "schedule: give five fields, from the minute to the day of the week, as in "
            "'30 9 * * MON-FRI'. A cron fires once a minute at most.",
        )
    try:
        for time in CronSim(fields, datetime.fromtimestamp(after, _zone(timezone))):
            # During an hour that the clock repeats, its first passing is offered again.
            if time.timestamp() > after:
                return time.timestamp()
    except CronSimError as error:
        raise Refusal("invalid", f"schedule: {error}.") from None
    raise Refusal("invalid", "schedule: no date matches it.")


def _zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Refusal("invalid", "timezone: give an IANA name, such as 'Europe/Paris'.") from None
