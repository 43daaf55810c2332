"""LangGraph's own stream modes, for a run that has asked for them."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

import orjson
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import INTERRUPT

from runwire.access.guarded_values import may_have_questions, without_questions
from runwire.graphs.events.tasks import path
from runwire.graphs.loading.factories import Graph
from runwire.graphs.loading.run_config import private_values, without
from runwire.json_values import exact
from runwire.policy import Policy
from runwire.store.rows import Request


class RawModes:
    def __init__(self, request: Request, policy: Policy) -> None:
        self._policy = policy
        self.names = set(request["modes"]) - {"custom"}
        self._private = private_values(request)

    def event(self, mode: str, ns: Sequence[str], data: Any) -> dict[str, Any]:
        """The data of the event for one part of the stream."""
        is_state = mode == "values" and isinstance(data, dict)
        if is_state and "events" not in self.names:
            # Interrupts reach clients as approvals, once they are saved.
            data = {key: each for key, each in data.items() if key != INTERRUPT}
        value = exact(data)
        if mode != "messages" and may_have_questions(orjson.dumps(value)):
            value = without_questions(value, self._policy)
        if self._private and mode not in ("values", "updates"):
            value = without(self._private, value)
        return {"value": value, **path(ns)}


async def with_events(
    graph: Graph, given: Any, config: RunnableConfig, options: dict[str, Any]
) -> AsyncGenerator[Any, None]:
    """Run through `astream_events`, where the parts of the stream are the root's chunks."""
    events: Any = graph.astream_events(given, config, version="v2", **options)
    async with aclosing(events):
        async for event in events:
            if event["event"] == "on_chain_stream" and not event["parent_ids"]:
                ns, mode, data = event["data"]["chunk"]
                yield ns, mode, data
                if ns or mode != graph.stream_mode:
                    continue
                event = {**event, "data": {"chunk": data}}
            yield (), "events", event
