"""An OTLP receiver on loopback, over HTTP and gRPC."""

from dataclasses import dataclass

import grpc
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from benchmarks.ports import free_port
from tests.support.waiting import eventually


@dataclass(frozen=True)
class Span:
    name: str
    id: str
    parent_id: str
    trace_id: str
    trace_state: str
    service: str
    attributes: dict
    links: list
    failed: bool
    started: int


def _values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Collector(service.TraceServiceServicer):
    """`received` has every byte that it was sent. A `gate` holds back its answers."""

    def __init__(self, stack):
        self.spans = []
        self.received = b""
        self.gate = None
        self._stack = stack

    async def over_http(self):
        """Listen, and return the variables that send a server's spans here."""
        app = web.Application()
        app.router.add_post("/v1/traces", self._post)
        runner, port = web.AppRunner(app, shutdown_timeout=0.1), free_port()
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", port).start()
        return _variables(port)

    async def over_grpc(self):
        server = grpc.aio.server()
        service.add_TraceServiceServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        self._stack.push_async_callback(server.stop, None)
        return _variables(port) | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}

    async def _post(self, request):
        if self.gate:
            await self.gate.wait()
        await self.Export(messages.ExportTraceServiceRequest.FromString(await request.read()), None)
        return web.Response(content_type="application/x-protobuf")

    async def Export(self, request, _):
        self.received += request.SerializeToString()
        self.spans += [
            Span(
                span.name,
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.trace_id.hex(),
                span.trace_state,
                _values(of_service.resource.attributes)["service.name"],
                _values(span.attributes),
                [link.span_id.hex() for link in span.links],
                span.status.code == span.status.STATUS_CODE_ERROR,
                span.start_time_unix_nano,
            )
            for of_service in request.resource_spans
            for of_scope in of_service.scope_spans
            for span in of_scope.spans
        ]
        return messages.ExportTraceServiceResponse()

    def named(self, name):
        found = (span for span in self.spans if span.name == name)
        return sorted(found, key=lambda span: span.started)

    async def one(self, name):
        [span] = await eventually(lambda: self.named(name), f"the span {name!r}")
        return span

    def tree(self, parent_id):
        """The spans under one, in the order in which they began, as an indented list."""
        children = (span for span in self.spans if span.parent_id == parent_id)
        lines = []
        for span in sorted(children, key=lambda span: span.started):
            lines += [span.name, *(f"  {line}" for line in self.tree(span.id))]
        return lines


def _variables(port):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_BSP_SCHEDULE_DELAY": "20",
    }
