"""How long another thread has been at work, less the time for which it was kept from it."""

import gc
import os
import sys
import threading
import time
from contextlib import suppress

_LATE_SECONDS = 0.03
"""A reading that comes later than this says that the reader was kept from running too."""
_CREDIT_IF_LATE = 0.002


class ThreadClock:
    """Make it in the thread to be timed. Call `lap` from another, about every 10 ms."""

    def __init__(self) -> None:
        self._cpu_clock: int | None = None
        self._status: int | None = None
        if sys.platform == "linux":
            with suppress(OSError):
                self._status = os.open("/proc/thread-self/stat", os.O_RDONLY)
                self._cpu_clock = time.pthread_getcpuclockid(threading.get_ident())
        self._wall = self._cpu = self._collected = 0.0
        self._collecting: tuple[float, float | None] = (0, None)
        """The seconds that garbage collections have taken, and since when one is under way."""
        gc.callbacks.append(self._on_collection)

    def start(self) -> None:
        self._wall = time.monotonic()
        self._collected = self._seconds_collecting()
        if self._cpu_clock is not None:
            with suppress(OSError):  # The thread has ended.
                self._cpu = time.clock_gettime(self._cpu_clock)

    def lap(self) -> float:
        """The seconds since the last call that the thread spent on computing, or in a call."""
        wall_before = self._wall
        cpu_before = self._cpu
        collected_before = self._collected
        self.start()
        # A collection is not the doing of the line that happened to set it off.
        collecting = self._collected - collected_before
        wall = self._wall - wall_before - collecting
        cpu = max(0, self._cpu - cpu_before - collecting)
        if cpu > wall / 2 or self._wants_a_processor():
            return cpu
        # The whole process was paused, or other threads had the GIL.
        return max(cpu, _CREDIT_IF_LATE) if wall > _LATE_SECONDS else wall

    def close(self) -> None:
        gc.callbacks.remove(self._on_collection)
        if self._status is not None:
            os.close(self._status)

    def _on_collection(self, phase: str, info: object) -> None:
        since = time.monotonic() if phase == "start" else None
        self._collecting = (self._seconds_collecting(), since)

    def _seconds_collecting(self) -> float:
        seconds, since = self._collecting
        return seconds if since is None else seconds + time.monotonic() - since

    def _wants_a_processor(self) -> bool:
        if self._status is not None:
            with suppress(OSError):
                after_name = os.pread(self._status, 128, 0).rpartition(b") ")[2]
                return after_name.startswith(b"R")
        return False
