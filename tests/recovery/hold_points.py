"""Named points in a server's process, which a test in another process counts and holds.

They are files in the servers' working folder, so they outlive any kill.
"""

import asyncio
from collections import Counter
from pathlib import Path

from tests.support.waiting import eventually


class HoldPoints:
    def __init__(self, folder):
        self._ledger = Path(folder) / "passed"
        self._holds = Path(folder) / "holds"
        self._holds.mkdir(exist_ok=True)
        self._ledger.touch()
        self._counts = Counter()
        self._read = 0

    def note(self, thread_id, point):
        with self._ledger.open("a") as ledger:
            ledger.write(f"{thread_id} {point}\n")

    async def pass_(self, thread_id, point):
        """Note the arrival, and stay for as long as the point is held."""
        self.note(thread_id, point)
        while self.is_held(thread_id, point):  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    def hold(self, thread_id, point):
        self._hold(thread_id, point).touch()

    def is_held(self, thread_id, point):
        return self._hold(thread_id, point).exists()

    def release(self, thread_id, point):
        self._hold(thread_id, point).unlink()

    def release_all(self):
        for hold in self._holds.iterdir():
            hold.unlink()

    def count(self, thread_id, point):
        with self._ledger.open("rb") as ledger:
            ledger.seek(self._read)
            fresh = ledger.read()
        fresh = fresh[: fresh.rfind(b"\n") + 1]
        self._read += len(fresh)
        self._counts.update(fresh.decode().splitlines())
        return self._counts[f"{thread_id} {point}"]

    async def reached(self, thread_id, point, times=1):
        await eventually(lambda: self.count(thread_id, point) >= times, f"{thread_id} at {point}")

    def _hold(self, thread_id, point):
        return self._holds / f"{thread_id} {point}"
