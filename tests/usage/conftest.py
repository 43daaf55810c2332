from datetime import datetime
from time import gmtime, strftime
from types import SimpleNamespace

import pytest

from runwire.graphs import usage


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Usage is counted on the day of `clock.now`, so that no test meets a real midnight."""
    clock = SimpleNamespace(now="2026-03-01T12:00Z", strftime=strftime)
    clock.gmtime = lambda: gmtime(datetime.fromisoformat(clock.now).timestamp())
    monkeypatch.setattr(usage, "time", clock)
    return clock
