"""A process has one provider for good, so each traced server is a process of its own."""

import pytest

from tests.tracing.collector import Collector

TRACE_ID, PARENT_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{PARENT_ID}-01"


@pytest.fixture
def collector(stack):
    return Collector(stack)


@pytest.fixture
def traced(spawn, collector):
    """`await traced("chat", "--a-flag", **variables)` serves those of `graphs.py`."""

    async def traced(*arguments, **variables):
        named = [each if each[0] == "-" else f"tests.tracing.graphs:{each}" for each in arguments]
        return await spawn(*named, env=await collector.over_http() | variables, forked=True)

    return traced
