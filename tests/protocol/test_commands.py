import pickle
from typing import get_args

import pytest

from runwire_protocol import Refusal
from runwire_protocol.commands import COMMANDS, Auth, Command, GetHistory, Resume, Start
from runwire_protocol.errors import HTTP_STATUS, ErrorCode


def refusal(command, data):
    with pytest.raises(Refusal) as caught:
        COMMANDS[command].parse(data)
    assert caught.value.code == "invalid"
    return caught.value.message


@pytest.mark.parametrize(
    ("command", "data", "field"),
    [
        ("start", {"message": "Hi", "thraed_id": "t"}, "thraed_id"),
        ("start", {"message": ""}, "message"),
        ("start", {"message": 7}, "message"),
        ("start", {"message": "Hi", "run_id": "a/b"}, "run_id"),
        ("start", {"message": "Hi", "run_id": "a\n"}, "run_id"),
        ("start", {"message": "Hi", "run_id": "a" * 65}, "run_id"),
        ("start", {"message": "Hi", "thread_id": ""}, "thread_id"),
        ("start", {"message": "Hi", "thread_id": "a\0b"}, "thread_id"),
        ("start", {"message": "Hi", "thread_id": "t" * 201}, "thread_id"),
        ("start", {"message": "Hi", "modes": ["values", "everything"]}, "modes.1"),
        ("start", {"message": "Hi", "if_busy": "wait"}, "if_busy"),
        ("cancel", {}, "run_id"),
        ("cancel", ["r"], "data"),
        ("resume", {"answers": {}}, "answers"),
        ("subscribe", {"run_id": "r", "after": -1}, "after"),
        ("subscribe", {"run_id": "r", "after": "3"}, "after"),
        ("subscribe", {"run_id": "r", "after": True}, "after"),
        ("subscribe", {"run_id": "r", "after": 2**63}, "after"),
        ("watch", {"since": "2026-03-01T09:00:00"}, "since"),
        ("list_runs", {"limit": 0}, "limit"),
        ("list_runs", {"status": "done"}, "status"),
    ],
)
def test_a_wrong_field_is_named(command, data, field):
    assert refusal(command, data).startswith(field)


@pytest.mark.parametrize("data", [{}, {"message": "Hi", "input": {}}])
def test_start_takes_a_message_or_an_input_but_not_both(data):
    assert "either `message` or `input`" in refusal("start", data)


def test_values_just_within_the_limits_are_taken():
    start = Start.parse({"input": {}, "run_id": "a" * 64, "thread_id": "é " * 100})
    assert (start.input, start.run_id, start.thread_id) == ({}, "a" * 64, "é " * 100)


@pytest.mark.parametrize("answer", [None, False, 0, "", {}])
def test_an_empty_answer_is_still_an_answer(answer):
    assert Resume.parse({"answers": {"a": answer}}).answers["a"] is answer


def test_a_query_string_may_give_numbers_and_flags_as_text():
    history = GetHistory.parse({"thread_id": "7", "limit": "5", "values": "1"}, strict=False)
    assert (history.thread_id, history.limit, history.values) == ("7", 5, True)


def test_a_refusal_stays_short_however_much_is_wrong():
    assert len(refusal("ping", {f"{n}{'k' * 5000}": n for n in range(500)})) < 1000


def test_a_token_shows_neither_in_a_refusal_nor_in_a_repr():
    assert "s3cret" not in refusal("auth", {"token": ["s3cret"]})
    assert "s3cret" not in repr(Auth.parse({"token": "s3cret"}))


def test_every_command_is_listed_under_its_name():
    def named(base):
        return {c for kind in base.__subclasses__() for c in (kind, *named(kind))}

    assert {kind.name: kind for kind in named(Command) if hasattr(kind, "name")} == COMMANDS


def test_every_error_code_has_a_status_and_only_passing_ones_are_retryable():
    assert set(HTTP_STATUS) == set(get_args(ErrorCode))
    retryable = {code for code in HTTP_STATUS if Refusal(code, "No.").retryable}
    assert retryable == {"rate_limited", "unavailable"}


def test_a_refusal_keeps_its_fields_across_processes():
    sent = Refusal("invalid_answer", "Check the form.", {"sum": "must be positive"})
    assert pickle.loads(pickle.dumps(sent)).nack() == {
        "code": "invalid_answer",
        "message": "Check the form.",
        "retryable": False,
        "fields": {"sum": "must be positive"},
    }
