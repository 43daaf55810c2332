"""Counting the tokens of a run's model calls."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast
from uuid import UUID

from langchain_core.messages import AIMessage

from runwire.store.usage.charges import UNNAMED, Heading, Spent
from runwire_protocol.events import RunUsage, Usage

_ALWAYS = ("input_tokens", "output_tokens", "total_tokens")
_COUNTS = (*_ALWAYS, "cached_tokens", "reasoning_tokens")
_MOST_TOKENS = 2**32
"""No call has that many, and such counts could overflow the database's sums."""
_NAME_CHARS = 200

_LAST_CALL: ContextVar[UUID | None] = ContextVar("last_model_call", default=None)


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def usage_of(message: AIMessage) -> Usage | None:
    """None if the provider gave none, or if LangChain's cache answered and no call was made."""
    given: Mapping[str, Any] = message.usage_metadata or {}
    is_from_cache = given.get("total_cost") == 0
    if not given or is_from_cache:
        return None
    usage = {key: _count(given.get(key)) for key in _ALWAYS}
    if cached := _detail(given.get("input_token_details"), "cache_read"):
        usage["cached_tokens"] = cached
    if reasoning := _detail(given.get("output_token_details"), "reasoning"):
        usage["reasoning_tokens"] = reasoning
    return cast(Usage, usage)


@dataclass(slots=True)
class _Call:
    model: str
    day: str
    outer: "_Call | None"
    """The call that was under way where this one began."""
    so_far: Usage | None = None
    counted_inside: set[str] = field(default_factory=set)
    """The ids of inner calls' messages. A model that wraps another gives those as its own."""

    def is_first_to_give(self, message: AIMessage) -> bool:
        if self.outer and message.id:
            self.outer.counted_inside.add(message.id)
        return message.id not in self.counted_inside


class UsageMeter:
    """A run's usage, with that of its `earlier` legs. Any thread may report to it.

    `changed` is told each time what more `identity` has spent.
    """

    def __init__(
        self,
        identity: str,
        graph: str,
        earlier: RunUsage | None,
        changed: Callable[[list[Spent]], None],
    ) -> None:
        self._identity = identity
        self._graph = graph
        self._ended = earlier
        self._changed = changed
        self._open: dict[UUID | None, _Call] = {}
        self._lock = threading.Lock()

    def total(self) -> RunUsage | None:
        """A call that is under way counts as far as its provider has reported."""
        with self._lock:
            total = self._ended
            for call in list(self._open.values()):
                total = _with_call(total, call)
            return total

    def begin(self, call_id: UUID, model: object) -> None:
        self._open[call_id] = _Call(_name(model), today(), self._open.get(_LAST_CALL.get()))
        _LAST_CALL.set(call_id)

    def add(self, call_id: UUID, chunk: AIMessage) -> None:
        call = self._open.get(call_id)
        usage = usage_of(chunk)
        if call and usage and call.is_first_to_give(chunk):
            call.so_far = _sum([call.so_far, usage])
            self._changed([(self._heading(call), usage)])

    def end(self, call_id: UUID, reply: AIMessage | None, output: Mapping[str, Any]) -> None:
        """`reply` is None if the call failed, or was of no chat model. `output` is `llm_output`."""
        with self._lock:
            call = self._open.pop(call_id, None)
            if call is None:
                return
            spent = self._settle(call, reply, output)
            self._ended = _with_call(self._ended, call)
        if spent:
            self._changed(spent)

    def _settle(
        self, call: _Call, reply: AIMessage | None, output: Mapping[str, Any]
    ) -> list[Spent]:
        """The count for a whole call takes the place of those that its chunks gave."""
        whole = usage_of(reply) if reply and reply.usage_metadata else _usage_in(output)
        if whole is None or (reply and not call.is_first_to_give(reply)):
            return []
        so_far: Mapping[str, Any] = call.so_far or {}
        taken_back = (self._heading(call), {key: -count for key, count in so_far.items()})
        about = reply.response_metadata if reply else output
        call.model = call.model or _name(about.get("model_name"))
        call.so_far = whole
        return [taken_back, (self._heading(call), whole)]

    def _heading(self, call: _Call) -> Heading:
        return Heading(self._identity, call.day, self._graph, call.model)


def _usage_in(output: Mapping[str, Any]) -> Usage | None:
    """Completion models, and older chat models, report only here and in OpenAI's words."""
    given = output.get("token_usage")
    if not (given and isinstance(given, Mapping)):
        return None
    read, made = _count(given.get("prompt_tokens")), _count(given.get("completion_tokens"))
    total = _count(given.get("total_tokens")) or read + made
    return Usage(input_tokens=read, output_tokens=made, total_tokens=total) if total else None


def _detail(details: Mapping[str, Any] | None, name: str) -> int:
    # OpenAI's integration puts the service tier first, as in `flex_cache_read`.
    return sum(_count(count) for key, count in (details or {}).items() if key.endswith(name))


def _count(given: object) -> int:
    return given if isinstance(given, int) and 0 <= given <= _MOST_TOKENS else 0


def _name(given: object) -> str:
    """A provider's text, made fit to be stored, shown and asked for."""
    name = given[:_NAME_CHARS] if isinstance(given, str) else UNNAMED
    if name.isprintable():
        return name
    return "".join(each if each.isprintable() else "\N{REPLACEMENT CHARACTER}" for each in name)


def _with_call(total: RunUsage | None, call: _Call) -> RunUsage | None:
    if call.so_far is None:
        return total
    models: dict[str, Any] = dict(total.get("models", {})) if total else {}
    if call.model:
        models[call.model] = _sum([models.get(call.model), call.so_far])
    summed = cast(RunUsage, _sum([total, call.so_far]))
    if models:
        summed["models"] = models
    return summed


def _sum(usages: Iterable[Usage | None]) -> Usage:
    given: list[Mapping[str, Any]] = [usage for usage in usages if usage]
    reported = [key for key in _COUNTS if any(key in usage for usage in given)]
    return cast(Usage, {key: sum(usage.get(key, 0) for usage in given) for key in reported})
