"""Marks for the tests of features that the oldest supported libraries lack."""

from importlib.metadata import version

import pytest
from packaging.version import Version

LACKING = "a feature of other versions"


def since(library, first, feature):
    """Skip a test where `library` is older than the `first` version that has `feature`."""
    lacks_it = Version(version(library)) < Version(first)
    return pytest.mark.skipif(lacks_it, reason=f"{LACKING}: {feature} ({library} {first})")


RESPONSE_SCHEMA = since("langgraph", "1.2.12", "`response_schema`")
INVALID_RESUME = since("langgraph", "1.2.15", "asking again after a refused answer")
DELTA_CHANNEL = since("langgraph", "1.2.15", "`DeltaChannel`")
PER_CALL = since("langchain", "1.4.6", '`interrupt_mode="per_call"`')
CHUNK_TIMEOUT = since("langchain-openai", "1.2.0", "`stream_chunk_timeout`")
MODES = ["batched", pytest.param("per_call", marks=PER_CALL)]
"""Each way in which the approval middleware asks."""
INSTALLED_MODES = ["batched"] if PER_CALL.args[0] else ["batched", "per_call"]


def before(library, first_without, feature):
    """Skip a test of what only older versions need. Strict mode allows this skip too."""
    is_newer = Version(version(library)) >= Version(first_without)
    reason = f"{LACKING}: {feature} ({library} before {first_without})"
    return pytest.mark.skipif(is_newer, reason=reason)
