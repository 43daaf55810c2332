"""How much a reply holds: a page ends with the item that fills it, so it always has one."""

from collections.abc import Iterable

PAGE_BYTES = 1 << 20


def page_length(sizes: Iterable[int]) -> int:
    """How many items of these sizes, taken in order, make a page."""
    length = total = 0
    for size in sizes:
        length += 1
        total += size
        if total >= PAGE_BYTES:
            break
    return length
