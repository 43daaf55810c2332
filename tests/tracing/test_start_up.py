"""When a server traces, with whose provider, and what becomes of its last spans."""

import json
import os

import pytest

from tests.loading.projects import write
from tests.support.process import ROOT
from tests.support.waiting import Gate
from tests.tracing.conftest import PARENT_ID, TRACEPARENT

pytestmark = pytest.mark.slow

# It says whether tracing has been imported. LangSmith imports the SDK wherever that is installed.
AGENT = """
import sys
from tests.support.graphs import chain

def tell(state):
    imported = bool({"runwire.tracing.spans", "opentelemetry.exporter"} & sys.modules.keys())
    return {"messages": [("ai", str(imported))]}

graph = chain(tell).compile()
"""
OWN_PROVIDER = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

def set_up():
    provider = TracerProvider(resource=Resource({"service.name": "theirs"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter("ADDRESS/v1/traces")))
    trace.set_tracer_provider(provider)
"""
OWN_APP = """
from contextlib import asynccontextmanager
from starlette.applications import Starlette
from starlette.middleware import Middleware

@asynccontextmanager
async def lifespan(app):
    set_up()
    yield

def instrument(app):
    async def in_a_span(scope, receive, send):
        if scope.get("path") != "/chat":
            return await app(scope, receive, send)
        with trace.get_tracer("theirs").start_as_current_span("their middleware"):
            await app(scope, receive, send)
    return in_a_span

app = Starlette(lifespan=lifespan, middleware=[Middleware(instrument)])
"""
TURN = ["POST /chat", "  run graph", "    node tell"]


@pytest.fixture
def reply_of(http):
    async def reply_of(server, **headers):
        async with http.post(f"{server.url}/chat", json={"message": "Hi"}, headers=headers) as sent:
            return (await sent.json())["reply"]

    return reply_of


@pytest.fixture
def serve_with(spawn, tmp_path):
    async def serve_with(env, preamble="", forked=True, **manifest):
        manifest = {"graphs": {"graph": "./agent.py:graph"}, **manifest}
        write(tmp_path, {"agent.py": preamble + AGENT, "langgraph.json": manifest})
        return await spawn(env=env, forked=forked)

    return serve_with


def warning_of(server):
    [line] = [line for line in server.log.splitlines() if "tracing_unavailable" in line]
    return json.loads(line)["detail"]


@pytest.mark.parametrize(
    "switch", [None, {"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}], ids=str
)
async def test_nothing_is_imported_unless_traces_are_asked_for(
    serve_with, reply_of, collector, switch
):
    env = await collector.over_http() | switch if switch else {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}
    assert await reply_of(await serve_with(env), traceparent=TRACEPARENT) == "False"


async def test_without_the_extra_the_operator_is_told_and_runs_go_on(
    serve_with, reply_of, collector, tmp_path
):
    write(tmp_path, {"sitecustomize.py": "import sys\nsys.modules['opentelemetry'] = None\n"})
    hidden = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    server = await serve_with(await collector.over_http() | hidden, forked=False)

    assert await reply_of(server) == "False"
    assert "OTEL_EXPORTER_OTLP_ENDPOINT is set" in warning_of(server)
    assert "`otel` extra" in warning_of(server)


async def test_a_variable_that_the_sdk_refuses_is_named_in_the_log(serve_with, collector):
    server = await serve_with(await collector.over_http() | {"OTEL_EXPORTER_OTLP_PROTOCOL": "udp"})
    assert "'udp'" in warning_of(server)


@pytest.mark.parametrize("way", ["over_http", "over_grpc"])
async def test_the_last_spans_are_sent_at_shutdown_by_the_variables_of_an_env_file(
    serve_with, reply_of, collector, tmp_path, way
):
    variables = await getattr(collector, way)() | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
    write(tmp_path, {".env": "".join(f"{name}={value}\n" for name, value in variables.items())})
    server = await serve_with({})
    assert await reply_of(server) == "True"
    assert collector.spans == []

    assert await server.stop() == 0
    assert collector.tree("") == TURN


async def test_the_sampler_is_the_one_that_the_variables_name(serve_with, reply_of, collector):
    sampler = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}
    server = await serve_with(await collector.over_http() | sampler)
    await reply_of(server)
    await reply_of(server, traceparent=TRACEPARENT)
    await server.stop()

    assert collector.tree(PARENT_ID) == TURN
    assert len(collector.spans) == len(TURN)


async def test_a_collector_that_never_answers_holds_up_neither_a_run_nor_the_exit(
    serve_with, reply_of, collector
):
    collector.gate = Gate()
    server = await serve_with(await collector.over_http() | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    await reply_of(server)
    await collector.gate.reached()

    assert await reply_of(server) == "True"
    assert await server.stop() == 0
    assert "spans_not_sent" in server.log


async def test_a_provider_that_a_graphs_module_sets_up_needs_no_variable(
    serve_with, reply_of, collector
):
    address = (await collector.over_http())["OTEL_EXPORTER_OTLP_ENDPOINT"]
    server = await serve_with({}, OWN_PROVIDER.replace("ADDRESS", address) + "set_up()\n")
    await reply_of(server)
    await server.stop()

    assert collector.tree("") == TURN


async def test_a_provider_that_a_projects_lifespan_sets_up_wins_over_the_variables(
    serve_with, reply_of, collector
):
    variables = await collector.over_http() | {"OTEL_SERVICE_NAME": "ours"}
    theirs = OWN_PROVIDER.replace("ADDRESS", variables["OTEL_EXPORTER_OTLP_ENDPOINT"]) + OWN_APP
    server = await serve_with(variables, theirs, http={"app": "./agent.py:app"})
    await reply_of(server)
    await server.stop()

    assert collector.tree("") == ["their middleware", *(f"  {line}" for line in TURN)]
    assert {span.service for span in collector.spans} == {"theirs"}
