"""How long the journal lets events gather before it commits them.

A commit costs much the same for one token as for a hundred. So waiting saves CPU, which matters as
the event loop fills, and adds to each token's delay, which is all that matters while it is idle:

    the loop is busy   25%      50%      75%      100%
    events gather for  0.2 ms   3 ms     16 ms    50 ms

Commits are part of that load, so the wait settles by itself. But if they are cheap, the loop is
busy with something else, and waiting would save nothing.
"""

import time

from runwire.long_work import is_resting

_LONGEST_SECONDS = 0.05
"""Text that grows twenty times a second still seems to flow."""
_WORTH_WAITING = 10
"""The most times as long as the last group took."""
_WINDOW_SECONDS = 0.05


class Gathering:
    """Use it on the event loop's thread, whose share of a core is what it measures."""

    def __init__(self) -> None:
        self.last_group_seconds = 0.0
        self._busy = 0.0
        self._since = time.monotonic()
        self._cpu = time.thread_time()

    def seconds(self) -> float:
        now = time.monotonic()
        if now - self._since > _WINDOW_SECONDS:
            cpu = time.thread_time()
            self._busy = min(1.0, (cpu - self._cpu) / (now - self._since))
            self._since, self._cpu = now, cpu
        if is_resting():
            return 0
        return min(_LONGEST_SECONDS * self._busy**4, _WORTH_WAITING * self.last_group_seconds)
