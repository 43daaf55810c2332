"""How long to wait before trying again."""

import random
from collections.abc import Iterator

FIRST = 0.1
LONGEST = 10.0


def backoff() -> Iterator[float]:
    """Yield delays that double, each shortened at random so that clients don't return as one."""
    ceiling = FIRST
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(2 * ceiling, LONGEST)
