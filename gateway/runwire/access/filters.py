"""What an `on` handler's filter admits.

`{"org": "acme", "owner": "rita"}` admits Rita to her own threads at Acme. If she may also review
refunds, or observe, that scope is about other people's threads, and would be useless under this
filter. So a scope sets aside the conditions that name its holder, and the others still hold: she
reviews at Acme, and nowhere else.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runwire.json_values import exact
from runwire.store import labels
from runwire.store.conditions import (
    EVERY_THREAD,
    NO_THREAD,
    AllOf,
    AnyOf,
    Condition,
    Labelled,
    OwnedBy,
)


@dataclass(frozen=True)
class Rule:
    """The threads that one caller may do one thing to."""

    as_own: Condition
    by_scope: Condition
    """Those on which their scopes count."""


NOTHING = Rule(NO_THREAD, NO_THREAD)
EVERYTHING = Rule(EVERY_THREAD, EVERY_THREAD)


def owners_only(identity: str) -> Rule:
    """Runwire's own rule, which holds wherever no handler does."""
    return Rule(OwnedBy(identity), EVERY_THREAD)


def read_filter(given: Mapping[str, Any], identity: str) -> Rule:
    """Raises ValueError for an operator that is not known, which must not admit anyone."""
    plain = exact(given)
    return Rule(_condition(plain, None), _condition(plain, identity))


def _condition(given: Mapping[str, Any], set_aside: str | None) -> Condition:
    return AllOf(tuple(_entry(key, value, set_aside) for key, value in given.items()))


def _any_of(branches: list[Any], set_aside: str | None) -> Condition:
    """In "mine, or my team's", setting the first aside must not open other teams' threads."""
    widened = [_condition(each, set_aside) for each in branches]
    unlimited = [each.holds("", ()) for each in widened]
    if all(unlimited):
        return AnyOf(tuple(widened))
    pairs = zip(branches, widened, unlimited, strict=True)
    return AnyOf(
        tuple(_condition(each, None) if is_open else wide for each, wide, is_open in pairs)
    )


def _entry(key: str, value: Any, set_aside: str | None) -> Condition:
    def fact(label: str, about: Any) -> Condition:
        names_the_holder = set_aside is not None and about == set_aside
        return EVERY_THREAD if names_the_holder else Labelled(label)

    match key, value:
        case "$or", list():
            return _any_of(value, set_aside)
        case "$and", list():
            return AllOf(tuple(_condition(each, set_aside) for each in value))
        case _, {"$eq": wanted, **rest} if not rest:
            return fact(labels.equals(key, wanted), wanted)
        case _, {"$contains": [], **rest} if not rest:
            return NO_THREAD  # A user who is in no group must not be admitted to every thread.
        case _, {"$contains": wanted, **rest} if not rest:
            items = wanted if isinstance(wanted, list) else [wanted]
            return AllOf(tuple(fact(labels.contains(key, item), item) for item in items))
    inner_keys = value if isinstance(value, dict) else ()
    operators = [each for each in (key, *inner_keys) if each.startswith("$")]
    if operators:
        raise ValueError(f"An auth handler's filter uses {operators}, which Runwire cannot apply.")
    return fact(labels.equals(key, value), value)
