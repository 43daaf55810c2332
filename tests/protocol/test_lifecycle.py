from typing import get_args

from runwire_protocol import ENDED, TRANSITIONS, RunStatus
from runwire_protocol.lifecycle import ENDINGS


def reachable(status):
    seen, due = set(), {status}
    while due:
        seen |= due
        due = {after for before in due for after in TRANSITIONS[before]} - seen
    return seen


def test_every_status_can_be_reached_from_queued():
    assert reachable("queued") == set(TRANSITIONS) == set(get_args(RunStatus))


def test_the_three_endings_are_the_only_statuses_with_no_way_out():
    assert ENDED == set(ENDINGS.values()) == {"completed", "failed", "cancelled"}


def test_every_unfinished_run_can_be_cancelled():
    assert all("cancelled" in reachable(status) for status in set(TRANSITIONS) - ENDED)


def test_a_run_that_is_being_cancelled_can_only_end():
    assert TRANSITIONS["cancelling"] == ENDED


def test_a_run_executes_only_by_being_claimed_from_the_queue():
    assert {status for status, after in TRANSITIONS.items() if "running" in after} == {"queued"}


def test_a_run_cannot_complete_before_it_has_run_or_while_it_waits():
    completing = {status for status, after in TRANSITIONS.items() if "completed" in after}
    assert completing == {"running", "cancelling"}
