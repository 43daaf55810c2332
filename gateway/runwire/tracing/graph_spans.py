"""The spans of a graph's nodes, model calls, tools and retrievers, from LangChain's callbacks.

Each must be the current span while its code runs, so that the spans which that code makes nest
under it. But the callback for an ending runs in a copy of the caller's context, where it cannot
undo what the callback for the start attached:

    await model.ainvoke(...)          # attaches the model's span to the node's context
    with tracer.start_as_current_span("mine"): ...    # must be under the node, not the model

So what is attached is a `_Current`, which stands for the span before it once its own has ended.
"""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from runwire.graphs.usage import usage_of

_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
}


def mark_failed(span: Span, kind: str) -> None:
    if span.is_recording():
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR)


@Span.register
class _Current:
    def __init__(self, own: Span, before: "Span | _Current") -> None:
        self.own = own
        self.before = before
        self.has_ended = False

    def __getattr__(self, name: str) -> Any:
        return getattr(_still_open(self.before) if self.has_ended else self.own, name)


def _still_open(span: Span | _Current) -> Span | _Current:
    while isinstance(span, _Current) and span.has_ended:
        span = span.before
    return span


class _Place(NamedTuple):
    span: Span
    task: str | None


def _task_of(run: Mapping[str, Any]) -> str | None:
    return (run.get("metadata") or {}).get("langgraph_checkpoint_ns")


class GraphSpans(BaseCallbackHandler):
    """For one leg. It reads no callback's inputs or outputs, except for counts of tokens."""

    run_inline = True

    def __init__(self, tracer: trace.Tracer, leg: Span) -> None:
        self._tracer = tracer
        self._leg = leg
        self._open: dict[UUID, _Current] = {}
        self._around: dict[UUID | None, _Place] = {}
        """For each of LangChain's runs, its own place or else that of its nearest ancestor."""

    def close(self) -> None:
        """A tool that is cancelled has no last callback, and a sync node may still be running."""
        for run_id in reversed(list(self._open)):
            self._end_with(asyncio.CancelledError(), run_id=run_id)

    def on_chain_start(self, *_: Any, **run: Any) -> None:
        metadata = run.get("metadata") or {}
        node = metadata.get("langgraph_node", START)
        ancestor = self._ancestor(run)
        # The runnables inside a node inherit its metadata, but begin no task.
        begins_task = _task_of(run) != ancestor.task
        if begins_task and node != START:
            step = metadata.get("langgraph_step")
            self._begin(run, f"node {node}", {"runwire.node": node, "runwire.step": step})
        else:
            self._around[run["run_id"]] = ancestor

    def on_chat_model_start(self, *_: Any, **run: Any) -> None:
        self._begin_model(run, "chat")

    def on_llm_start(self, *_: Any, **run: Any) -> None:
        self._begin_model(run, "text_completion")

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **run: Any) -> None:
        name = serialized["name"]
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        self._begin(run, f"execute_tool {name}", attributes)

    def on_retriever_start(self, *_: Any, **run: Any) -> None:
        self._begin(run, "retrieval", {"gen_ai.operation.name": "retrieval"})

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        first = next((each[0] for each in response.generations if each), None)
        reply = getattr(first, "message", None)
        usage: Mapping[str, Any] = (usage_of(reply) if isinstance(reply, AIMessage) else None) or {}
        if current := self._open.get(run_id):
            current.own.set_attributes({_USAGE[key]: usage[key] for key in _USAGE.keys() & usage})
        self._end(run_id=run_id)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        current = self._open.get(run_id)
        if current and isinstance(output, ToolMessage) and output.status == "error":
            mark_failed(current.own, "tool_error")
        self._end(run_id=run_id)

    def _begin_model(self, run: Mapping[str, Any], operation: str) -> None:
        metadata = run.get("metadata") or {}
        model = metadata.get("ls_model_name")
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": metadata.get("ls_provider"),
            "gen_ai.request.model": model,
        }
        self._begin(
            run, f"{operation} {model}" if model else operation, attributes, SpanKind.CLIENT
        )

    def _begin(
        self,
        run: Mapping[str, Any],
        name: str,
        attributes: Mapping[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> None:
        before = _still_open(trace.get_current_span())
        # Among Runwire's own spans the callbacks know best: a thread may have no context, and the
        # calls of one batch share theirs.
        is_runwires = isinstance(before, _Current) or before is self._leg
        made_by_graph = not is_runwires and before.is_recording()
        parent = cast(Span, before) if made_by_graph else self._ancestor(run).span
        known = {key: value for key, value in attributes.items() if value is not None}
        span = self._tracer.start_span(name, trace.set_span_in_context(parent), kind, known)
        self._around[run["run_id"]] = _Place(span, _task_of(run))
        current = self._open[run["run_id"]] = _Current(span, before)
        context.attach(trace.set_span_in_context(cast(Span, current)))

    def _ancestor(self, run: Mapping[str, Any]) -> _Place:
        return self._around.get(run.get("parent_run_id")) or _Place(self._leg, None)

    def _end_with(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if current := self._open.get(run_id):
            if isinstance(error, GraphInterrupt):
                current.own.set_attribute("runwire.status", "waiting")
            elif isinstance(error, asyncio.CancelledError | GeneratorExit):
                current.own.set_attribute("runwire.status", "cancelled")
            elif not isinstance(error, GraphBubbleUp):
                mark_failed(current.own, type(error).__name__)
        self._end(run_id=run_id)

    def _end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._around.pop(run_id, None)
        if current := self._open.pop(run_id, None):
            current.has_ended = True
            current.own.end()

    on_chain_end = on_retriever_end = _end
    on_chain_error = on_llm_error = on_tool_error = on_retriever_error = _end_with
