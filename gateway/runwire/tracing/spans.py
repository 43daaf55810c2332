"""The spans of requests, commands and legs.

    command start                the client's `traceparent` is its parent
    ├─ run support               the first leg, on any server
    │  └─ node agent …           see `graph_spans.py`
    └─ run support               the leg after an approval, with a link to `command resume`

A run's request holds the span that started it, and an answer the span that gave it.
"""

import asyncio
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import version
from typing import Any

import structlog
from langchain_core.callbacks import BaseCallbackHandler
from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from runwire.graphs.execution.runner import ClaimedLeg
from runwire.tracing.graph_spans import GraphSpans, mark_failed
from runwire.tracing.tracer import Tracer

log = structlog.get_logger()

_W3C = TraceContextTextMapPropagator()
_FLUSH_SECONDS = 2


class SpanTracer(Tracer):
    is_on = True

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("runwire", version("runwire"))

    @contextmanager
    def continuing(self, headers: Mapping[str, str]) -> Iterator[None]:
        # The project's own instrumentation may have read them, and begun a span of its own.
        is_in_span = trace.get_current_span().is_recording()
        token = context.attach(context.get_current() if is_in_span else propagate.extract(headers))
        try:
            yield
        finally:
            context.detach(token)

    def request(self, method: str, route: str) -> AbstractContextManager[object]:
        attributes = {"http.request.method": method, "http.route": route}
        return self._span(f"{method} {route}", kind=SpanKind.SERVER, attributes=attributes)

    def command(self, name: str, traceparent: object = None) -> AbstractContextManager[object]:
        if name == "ping":
            return nullcontext()
        given = {"traceparent": traceparent} if isinstance(traceparent, str) else {}
        parent = _W3C.extract(given, context.get_current())
        return self._span(f"command {name}", context=parent, kind=SpanKind.SERVER)

    @contextmanager
    def leg(self, claimed: ClaimedLeg) -> Iterator[Sequence[BaseCallbackHandler]]:
        run = claimed.run
        answering = {
            each.answer["trace"]["traceparent"]: Link(_stored(each.answer["trace"]))
            for each in claimed.approvals
            if each.delivery == "inbox" and each.answer and "trace" in each.answer
        }
        with self._span(
            f"run {run.graph}",
            context=_W3C.extract(claimed.request.get("trace", {}), Context()),
            kind=SpanKind.CONSUMER,
            links=list(answering.values()),
        ) as span:
            self.note(run_id=run.id, thread_id=run.thread_id, graph=run.graph)
            graph_spans = GraphSpans(self._tracer, span)
            try:
                yield [graph_spans]
            finally:
                graph_spans.close()

    def carrier(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        _W3C.inject(headers)
        return headers

    def note(self, **facts: str) -> None:
        span = trace.get_current_span()
        if span.is_recording():
            span.set_attributes({f"runwire.{name}": value for name, value in facts.items()})

    def replied(self, status: int) -> None:
        span = trace.get_current_span()
        span.set_attribute("http.response.status_code", status)
        if status >= 500:
            mark_failed(span, str(status))

    def failed(self, kind: str) -> str:
        span = trace.get_current_span()
        mark_failed(span, kind)
        ids = span.get_span_context()
        return trace.format_trace_id(ids.trace_id) if ids.is_valid else super().failed(kind)

    async def flush(self) -> None:
        # A daemon, because the SDK ignores the time-out that it is given.
        flush = getattr(trace.get_tracer_provider(), "force_flush", None)
        flushing = threading.Thread(target=flush, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _FLUSH_SECONDS)
        if flushing.is_alive():
            log.warning("spans_not_sent", detail=f"The collector took over {_FLUSH_SECONDS} s.")

    def _span(self, name: str, **options: Any) -> AbstractContextManager[Span]:
        # Either would copy an exception's message, which may quote a conversation.
        return self._tracer.start_as_current_span(
            name, record_exception=False, set_status_on_exception=False, **options
        )


def _stored(carrier: Mapping[str, str]) -> trace.SpanContext:
    return trace.get_current_span(_W3C.extract(carrier, Context())).get_span_context()
