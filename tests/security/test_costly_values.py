"""Checking and converting a value costs no more than its size warrants."""

import asyncio
import time
from datetime import date
from enum import Enum

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage

from runwire.json_schema import faults
from runwire.json_values import exact, for_log, from_log, jsonable
from runwire.long_work import give_way

ROWS = [{"a": number} for number in range(30_000)]
TREE = {
    "anyOf": [
        {"type": "object", "properties": {"a": {"$ref": "#"}, "kind": {"const": kind}}}
        for kind in "xy"
    ]
}


def nested(depth, value):
    return nested(depth - 1, {"a": value}) if depth else value


@pytest.mark.parametrize(
    ("schema", "value", "fits"),
    [
        ({"uniqueItems": True}, ROWS, True),
        ({"uniqueItems": True}, [*ROWS, ROWS[-1]], False),
        ({"items": {"anyOf": [{"type": "null"}, {"type": "number"}]}}, [1.5] * 99_000, True),
        ({"items": {"type": "number"}}, [*[1.5] * 99_000, "x"], False),
        ({"anyOf": [{"items": {"type": "number"}}, {"type": "null"}]}, ["x"] * 99_000, False),
        ({"pattern": "^(a+)+$"}, "a" * 5000 + "!", False),
        ({"pattern": "[a-z]+@"}, "a" * 1_000_000, False),
        (TREE, nested(90, 0), False),
        ({"items": {"format": "date-time"}}, ["2026-01-01T00:00:00"] * 30_000, True),
        ({"pattern": r"(?P<word>x)\Z"}, "x", True),
        ({"pattern": r"(?P<word>x)\Z"}, "y", False),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_schema_is_checked_rightly_in_a_moment(schema, value, fits):
    began = time.thread_time()
    found = faults(schema, value)
    assert time.thread_time() - began < 0.5
    assert (found == {}) == fits


class Colour(Enum):
    RED = "red"


values = st.recursive(
    st.sampled_from([None, True, Colour.RED, date(2026, 1, 2), b"\xff", "\ud800", {1: 2}, (1, 2)])
    | st.sampled_from([2**53 - 1, 2**53, 2**53 + 1, -(2**63), 2**64 - 1, 2**64, nested(230, 0)])
    | st.floats()
    | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text(max_size=2), inner, max_size=3)
        | st.builds(lambda each: HumanMessage("Hi", additional_kwargs={"a": each}), inner)
        | st.just(AIMessage("", tool_calls=[{"id": "c", "name": "f", "args": {"n": 2**60}}]))
    ),
    max_leaves=3,
)


@given(values)
def test_a_value_among_many_is_converted_as_it_is_alone(value):
    for convert in (jsonable, exact, lambda each: from_log(for_log([2**64, each]))[1]):
        assert convert([value, *[0] * 300])[0] == convert([value])[0]


async def test_other_tasks_get_many_passes_between_long_stretches_and_none_between_short_ones():
    passes = 0

    async def count():
        nonlocal passes
        while True:
            passes += 1
            await asyncio.sleep(0)

    counting = asyncio.create_task(count())
    await give_way()
    await give_way()
    assert passes == 0
    time.sleep(0.03)  # noqa: ASYNC251
    await give_way()
    counting.cancel()
    assert passes > 1
