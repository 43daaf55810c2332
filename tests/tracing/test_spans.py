"""What a collector gets from a server."""

import json
import sqlite3
from contextlib import closing

import pytest
from langgraph_sdk import get_client
from opentelemetry.sdk.trace import TracerProvider

from runwire.client import Client
from tests.docs.pages import block
from tests.support.waiting import eventually
from tests.tracing.conftest import PARENT_ID, TRACE_ID, TRACEPARENT
from tests.tracing.graphs import SECRET

pytestmark = pytest.mark.slow

CHAT = ["  run chat", "    node chat", "      chat small"]
INNER = ["node first", "  in a sync node", "node second", "  chat small"]
LOOK_UP = ["execute_tool look_up", "  in the tool", "    retrieval"]


def under(lines, depth=1):
    return ["  " * depth + line for line in lines]


def send(wire, command, traceparent, **data):
    sent = {"id": 1, "command": command, "data": data, "traceparent": traceparent}
    return wire.send_raw(json.dumps(sent), 1)


async def test_a_runs_spans_nest_as_its_code_does_and_hold_none_of_its_text(traced, collector):
    trees = {
        "agent": ["node agent", "  chat", "node tools", *under(LOOK_UP)],
        "nested": [
            *("node outer", "  chat small", "  after the model"),
            *under([*INNER, "after the subgraph"], 2),
            *under([*INNER, *LOOK_UP, "last"]),
            *("node inner", *under(INNER)),
        ],
        "threaded": ["node threaded", *["  chat small"] * 3],
        "functional": ["node functional", "  node _step", "    chat small"],
        "beside": ["node a", "  in a", "node b", "  in b"],
        "delegating": ["node delegate", "  POST /langgraph/runs/wait", *under(CHAT)],
    }
    server = await traced(*trees, "chat")
    async with Client(server.url) as client:
        for graph in trees:
            given = {"input": {"messages": [SECRET]}, "metadata": {"about": SECRET}}
            assert (await (await client.start(graph=graph, **given)).wait())[
                "status"
            ] == "completed"
    await server.stop()

    assert {
        name: collector.tree((await collector.one(f"run {name}")).id) for name in trees
    } == trees
    assert SECRET.encode() not in collector.received
    assert "opentelemetry" not in server.log
    attributes = collector.named("chat small")[0].attributes
    assert attributes["gen_ai.request.model"] == "small"
    assert attributes["gen_ai.usage.input_tokens"] == 3
    assert attributes["gen_ai.usage.output_tokens"] == 5


async def test_a_command_continues_its_own_traceparent_before_its_connections(
    traced, collector, connect
):
    server = await traced("chat", OTEL_SERVICE_NAME="desk")
    other = f"00-{'a' * 32}-{'b' * 16}-01"
    wire = await connect(server, headers={"traceparent": other, "tracestate": "vendor=1"})
    ack = await send(wire, "start", TRACEPARENT, message=SECRET, thread_id="t", run_id="r")
    await wire.ask("ping")
    await wire.refused("get_run", run_id="missing")
    leg = await collector.one("run chat")
    await server.stop()

    assert ack["event"] == "ack"
    assert collector.tree(PARENT_ID) == ["command start", *CHAT]
    assert (leg.trace_id, leg.service) == (TRACE_ID, "desk")
    assert leg.attributes == {
        "runwire.run_id": "r",
        "runwire.thread_id": "t",
        "runwire.graph": "chat",
        "runwire.status": "completed",
    }
    assert collector.tree("b" * 16) == ["command get_run"]
    refused = await collector.one("command get_run")
    assert (refused.attributes, refused.failed) == ({"runwire.refusal": "not_found"}, False)
    assert refused.trace_state == "vendor=1"


async def test_a_request_continues_the_trace_in_its_headers(traced, collector, http):
    server = await traced("chat")
    headers = {"traceparent": TRACEPARENT, "tracestate": "vendor=1", "Accept": "text/event-stream"}
    async with http.get(f"{server.url}/chat?message={SECRET}", headers=headers) as response:
        await response.read()
    async with get_client(url=f"{server.url}/langgraph", headers=headers) as sdk:
        await sdk.runs.wait(None, "chat", input={"messages": [SECRET]})
        await sdk.http.get("/ok")
    async with http.get(f"{server.url}/runs/{SECRET}", headers=headers):
        pass
    await server.stop()

    assert collector.tree(PARENT_ID) == [
        *("GET /chat", *CHAT, "POST /langgraph/runs/wait", *CHAT, "GET /runs/{run_id}")
    ]
    assert {span.trace_state for span in collector.spans} == {"vendor=1"}
    assert collector.named("GET /runs/{run_id}")[0].attributes["http.response.status_code"] == 404
    assert SECRET.encode() not in collector.received


async def test_a_bad_traceparent_is_ignored_and_none_makes_a_repeat_look_different(
    traced, collector, open_wire
):
    bad = [
        *("", "nonsense", TRACEPARENT.upper(), f"{TRACEPARENT}-more", f"ff{TRACEPARENT[2:]}"),
        *(f"00-{'0' * 32}-{PARENT_ID}-01", f"00-{TRACE_ID}-{'0' * 16}-01", 7, None, [TRACEPARENT]),
    ]
    server = await traced("chat")
    wire = await open_wire(server)
    for traceparent in [*bad, TRACEPARENT]:
        ack = await send(wire, "start", traceparent, message="Hi", run_id="r", thread_id="t")
        assert ack["data"] == {"run_id": "r", "thread_id": "t"}
    leg = await collector.one("run chat")
    await server.stop()

    commands = collector.named("command start")
    assert [span.parent_id for span in commands] == [""] * len(bad) + [PARENT_ID]
    assert leg.parent_id == commands[0].id


@pytest.mark.parametrize("database", ["migrated_postgres_url"], indirect=True)
async def test_a_run_is_one_trace_on_other_servers_and_across_an_approval(
    traced, collector, database
):
    web = await traced("asking", "--role=web", OTEL_SERVICE_NAME="web")
    first = await traced("asking", "--role=worker", OTEL_SERVICE_NAME="first")
    async with Client(web.url, traceparent=lambda: TRACEPARENT) as client:
        waiting = await (await client.start(SECRET)).wait()
    await first.stop()
    second = await traced("asking", "--role=worker", OTEL_SERVICE_NAME="second")
    async with Client(web.url) as client:
        await client.resume({waiting["approvals"][0]["approval_id"]: SECRET})
    await eventually(lambda: len(collector.named("run asking")) == 2, "the second leg")
    await second.stop()
    await web.stop()

    leg = ["  run asking", "    node ask"]
    assert collector.tree(PARENT_ID) == ["command start", *leg, *leg, "command get_run"]
    answer = await collector.one("command resume")
    assert answer.attributes == {"runwire.run_id": waiting["run_id"]}
    assert [
        (span.service, span.attributes["runwire.status"], span.links)
        for span in collector.named("run asking")
    ] == [("first", "waiting", []), ("second", "completed", [answer.id])]
    assert not any(span.failed for span in collector.spans)
    assert SECRET.encode() not in collector.received


async def test_a_failures_trace_id_is_its_traces_and_a_retry_has_its_own(
    traced, collector, open_wire
):
    server = await traced("failing")
    wire = await open_wire(server)
    run = await wire.start(message="Hi")
    first = (await wire.expect("error", run_id=run.id))["data"]["trace_id"]
    retry = await wire.start("retry", from_run_id=run.id)
    second = (await wire.expect("error", run_id=retry.id))["data"]["trace_id"]
    await server.stop()

    failed = [(s.trace_id, s.name, s.attributes["error.type"]) for s in collector.spans if s.failed]
    assert first != second
    assert failed == [
        (trace_id, *span)
        for trace_id in (first, second)
        for span in (("node fail", "ValueError"), ("run failing", "graph_error"))
    ]
    assert f'"trace_id": "{first}"' in server.log
    assert SECRET.encode() not in collector.received


async def test_a_fault_of_the_server_names_the_trace_of_its_command_or_request(
    traced, collector, open_wire, http, tmp_path
):
    server = await traced("chat")
    wire = await open_wire(server)
    await wire.start(message="Hi", run_id="r")
    await wire.expect("done")
    with closing(sqlite3.connect(tmp_path / "runwire.db", isolation_level=None)) as stored:
        stored.execute("UPDATE runwire_run_bodies SET snapshot = 'broken'")
    nack = await wire.refused("get_run", run_id="r")
    async with http.get(f"{server.url}/runs/r") as response:
        error = (await response.json())["error"]

    for name, told in (("command get_run", nack), ("GET /runs/{run_id}", error)):
        span = await collector.one(name)
        assert (told["code"], span.failed) == ("internal", True)
        assert span.trace_id in told["message"]


async def test_a_cancel_ends_every_span_that_was_open(traced, collector, open_wire):
    server = await traced("hanging")
    wire = await open_wire(server)
    run = await wire.start(message="Hi")
    await collector.one("hanging")
    await wire.ask("cancel", run_id=run.id)
    await wire.expect("cancelled")
    await server.stop()

    for name in ("execute_tool hang", "node tools", "run hanging"):
        span = await collector.one(name)
        assert (span.attributes["runwire.status"], span.failed) == ("cancelled", False)


async def test_a_crons_firing_begins_a_trace(traced, collector, tmp_path):
    server = await traced("chat")
    async with get_client(
        url=f"{server.url}/langgraph", headers={"traceparent": TRACEPARENT}
    ) as sdk:
        await sdk.crons.create("chat", schedule="0 0 1 1 *", input={"messages": [SECRET]})
    await server.stop()
    with closing(sqlite3.connect(tmp_path / "runwire.db", isolation_level=None)) as stored:
        stored.execute("UPDATE runwire_crons SET due_at = 1")
    await server.start()
    await eventually(lambda: collector.named("run chat"), "a run")
    await server.stop()

    assert collector.tree("") == ["command cron", *CHAT]


async def test_the_manuals_client_continues_the_current_span(traced, collector):
    server = await traced("chat")
    example = {}
    exec(block("docs/tracing.md", "from opentelemetry").replace("8080", str(server.port)), example)
    with TracerProvider().get_tracer("app").start_as_current_span("click") as click:
        async with example["client"] as client:
            await (await client.start("Hi")).wait()
    await server.stop()

    assert collector.tree(f"{click.context.span_id:016x}") == ["command start", *CHAT]
