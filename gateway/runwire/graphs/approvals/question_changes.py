"""Whether a graph is asking the question that a person saw.

A value may differ because of a deploy, because the facts have changed, or because it differs on
each execution. Only asking again can tell those apart:

    shown    "Send the report? (12:00:01)"     answered
    asked    "Send the report? (12:00:07)"     not the same: withdrawn, and shown in its place
    asked    "Send the report? (12:00:15)"     differs only in the time, as before: applied

A time or a random id need have changed only once before. Anything else may be an amount that
happens to change twice, so it must have changed twice before, and not by a deploy.

In a guarded question only a time may differ from what the reviewer saw. An id may be the payee's.
"""

import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from runwire.store.rows import Asking

_DEADLINES = ("expires_at", "expiresAt")
_CLOCK = re.compile(r"\d\d:\d\d")
_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-|\b[0-9a-f]{32}\b")
_DIGITS = re.compile(r"\d{10,19}")
_DAY_SECONDS = 86_400


class Change(NamedTuple):
    path: list[str | int]
    value: Any
    """What is there now."""


def comparable(value: Any) -> Any:
    """A question's JSON, without a deadline and without what its card adds."""
    if isinstance(value, list):
        return [comparable(each) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {key: each for key, each in value.items() if key not in _DEADLINES}
    if kept.get("type") == "tool_approval":
        kept.pop("allowed_decisions", None)
    if "action_requests" in kept:
        kept.pop("review_configs", None)
    return kept


def changes(old: Any, new: Any) -> Iterator[Change]:
    """Where two values differ. A text counts as a list of its words."""
    if old == new:
        return
    if isinstance(old, str) and isinstance(new, str) and " " in old:
        yield from changes(old.split(" "), new.split(" "))
    elif isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            yield from _under(key, changes(old[key], new[key]))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _under(index, changes(*pair))
    else:
        yield Change([], new)


def only_varies(changed: Sequence[Change], asking: Asking, server: str, *, guarded: bool) -> bool:
    """Whether a question has changed only in parts that change on every execution."""
    is_same_code = server in asking["servers"]
    for path, value in changed:
        times_before = sum(path[: len(each)] == each for each in asking["varied"])
        is_stamp = times_before >= 1 and (_is_time(value) or (_is_id(value) and not guarded))
        always_changes = times_before >= 2 and is_same_code and not guarded
        if not (is_stamp or always_changes):
            return False
    return True


def _is_id(value: Any) -> bool:
    return isinstance(value, str) and _ID.search(value) is not None


def _is_time(value: Any) -> bool:
    if not isinstance(value, str | int | float):
        return False
    # A Unix time in any unit begins with the ten digits of its seconds.
    seconds = [int(digits[:10]) for digits in _DIGITS.findall(str(value))]
    is_now = any(abs(each - time.time()) < _DAY_SECONDS for each in seconds)
    return is_now or _CLOCK.search(str(value)) is not None


def _under(step: str | int, found: Iterator[Change]) -> Iterator[Change]:
    return (Change([step, *path], value) for path, value in found)
