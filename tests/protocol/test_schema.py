import pytest
from jsonschema import Draft202012Validator

from runwire_protocol.schema import json_schema
from tests.support.contract import SCHEMA

TOKEN = {
    "event": "token",
    "run_id": "r",
    "seq": 3,
    "data": {"message_id": "m", "node": "chat", "text": "Hi"},
}
PING = {"event": "ping", "data": {}}


def test_the_committed_schema_is_the_one_that_the_models_give():
    remedy = "run: python -m runwire_protocol.schema > protocol/schema.json"
    assert json_schema() == SCHEMA, remedy


def test_the_schema_accepts_a_frame_with_fields_that_it_does_not_know():
    Draft202012Validator.check_schema(SCHEMA)
    newer = {**TOKEN, "shard": 1, "data": {**TOKEN["data"], "pitch": 3}}
    Draft202012Validator(SCHEMA).validate([TOKEN, newer, PING])


@pytest.mark.parametrize(
    "frame",
    [
        pytest.param([], id="empty"),
        pytest.param(TOKEN, id="a bare envelope"),
        pytest.param([{**TOKEN, "seq": 0}], id="seq 0"),
        pytest.param([{"event": "token", "data": TOKEN["data"]}], id="no run and seq"),
        pytest.param([{**TOKEN, "event": "tool"}], id="another event's data"),
        pytest.param([{**TOKEN, "data": {**TOKEN["data"], "text": None}}], id="a wrong type"),
    ],
)
def test_the_schema_refuses_what_is_not_a_frame(frame):
    assert not Draft202012Validator(SCHEMA).is_valid(frame)
