"""Telling what is new in a client's input from what it only sends back.

`@ag-ui/langgraph` sends the thread's whole state with every message. From a caller without the
write scope, an assistant's message or a private key would be a forgery. But one that the thread
already has asks for no change, so it is taken out here, and the thread's own record stands. What
remains goes through the usual rules.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from runwire.graphs import messages
from runwire.json_values import exact

_EMPTY: tuple[object, ...] = (None, [], {})


def echoed_keys(given: Mapping[str, Any], stored: Any, open_keys: Collection[str]) -> set[str]:
    """The keys, of those that are not the caller's to set, whose values the state has."""
    closed = given.keys() - {"messages", *open_keys}
    values = (
        exact({k: stored[k] for k in closed & stored.keys()}) if isinstance(stored, Mapping) else {}
    )
    same = {key for key in closed if key in values and given[key] == values[key]}
    unset = {key for key in closed if key not in values and given[key] in _EMPTY}
    return same | unset


def echoed_messages(written: Sequence[Any], stored: Sequence[BaseMessage]) -> dict[int, bool]:
    """The places of the messages that the state has, and for each whether its copy is true."""
    given = [messages.as_message(each) for each in written]
    by_id = {message.id: message for message in stored if message.id}
    replies = [at for at, message in enumerate(given) if message and message.type != "human"]
    history_ends = replies[-1] if replies else -1
    # Some clients keep no ids, or give their own. Their history matches by its words, in order.
    places = defaultdict[tuple[str, str], list[int]](list)
    for place, each in enumerate(stored):
        places[_words(each)].append(place)
    matched = 0
    found = {}
    for at, message in enumerate(given):
        if message is None:
            continue
        known = by_id.get(message.id or "")
        if known and known.type == message.type:
            same = _words(known) == _words(message)
            is_new_message = message.type == "human" and at == len(given) - 1 and not same
            if not is_new_message:
                found[at] = same
        elif at <= history_ends:
            same_words = places[_words(message)]
            with suppress(IndexError):
                matched = same_words[bisect_left(same_words, matched)] + 1
                found[at] = True
    return found


def stand_in_results(written: Sequence[Any]) -> dict[int, str]:
    """The place and call id of each tool result that comes before a new human message.

    assistant-ui makes these up for the calls that a person types over.
    """
    given = [messages.as_message(each) for each in written]
    last = given[-1] if given else None
    ends_with_human_message = last is not None and last.type == "human"
    if not ends_with_human_message:
        return {}
    return {at: each.tool_call_id for at, each in enumerate(given) if isinstance(each, ToolMessage)}


def _words(message: BaseMessage) -> tuple[str, str]:
    return message.type, messages.text(message)
