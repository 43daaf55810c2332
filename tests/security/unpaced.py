"""A server that imports this has no pauses between large commands, which would slow fuzzing."""

from runwire.access import quotas
from tests.security.process_graphs import brief as graph

__all__ = ["graph"]

quotas._LONGEST_PAUSE = 0.02
quotas._BYTES_A_SECOND = 1 << 28
