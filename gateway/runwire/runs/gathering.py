"""How long the journal lets events gather before it commits them.

A commit costs much the same for one token as for a hundred. So waiting saves CPU, which matters as
the event loop fills, and adds to each token's delay, which is all that matters while it is idle:

    the loop is busy   10%      25%      50%     100%
    events gather for  0.2 ms   1.3 ms   5 ms    20 ms

Commits are part of that load, so the wait settles by itself.
"""

import time

from runwire.long_work import is_resting

_LONGEST_SECONDS = 0.02
"""About one frame of a screen."""
_WINDOW_SECONDS = 0.05


class Gathering:
    """Use it on the event loop's thread, whose share of a core is what it measures."""

    def __init__(self) -> None:
        self._busy = 0.0
        self._since = time.monotonic()
        self._cpu = time.thread_time()

    def seconds(self) -> float:
        now = time.monotonic()
        if now - self._since > _WINDOW_SECONDS:
            cpu = time.thread_time()
            self._busy = min(1.0, (cpu - self._cpu) / (now - self._since))
            self._since, self._cpu = now, cpu
        return 0 if is_resting() else _LONGEST_SECONDS * self._busy**2
