"""Whether any graph's code may be running in this process, so that the watchdog can rest if not."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

ANY_GRAPH_IN_USE = threading.Event()

_lock = threading.Lock()
_uses: list[None] = []


@contextmanager
def using_graph() -> Iterator[None]:
    with _lock:
        _uses.append(None)
        ANY_GRAPH_IN_USE.set()
    try:
        yield
    finally:
        with _lock:
            _uses.pop()
            if not _uses:
                ANY_GRAPH_IN_USE.clear()
