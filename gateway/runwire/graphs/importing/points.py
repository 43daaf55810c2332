"""A past checkpoint, read for its transcript."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage
from langgraph.types import PregelTask, StateSnapshot

from runwire.graphs import messages
from runwire.graphs.importing.sources.source import Unfit
from runwire.graphs.state.thread_state import ThreadState


@dataclass(frozen=True)
class Point:
    state: StateSnapshot
    messages: Mapping[object, BaseMessage]
    """Each has an id. They are by that or, if the state gave them none, by what they say."""

    @property
    def id(self) -> str:
        return str(self.state.config["configurable"]["checkpoint_id"])

    @property
    def time(self) -> float:
        return datetime.fromisoformat(str(self.state.created_at)).timestamp()

    @property
    def source(self) -> str:
        return (self.state.metadata or {}).get("source", "loop")

    @property
    def step(self) -> int:
        return (self.state.metadata or {}).get("step", 0)

    @property
    def tasks(self) -> Sequence[PregelTask]:
        return self.state.tasks

    @property
    def history(self) -> list[BaseMessage]:
        return [*self.messages.values()]

    def added_to(self, before: "Point | None") -> list[BaseMessage]:
        return [
            each for key, each in self.messages.items() if not before or key not in before.messages
        ]

    def changed_since(self, before: "Point") -> list[BaseMessage]:
        """Those that were added, or written again."""
        return [
            each for key, each in self.messages.items() if _differs(each, before.messages.get(key))
        ]


async def read_point(
    state: ThreadState, ns: str, checkpoint_id: str, before: Point | None
) -> Point:
    found = await state.graph.aget_state(state.at(ns, checkpoint_id))
    if found.metadata is None:
        raise Unfit(f"Its checkpoint {checkpoint_id} was not stored.")
    return Point(found, identified(messages.returned(found.values), before))


def identified(entries: Sequence[Any], before: Point | None = None) -> dict[object, BaseMessage]:
    """A message that has no id keeps the one that it was given at the point before."""
    found: dict[object, BaseMessage] = {}
    repeats = Counter[object]()
    for message in filter(None, map(messages.as_message, entries)):
        key: object = message.id
        if key is None:
            repeats[wording(message)] += 1
            key = (wording(message), repeats[wording(message)])
            known = before.messages.get(key) if before else None
            message = message.model_copy(update={"id": known.id if known else str(uuid4())})
        found[key] = message
    return found


def wording(message: BaseMessage) -> tuple[object, ...]:
    calls = [call["id"] for call in getattr(message, "tool_calls", ())]
    return message.type, messages.text(message), getattr(message, "tool_call_id", None), *calls


def _differs(message: BaseMessage, earlier: BaseMessage | None) -> bool:
    return earlier is None or message.content != earlier.content
