"""Telling a person how far a long job has come, in lines that also suit a log."""

import time
from collections.abc import Callable

Say = Callable[[str], None]

_SECONDS = 2


class Progress:
    def __init__(self, say: Say) -> None:
        self.say = say
        self._next_at = time.monotonic() + _SECONDS

    def now_and_then(self, text: str) -> None:
        if time.monotonic() >= self._next_at:
            self._next_at = time.monotonic() + _SECONDS
            self.say(text)
