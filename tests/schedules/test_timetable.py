"""When a schedule is next due."""

from datetime import datetime

import pytest

from runwire.runs.timetable import next_time
from runwire_protocol import Refusal


def times(schedule, zone, after, count):
    time = datetime.fromisoformat(after).timestamp()
    return [time := next_time(schedule, zone, time) for _ in range(count)]


def at(*written):
    return [datetime.fromisoformat(each).timestamp() for each in written]


def test_a_time_that_the_clock_skips_comes_as_the_gap_ends():
    assert times("30 2 * * *", "Europe/Paris", "2027-03-27T12:00Z", 2) == at(
        "2027-03-28T03:00+02:00", "2027-03-29T02:30+02:00"
    )


def test_a_time_that_the_clock_repeats_comes_once():
    assert times("30 2 * * *", "Europe/Paris", "2027-10-30T12:00Z", 2) == at(
        "2027-10-31T02:30+02:00", "2027-11-01T02:30+01:00"
    )
    second_passing = "2027-10-31T02:10+01:00"
    assert times("30 2 * * *", "Europe/Paris", second_passing, 1) == at("2027-11-01T02:30+01:00")


def test_an_hourly_schedule_keeps_its_pace_when_the_clock_changes():
    assert times("30 * * * *", "Europe/Paris", "2027-10-31T02:00+02:00", 3) == at(
        "2027-10-31T02:30+02:00", "2027-10-31T02:30+01:00", "2027-10-31T03:30+01:00"
    )


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("@daily", "2027-01-02T00:00Z"),
        (" 0  9 ? * mon\n", "2027-01-04T09:00Z"),
        ("0 0 L * *", "2027-01-31T00:00Z"),
        ("0 0 29 2 *", "2028-02-29T00:00Z"),
    ],
)
def test_the_usual_ways_to_write_one_are_read(schedule, expected):
    assert times(schedule, None, "2027-01-01T00:00Z", 1) == at(expected)


@pytest.mark.parametrize(
    ("schedule", "zone", "cause"),
    [
        ("* * * * * *", None, "once a minute at most"),
        ("", None, "five fields"),
        ("61 * * * *", None, "Bad minute"),
        ("*/0 * * * *", None, "Bad minute"),
        ("0 0 30 2 *", None, "Bad day-of-month"),
        ("0 0 */31 2 1#5", None, "no date matches"),
        ("* * * * *", "Mars/Olympus", "IANA"),
        ("* * * * *", "Europe", "IANA"),
        ("* * * * *", "/Europe/Paris", "IANA"),
    ],
)
def test_a_bad_one_is_refused_with_its_cause(schedule, zone, cause):
    with pytest.raises(Refusal, match=cause):
        next_time(schedule, zone, 1.8e9)
