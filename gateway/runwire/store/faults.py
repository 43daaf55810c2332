"""What has lately gone wrong with a database, for callers, the log and `/ready`."""

import time

import structlog

from runwire.store.database import Unavailable

log = structlog.get_logger()

_QUIET_SECONDS = 5
_LINGER_SECONDS = 2
"""Well above the pause between a run's tries, so that a fault shows for as long as a run waits."""


class Faults:
    """Those of one part: the database, the checkpointer or the store."""

    def __init__(self, part: str) -> None:
        self.was_full = False
        """Set by a write that found no room. Whoever has seen that there is room clears it."""
        self._part = part
        self._quiet_until = 0.0
        self._full_until = 0.0

    def note(self, cause: BaseException, *, full: bool) -> Unavailable:
        """Every leg and background task retries in an outage, so it is logged only now and then."""
        now = time.monotonic()
        if full:
            self.was_full = True
            self._full_until = now + _LINGER_SECONDS
        if now >= self._quiet_until:
            self._quiet_until = now + _QUIET_SECONDS
            log.warning("database_unavailable", part=self._part, cause=str(cause).split("\n")[0])
        return Unavailable(self._part, full=full)

    def require_no_refused_writes(self) -> None:
        """A small trial write may fit where those of runs do not, so theirs count first."""
        if time.monotonic() < self._full_until:
            raise Unavailable(self._part, full=True)
