"""What an operator sees: readiness, metrics and the log of a real process."""

import asyncio
import inspect
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from runwire.access.identity import METRICS
from runwire.app import drain
from tests.security import process_graphs
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chain, chat_graph
from tests.support.model import ScriptedModel
from tests.support.postgres import Postgres
from tests.support.sse import ACCEPT
from tests.support.waiting import Gate, eventually


@pytest.fixture
def status(http):
    async def status(server, path):
        async with http.get(server.url + path) as response:
            return response.status

    return status


@pytest.fixture
def scrape(http):
    async def scrape(server):
        """Each sample's value, by its name and then its labels' values."""
        bearer = {"Authorization": f"Bearer {mint('prometheus', METRICS)}"}
        async with http.get(f"{server.url}/metrics", headers=bearer) as response:
            families = text_string_to_metric_families(await response.text())
        return {
            " ".join([sample.name.removeprefix("runwire_"), *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    return scrape


async def test_a_draining_server_is_healthy_but_not_ready(serve, open_wire, status):
    gate = Gate()
    server = await serve({"chat": chat_graph(ScriptedModel([gate, "Hi"]))}, drain_timeout=40)
    assert await status(server, "/ready") == 200
    await (await open_wire(server)).start(message="Hi")
    await gate.reached()
    draining = asyncio.create_task(drain(server.app))
    assert (await status(server, "/ready"), await status(server, "/health")) == (503, 200)
    gate.open()
    await draining


async def test_a_server_is_not_ready_while_its_database_is_away(serve, stack, status):
    postgres = stack.enter_context(Postgres())
    server = await serve({"chat": process_graphs.chat}, database=postgres.create_database())
    assert await status(server, "/ready") == 200
    await asyncio.to_thread(postgres.stop, "immediate")
    assert (await status(server, "/ready"), await status(server, "/health")) == (503, 200)
    await asyncio.to_thread(postgres.start)

    async def ready():
        return await status(server, "/ready") == 200

    await eventually(ready, "the server to be ready again")


async def test_the_scrapers_token_reads_no_conversation(serve_with_auth, open_wire):
    server = await serve_with_auth({"chat": process_graphs.chat})
    run = await (await open_wire(server, token=mint())).start(message="Hi")
    scraper = await open_wire(server, token=mint("prometheus", METRICS))
    assert (await scraper.refused("get_run", run_id=run.id))["code"] == "not_found"


async def test_metrics_count_what_is_happening(database, serve_with_auth, open_wire, scrape):
    graphs = {
        "chat": process_graphs.chat,
        "asking": process_graphs.asking,
        "waiting": process_graphs.waiting,
    }
    server = await serve_with_auth(graphs, max_legs=1, drain_timeout=0.1)
    wire, sse = [await open_wire(server, way, token=mint()) for way in ("websocket", "sse")]
    await sse.watch()
    await (await wire.start(graph="chat", message="Hi")).completed()
    await (await wire.start(graph="asking", message="Hi")).waiting()
    await (await wire.start(graph="waiting", message="Hi")).next("status", status="running")
    for _ in range(2):
        await wire.start(graph="chat", message="Hi")

    expected = {
        "connections websocket": 1,
        "connections sse": 1,
        "runs running": 1,
        "runs waiting": 1,
        "runs queued": 2,
        "runs_ended_total completed": 1,
        "legs": 1,
        "queue_depth": 2,
        "open_approvals": 1,
        "first_token_seconds_count": 1,
    }
    samples = await scrape(server)
    assert {name: samples.get(name) for name in expected} == expected
    assert samples["commit_seconds_count"] > 0

    await wire.close()

    async def caught_up():
        samples = await scrape(server)
        return samples["connections websocket"] == 0 and samples["loop_lag_seconds_count"] > 0

    await eventually(caught_up, "the socket to be uncounted, and the loop's lag measured")


async def test_no_caller_can_add_a_series(serve_with_auth, open_wire, scrape):
    server = await serve_with_auth({"chat": process_graphs.chat})

    async def visit(name):
        wire = await open_wire(server, token=mint(name))
        await (await wire.start(thread_id=name, run_id=name, message=name)).completed()
        await wire.refused(name)
        await wire.refused("start", graph=name, message=name)
        async with wire.http.get(f"{server.url}/{name}") as response:
            assert response.status == 404
        return set(await scrape(server))

    assert await visit("alice") == await visit("bob")


async def test_a_reader_that_lags_is_counted_and_still_gets_everything(
    serve_with_auth, open_wire, scrape
):
    gate = Gate()

    async def wait(state):
        await gate.wait()

    graphs = {"pouring": chain(wait, process_graphs.pour)}
    server = await serve_with_auth(graphs, max_unsent_bytes=1000)
    async with (await open_wire(server, token=mint())).http.ws_connect(server.ws_url) as lagging:
        watch = await (await open_wire(server, token=mint())).watch()
        start = {"run_id": "r", "message": "40 x 500000"}
        await lagging.send_json({"command": "start", "data": start})
        received = []

        async def read_until(name):
            while all(envelope["event"] != name for envelope in received):
                received.extend(await lagging.receive_json())

        await read_until("synced")  # Only a reader that has caught up can fall behind.
        gate.open()
        await watch.sees("r", "completed")
        assert (await scrape(server))["subscribers_fell_behind_total"] >= 1
        await read_until("done")
    events = [envelope for envelope in received if "seq" in envelope]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert sum(event["event"] == "progress" for event in events) == 40


async def test_a_real_servers_log_has_ids_causes_and_blockers_but_nothing_private(
    spawn, open_wire, http
):
    server = await spawn(
        *process_graphs.targets("chat", "failing", "stalling"),
        env={"RUNWIRE_JWT_SECRET": SECRET},
        forked=True,
    )
    token, refused = mint(), mint(key="another secret" * 5)
    wire = await open_wire(server, token=token)
    await (await open_wire(server)).refused("auth", token=refused)
    await wire.refused("start", message="PRIVATE", PRIVATE="PRIVATE")
    async with wire.http.post(f"{server.url}/tickets", json={"run_id": "r"}) as response:
        ticket = (await response.json())["ticket"]
    query = {"graph": "chat", "message": "PRIVATE", "run_id": "r", "ticket": ticket}
    async with http.get(f"{server.url}/chat", params=query, headers=ACCEPT) as response:
        assert "You said: PRIVATE" in await response.text()
    failed = await wire.start(graph="failing", message="PRIVATE")
    error = (await failed.ended())["error"]
    stalled = await wire.start(graph="stalling", message="PRIVATE")
    await stalled.completed()
    await server.stop()

    for private in ("PRIVATE", SECRET, ticket, token[-20:], refused[-20:]):
        assert private not in server.log
    lines = server.log.splitlines()
    records = [json.loads(line) for line in lines if not line.startswith("Runwire is ")]

    [failure] = [record for record in records if record.get("trace_id") == error["trace_id"]]
    assert (failure["run_id"], failure["thread_id"]) == (failed.id, failed.thread_id)
    assert "RuntimeError: the cause" in failure["exception"]
    assert "the cause" not in error["message"]

    [blocked] = [record for record in records if record.get("node") == "stall"]
    assert blocked["event"] == "loop_blocked"
    assert (blocked["run_id"], blocked["thread_id"]) == (stalled.id, stalled.thread_id)
    line = inspect.getsourcelines(process_graphs.stall)[1] + 1
    assert (blocked["file"], blocked["line"]) == (process_graphs.__file__, line)
